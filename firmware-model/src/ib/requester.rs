//! The requester: takes send requests, puts them on the wire and completes them in order.

use std::collections::VecDeque;
use std::time::Duration;

use super::acknowledgement::Recovery;
use super::packet::{Body, Header, Service, Train, packets_for, psn_add};
use super::paging::Paging;
use super::port;
use super::qp::{Active, State};
use super::{Adapter, Extra, Job, Operation, Posted, QpEvent, SendRequest, Status};
use crate::clock::Timer;
use crate::hook::Gated;
use crate::keys::{Access, total_length};
use crate::payload::Payload;
use crate::timing::Origin;

/// The most unacknowledged packets. Every train asks for an ACK, so several fit in it.
const WINDOW: u64 = 4 * Train::LONGEST as u64;
/// Where packets travel alone, one in this many asks for an ACK.
const ACK_INTERVAL: u64 = 16;
/// The most trains in one step. One ACK answers them all.
const BURST: usize = 16;
/// The most requests that one step flushes.
pub(super) const FLUSH_BATCH: usize = 256;
/// A Q_Key with this bit stands for the QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;

enum Sent {
    Nothing,
    /// One packet of a send or a write, so another can follow in the same step.
    Short,
    Other,
}

/// A request that has its packet numbers.
pub(super) struct Started {
    pub request: SendRequest,
    pub length: u32,
    pub start: u64,
    pub end: u64,
    /// Found while sending, and reported once all earlier requests have completed.
    pub failure: Option<Status>,
}

/// Positions count packets from the first that the QP sent, so they never wrap as PSNs do.
#[derive(Default)]
pub(super) struct Requester {
    pub first_psn: u32,
    /// Everything before this is acknowledged.
    pub acked: u64,
    /// The next to send. A retry moves it back.
    pub next: u64,
    /// Nothing from here on was ever sent.
    pub unsent: u64,
    /// Where the next request will start.
    end: u64,
    pub started: VecDeque<Started>,
    /// How many of those are reads or atomics.
    fetching: u32,
    /// Taken from the card, and not yet allowed to start.
    waiting: Option<SendRequest>,
    held_by_hook: bool,
    pub recovery: Recovery,
    pub paging: Paging,
    pub step: Timer,
    pub ack_timer: Timer,
}

impl Requester {
    #[inline]
    pub fn psn_at(&self, position: u64) -> u32 {
        psn_add(self.first_psn, position as u32)
    }

    pub fn next_psn(&self) -> u32 {
        self.psn_at(self.end)
    }

