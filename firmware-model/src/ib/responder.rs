//! The responder: checks the order of requests, finds their receive requests and answers them.

use std::collections::VecDeque;
use std::time::Duration;

use super::packet::{Aeth, Body, Header, Nak, Service, Train, packets_for, psn_add, psn_distance};
use super::paging::Paging;
use super::placement::Incoming;
use super::qp::{Active, ReceiveQueue, State};
use super::requester::FLUSH_BATCH;
use super::responses::Response;
use super::{Adapter, Counter, Extra, Job, QpEvent, ReceiveRequest, Status};
use crate::backlog::Backlog;
use crate::clock::Timer;
use crate::keys::Access;
use crate::payload::Payload;

/// Posting a receive may ring no doorbell, so a QP in error looks for new ones, ever less often.
const FLUSH_POLL: std::ops::Range<Duration> =
    Duration::from_micros(100)..Duration::from_millis(250);

/// Why a request is not carried out.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    NotReady,
    /// The driver is bringing a page in.
    Absent,
    Invalid,
    Access,
    /// The receive request is at fault, and completes with this.
    Receive(Status),
}

#[derive(Default)]
pub(super) struct Responder {
    pub expected_psn: u32,
    pub msn: u32,
    pub incoming: Option<Incoming>,
    /// Taken from the card for the message that comes next or has begun.
    pub receive: Option<ReceiveRequest>,
    /// One NAK is enough for a gap.
    has_reported_gap: bool,
    is_established: bool,
    /// A fatal NAK waits behind earlier responses.
    pub is_failing: bool,
    /// The PSN and result of recent atomics, which must not run twice.
    pub atomics: VecDeque<(u32, u64)>,
    pub responses: VecDeque<Response>,
    pub backlog: Backlog<Train>,
    pub step: Timer,
    pub flush_timer: Timer,
    flush_interval: Duration,
    pub paging: Paging,
}

impl Responder {
    /// Forgets all but the receive that it has taken, and the pages that it has asked for.
    pub fn start_over(&mut self, psn: u32) {
        (self.expected_psn, self.incoming) = (psn, None);
        (self.has_reported_gap, self.is_failing) = (false, false);
        self.atomics.clear();
        self.responses.clear();
        self.backlog.clear();
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    #[inline]
    pub fn receive_request(&mut self, train: &Train) {
        self.serve_backlog();
        if self.qp.responder.backlog.front().is_none() && !self.must_wait(train) {
            return self.serve(train);
        }
        let mut train = train.clone();
        train.payload.detach();
        let bytes = train.payload.len();
        self.qp.responder.backlog.push(self.cx, train, bytes);
    }

    #[inline]
    pub fn serve_backlog(&mut self) {
        while let Some(next) = self.qp.responder.backlog.front().cloned()
            && !self.must_wait(&next)
        {
            self.qp.responder.backlog.pop();
            self.serve(&next);
        }
    }

    /// Takes a receive request if the train will need one, and says whether to wait for it.
    #[inline]
    fn must_wait(&mut self, train: &Train) -> bool {
        let (header, packets) = (&train.header, train.packets);
        let (responder, queue) = (&self.qp.responder, self.qp.attributes.receive_queue);
        let consumes_receive = match header.body {
            Body::Send(_) => header.first,
            Body::Write { immediate, .. } => header.last && immediate.is_some(),
            _ => false,
        };
        let behind = psn_distance(responder.expected_psn, header.psn);
        let is_in_turn = !header.service.is_reliable() || (0..packets as i32).contains(&behind);
        if !consumes_receive || !is_in_turn || responder.receive.is_some() {
            return false;
        }
        let shared = match queue {
            ReceiveQueue::Own => None,
            ReceiveQueue::Shared(queue) => Some(queue),
            ReceiveQueue::XrcDomain(_) if self.remote_claim(header, Access::empty()).is_ok() => {
                Some(header.xrc_queue)
            }
            ReceiveQueue::XrcDomain(_) | ReceiveQueue::None => return false,
        };
        let (task, owner) = (self.task(Job::Backlog), self.owner());
        let message = match header.body {
            Body::Send(_) => &train.payload,
            _ => &Payload::default(),
        };
        let request = self.adapter.receive_for(self.cx, owner, shared, message);
        self.qp.responder.receive = request.and_then(|it| it.admit(self.cx, owner));
        let Responder {
            receive, backlog, ..
        } = &mut self.qp.responder;
        backlog.must_wait(self.cx, receive.is_some(), task)
    }

    fn serve(&mut self, train: &Train) {
        if self.qp.responder.is_failing {
            return;
        }
        let service = train.header.service;
        if self.qp.state == State::ReadyToReceive
            && service != Service::Ud
            && !std::mem::replace(&mut self.qp.responder.is_established, true)
        {
            self.raise(QpEvent::Established);
        }
        if service.is_reliable() {
            self.serve_reliably(train)
        } else {
            self.serve_unreliably(train)
        }
    }

    fn serve_reliably(&mut self, train: &Train) {
        let expected = self.qp.responder.expected_psn;
        match psn_distance(train.header.psn, expected) {
            0 => {}
            1.. => {
                if !std::mem::replace(&mut self.qp.responder.has_reported_gap, true) {
                    self.count(Counter::OutOfSequence);
                    self.answer(expected, Body::Acknowledge(Aeth::Nak(Nak::Sequence)));
                }
                return;
            }
            behind if behind.unsigned_abs() < train.packets => {
                return self.serve_reliably(&train.without(behind.unsigned_abs()));
            }
            _ => return self.serve_duplicate(&train.header),
        }
        self.qp.responder.has_reported_gap = false;
        match self.carry_out(train) {
            Ok(numbers) => {
                self.qp.responder.expected_psn = psn_add(expected, numbers);
                let Header {
                    body,
                    ack_request,
                    last,
                    ..
                } = train.header;
                if matches!(body, Body::Send(_) | Body::Write { .. }) && (ack_request || last) {
                    self.answer(psn_add(expected, numbers - 1), Body::Acknowledge(Aeth::Ack));
                }
            }
            Err(refusal) => self.refuse(expected, refusal),
        }
    }

    fn refuse(&mut self, psn: u32, refusal: Refusal) {
        let (nak, event) = match refusal {
            Refusal::NotReady | Refusal::Absent => {
                if matches!(refusal, Refusal::NotReady) {
                    self.count(Counter::OutOfBuffer);
                }
                self.qp.responder.has_reported_gap = true;
                return self.answer(
                    psn,
                    Body::Acknowledge(Aeth::NotReady(self.qp.attributes.min_rnr_timer)),
                );
            }
            Refusal::Invalid => (Nak::InvalidRequest, Some(QpEvent::InvalidRequest)),
            Refusal::Access => (Nak::RemoteAccess, Some(QpEvent::AccessViolation)),
            Refusal::Receive(status) => {
                self.fail_receive(status);
                match status {
                    Status::LocalLength => (Nak::InvalidRequest, None),
                    Status::LocalAccess => (Nak::RemoteAccess, None),
                    _ => (Nak::RemoteOperation, None),
                }
            }
        };
        self.qp.responder.is_failing = true;
        self.queue(Response::Fatal { psn, nak, event });
    }

    fn serve_duplicate(&mut self, header: &Header) {
        self.count(Counter::DuplicateRequests);
        let responder = &self.qp.responder;
        match header.body {
            Body::ReadRequest { remote, length } => {
                let packets = packets_for(length, self.qp.attributes.mtu);
                let is_old =
                    i64::from(psn_distance(responder.expected_psn, header.psn)) >= packets.into();
                if is_old && let Ok(claim) = self.remote_claim(header, Access::REMOTE_READ) {
                    self.forget_responses_from(header.psn);
                    self.queue(Response::read(header.psn, claim, remote, length));
                }
            }
            Body::Atomic(..) => {
                if let Some(&(psn, original)) =
                    responder.atomics.iter().find(|(psn, _)| *psn == header.psn)
                {
                    self.forget_responses_from(psn);
                    self.answer(psn, Body::AtomicResponse(original));
                }
            }
            _ if header.ack_request || header.last => {
                self.answer(
                    psn_add(responder.expected_psn, u32::MAX),
                    Body::Acknowledge(Aeth::Ack),
                );
            }
            _ => {}
        }
    }

    /// Without retries, a message that lacks a packet or is refused is silently lost.
    fn serve_unreliably(&mut self, train: &Train) {
        let (responder, header) = (&mut self.qp.responder, &train.header);
        if header.first || header.psn != responder.expected_psn {
            responder.incoming = None;
        }
        responder.expected_psn = psn_add(header.psn, train.packets);
        let is_supported = match header.body {
            Body::Send(Extra::None | Extra::Immediate(_)) if header.first && header.last => true,
            Body::Send(Extra::None | Extra::Immediate(_)) | Body::Write { .. } => {
                header.service == Service::Uc
            }
            _ => false,
        };
        let result = if is_supported {
            self.carry_out(train)
        } else {
            Err(Refusal::Invalid)
        };
        let Err(refusal) = result else { return };
        self.qp.responder.incoming = None;
        match refusal {
            Refusal::NotReady => self.count(Counter::OutOfBuffer),
            Refusal::Receive(status) => {
                self.fail_receive(status);
                self.enter_error();
            }
            Refusal::Absent | Refusal::Invalid | Refusal::Access => {}
        }
    }

    fn fail_receive(&mut self, status: Status) {
        let owner = self.owner();
        if let Some(request) = self.qp.responder.receive.take() {
            self.adapter
                .complete_receive(self.cx, owner, &request, Err(status));
        }
    }

    /// For a card whose receive queues have doorbells.
    pub fn look_for_receives(&mut self) {
        match (self.qp.state, self.qp.attributes.receive_queue) {
            (State::Error, ReceiveQueue::Own) => self.flush_receives(),
            _ => self.serve_backlog(),
        }
    }

    pub fn stop_responding(&mut self) {
        let responder = &mut self.qp.responder;
        responder.responses.clear();
        responder.backlog.clear();
        self.fail_receive(Status::Flushed);
        if self.qp.attributes.receive_queue == ReceiveQueue::Own {
            self.flush_receives();
        }
    }

    pub fn flush_receives(&mut self) {
        for _ in 0..FLUSH_BATCH {
            let request = self.adapter.next_receive(self.cx, self.number, None);
            let Some(request) = request.and_then(|it| it.admit(self.cx, self.number)) else {
                let interval = &mut self.qp.responder.flush_interval;
                *interval = (*interval * 2).clamp(FLUSH_POLL.start, FLUSH_POLL.end);
                return self.wake(Job::FlushReceives, self.qp.responder.flush_interval);
            };
            self.qp.responder.flush_interval = Duration::ZERO;
            self.adapter
                .complete_receive(self.cx, self.number, &request, Err(Status::Flushed));
        }
        self.wake(Job::FlushReceives, Duration::ZERO);
    }
}