    #[inline]
    fn pop(&mut self) -> Option<SendRequest> {
        let Started { request, .. } = self.started.pop_front()?;
        self.fetching -= u32::from(request.operation.fetches());
        Some(request)
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    /// One step of sending: one train, or a few short ones.
    pub fn send(&mut self) {
        match self.qp.state {
            State::ReadyToSend | State::Draining => {}
            State::Error | State::SendError => return self.flush_sends(),
            _ => return,
        }
        if !self.qp.attributes.service.is_reliable() {
            // What has left the card no longer needs its memory.
            let mut gone = self.qp.requester.next;
            if let Some((count, pause)) = self.cx.unsent(self.number) {
                gone = gone.saturating_sub(count).max(self.qp.requester.acked);
                self.wake(Job::Send, pause);
            }
            self.qp.requester.acked = gone;
            self.retire();
        }
        let requester = &self.qp.requester;
        if let Some(pause) = requester.recovery.pause(self.cx.now()) {
            return self.wake(Job::Send, pause);
        }
        let window = if requester.recovery.is_probing() {
            1
        } else {
            WINDOW
        };
        // An unreliable request completes at the next step, and so must have been delivered by then.
        let is_single = self.cx.is_timed() || !self.qp.attributes.service.is_reliable();
        for _ in 0..if is_single { 1 } else { BURST } {
            let requester = &self.qp.requester;
            let room = window.saturating_sub(requester.next - requester.acked);
            if room == 0 || !(requester.next < requester.end || self.start_next()) {
                return;
            }
            match self.send_train(room.min(port::longest_train(self.cx).into()) as u32) {
                Sent::Nothing => return,
                Sent::Short => {}
                Sent::Other => break,
            }
        }
        self.wake_sender();
    }

    /// Completes the requests that are wholly acknowledged.
    #[inline]
    pub fn retire(&mut self) {
        let requester = &mut self.qp.requester;
        while requester
            .started
            .front()
            .is_some_and(|oldest| oldest.end <= requester.acked)
            && let Some(request) = requester.pop()
        {
            if request.signaled {
                self.adapter
                    .complete_send(self.cx, self.number, &request, Ok(()));
            }
        }
    }

    /// Gives the next request its packets, if it can start now.
    fn start_next(&mut self) -> bool {
        let is_idle = self.qp.requester.started.is_empty();
        if self.qp.state == State::Draining {
            if is_idle {
                self.qp.state = State::Drained;
                self.raise(QpEvent::SendQueueDrained);
            }
            return false;
        }
        let Some(request) = self.qp.requester.waiting.take().or_else(|| self.fetch()) else {
            return false;
        };
        let checked = self.check(&request);
        let is_connected =
            self.qp.attributes.service != Service::Dc || self.connect(&request.destination);
        let (requester, attributes) = (&mut self.qp.requester, &self.qp.attributes);
        let fetches = request.operation.fetches();
        let must_wait = match checked {
            _ if !is_connected => true,
            // Earlier requests may yet be sent again, and need their keys as they were.
            _ if request.operation == Operation::Local => !is_idle,
            Err(_) => !is_idle,
            Ok(_) if request.fence => requester.fetching > 0,
            Ok(_) => fetches && requester.fetching >= attributes.initiator_depth.max(1),
        };
        match checked {
            _ if must_wait => requester.waiting = Some(request),
            Err(status) => self.fail(&request, status),
            Ok(_) if request.fence && self.adapter.takes_back(self.cx, self.number, &request) => {
                self.qp.state = State::Draining;
                self.wake(Job::Send, Duration::ZERO);
            }
            Ok(_) if request.operation == Operation::Local => self.execute(&request),
            Ok(length) => {
                let start = requester.end;
                requester.end += u64::from(packets_for(length, attributes.mtu));
                requester.fetching += u32::from(fetches);
                requester.started.push_back(Started {
                    request,
                    length,
                    start,
                    end: requester.end,
                    failure: None,
                });
                return true;
            }
        }
        false
    }

    #[inline]
    fn fetch(&mut self) -> Option<SendRequest> {
        if self.qp.requester.held_by_hook {
            return None;
        }
        let request = self.adapter.next_send(self.cx, self.number)?;
        match self.cx.gate(Posted {
            qp: self.number,
            request,
        }) {
            Gated::Passed(posted) => return Some(posted.request),
            Gated::Dropped => self.wake_sender(),
            Gated::Held => self.qp.requester.held_by_hook = true,
        }
        None
    }

    pub fn resume(&mut self, request: SendRequest) {
        if std::mem::take(&mut self.qp.requester.held_by_hook) {
            self.qp.requester.waiting = Some(request);
            self.wake_sender();
        }
    }

    /// The message's length, if the QP can carry it.
    #[inline]
    fn check(&self, request: &SendRequest) -> Result<u32, Status> {
        let attributes = &self.qp.attributes;
        let length = total_length(&request.segments);
        let (allowed, longest) = match (request.operation, attributes.service) {
            (Operation::Malformed(status), _) => return Err(status),
            (Operation::Local, _) => return Ok(0),
            (Operation::Send(Extra::None | Extra::Immediate(_)), Service::Ud) => {
                (true, attributes.mtu)
            }
            (
                Operation::Send(Extra::None | Extra::Immediate(_)) | Operation::Write(..),
                Service::Uc,
            ) => (true, attributes.longest_message),
            (Operation::Atomic(_, atomic), _) if length != u64::from(atomic.size()) => {
                return Err(Status::LocalLength);
            }
            (_, service) => (service.is_reliable(), attributes.longest_message),
        };
        match length {
            _ if !allowed => Err(Status::LocalQpOperation),
            length if length > longest.into() => Err(Status::LocalLength),
            length => Ok(length as u32),
        }
    }

    fn execute(&mut self, request: &SendRequest) {
        match self.adapter.execute(self.cx, self.number, request) {
            Ok(()) if request.signaled => {
                self.adapter
                    .complete_send(self.cx, self.number, request, Ok(()))
            }
            Ok(()) => {}
            Err(status) => return self.fail(request, status),
        }
        self.wake_sender();
    }

    /// Sends up to `most` packets of the request at the send position.
    fn send_train(&mut self, most: u32) -> Sent {
        let (requester, attributes) = (&self.qp.requester, &self.qp.attributes);
        // Unless it is sending again, that is the newest.
        let index = match requester.started.back() {
            Some(newest) if newest.start <= requester.next => requester.started.len() - 1,
            _ => (requester.started).partition_point(|each| each.end <= requester.next),
        };
        let Started {
            ref request,
            length,
            start,
            end,
            failure,
        } = requester.started[index];
        if let Some(status) = failure {
            // Otherwise the acknowledgement of the earlier ones brings us back here.
            if index == 0 {
                self.fail_oldest(status);
            }
            return Sent::Nothing;
        }
        let path = request
            .destination
            .as_ref()
            .map_or(&attributes.path, |to| &to.path);
        if let Some(pause) = port::pause_for(self.cx, self.number, path) {
            self.wake(Job::Send, pause);
            return Sent::Nothing;
        }

        let (mtu, left) = (attributes.mtu, (end - requester.next) as u32);
        let offset = (requester.next - start) as u32 * mtu;
        let fetches = request.operation.fetches();
        // A read is one packet, and takes the numbers of all its responses.
        let (packets, numbers) = if fetches {
            (1, left)
        } else {
            (left.min(most), left.min(most))
        };
        let payload = if fetches {
            Ok(Payload::default())
        } else {
            let len = (length - offset).min(packets * mtu) as usize;
            let claim = self.claim(Access::LOCAL_READ);
            self.adapter
                .keys()
                .gather(self.cx.memory, claim, &request.segments, offset.into(), len)
        };
        let payload = match payload {
            Ok(payload) => payload,
            Err(error) => {
                if self.awaits_send_pages(error, index) {
                    return Sent::Nothing;
                }
                self.cx
                    .misuse(format_args!("QP {:#x} cannot send: {error}", self.number));
                self.qp.requester.started[index].failure = Some(Status::LocalProtection);
                return Sent::Other;
            }
        };
        let header = self.request_header(request, length, offset, numbers == left);
        (self.cx).set_origin(|| Origin::request(self.number, &request.segments, header.first));
        let bytes = payload.len();
        port::transmit(self.cx, self.adapter, path, header, packets, mtu, payload);
        self.count_payload(bytes);

        let requester = &mut self.qp.requester;
        requester.next += u64::from(numbers);
        requester.unsent = requester.unsent.max(requester.next);
        if header.service.is_reliable() && !requester.ack_timer.is_running() {
            self.await_acknowledgement();
        }
        if packets == 1 && !fetches {
            Sent::Short
        } else {
            Sent::Other
        }
    }

    #[inline]
    fn request_header(
        &self,
        request: &SendRequest,
        length: u32,
        offset: u32,
        last: bool,
    ) -> Header {
        let (requester, attributes) = (&self.qp.requester, &self.qp.attributes);
        let (body, may_solicit) = match request.operation {
            Operation::Send(extra) => (Body::Send(extra), true),
            Operation::Write(remote, immediate) => (
                Body::Write {
                    remote,
                    length,
                    immediate,
                },
                immediate.is_some(),
            ),
            Operation::Read(mut remote) => {
                remote.address = remote.address.wrapping_add(offset.into());
                (
                    Body::ReadRequest {
                        remote,
                        length: length - offset,
                    },
                    false,
                )
            }
            Operation::Atomic(remote, atomic) => (Body::Atomic(remote, atomic), false),
            Operation::Local | Operation::Malformed(_) => unreachable!("these never get packets"),
        };
        let mut header = Header {
            first: offset == 0 || request.operation.fetches(),
            last,
            solicited: request.solicited && may_solicit && last,
            ack_request: attributes.service.is_reliable()
                && (!self.cx.is_timed()
                    || last
                    || requester.recovery.is_probing()
                    || requester.next.is_multiple_of(ACK_INTERVAL)),
            xrc_queue: request.xrc_queue,
            ..self.header(body, requester.psn_at(requester.next))
        };
        if let Some(to) = &request.destination {
            header.destination_qp = to.qp;
            header.qkey = if to.qkey & CONTROLLED_QKEY == 0 {
                to.qkey
            } else {
                attributes.qkey
            };
            header.source_qp = attributes.special.unwrap_or(self.number);
            header.pkey = to.pkey.unwrap_or(header.pkey);
            header.connection = self.qp.connection;
        }
        header
    }

    pub fn fail_oldest(&mut self, status: Status) {
        if let Some(request) = self.qp.requester.pop() {
            self.fail(&request, status);
        }
    }

    fn fail(&mut self, request: &SendRequest, status: Status) {
        self.adapter
            .complete_send(self.cx, self.number, request, Err(status));
        if self.qp.attributes.service.is_reliable() {
            self.enter_error();
        } else {
            self.qp.state = State::SendError;
            self.flush_sends();
        }
    }

    /// Completes with a flush error whatever the send queue holds.
    pub fn flush_sends(&mut self) {
        let requester = &mut self.qp.requester;
        (requester.acked, requester.next, requester.unsent) =
            (requester.end, requester.end, requester.end);
        requester.ack_timer.stop();
        for _ in 0..FLUSH_BATCH {
            let requester = &mut self.qp.requester;
            let taken = requester.pop().or_else(|| requester.waiting.take());
            let Some(request) = taken.or_else(|| self.fetch()) else {
                return;
            };
            self.adapter
                .complete_send(self.cx, self.number, &request, Err(Status::Flushed));
        }
        self.wake(Job::Send, Duration::ZERO);
    }
}
