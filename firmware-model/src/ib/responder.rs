//! The responder: checks the order of requests and carries them out on local memory.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::packet::{Aeth, Body, Header, Nak, Service, Train, packets_for, psn_add, psn_distance};
use super::qp::{Active, ReceiveQueue, State};
use super::requester::FLUSH_BATCH;
use super::responses::Response;
use super::route::Grh;
use super::{
    Adapter, Atomic, Counter, Extra, Job, QpEvent, ReceiveRequest, Received, Remote, Status,
};
use crate::backlog::Backlog;
use crate::clock::Timer;
use crate::keys::{Access, Claim, KeyError};
use crate::payload::Reader;

/// Posting a receive may ring no doorbell, so a QP in error looks for new ones, ever less often.
const FLUSH_POLL: std::ops::Range<Duration> =
    Duration::from_micros(100)..Duration::from_millis(250);

/// A message whose first packet has come and whose last has not.
#[derive(Clone, Copy)]
enum Incoming {
    Send {
        placed: u32,
    },
    Write {
        remote: Remote,
        length: u32,
        placed: u32,
    },
}

/// Why a request is not carried out.
#[derive(Clone, Copy)]
enum Refusal {
    NotReady,
    Invalid,
    Access,
    /// The receive request is at fault, and completes with this.
    Receive(Status),
}

#[derive(Default)]
pub(super) struct Responder {
    pub expected_psn: u32,
    pub msn: u32,
    incoming: Option<Incoming>,
    /// Taken from the card for the message that comes next or has begun.
    receive: Option<ReceiveRequest>,
    /// One NAK is enough for a gap.
    has_reported_gap: bool,
    is_established: bool,
    /// A fatal NAK waits behind earlier responses.
    pub is_failing: bool,
    /// The PSN and result of recent atomics, which must not run twice.
    atomics: VecDeque<(u32, u64)>,
    pub responses: VecDeque<Response>,
    pub backlog: Backlog<Train>,
    pub step: Timer,
    pub flush_timer: Timer,
    flush_interval: Duration,
}

impl<A: Adapter> Active<'_, '_, A> {
    #[inline]
    pub fn receive_request(&mut self, mut train: Train) {
        self.serve_backlog();
        if self.qp.responder.backlog.front().is_none()
            && !self.must_wait(&train.header, train.packets)
        {
            return self.serve(train);
        }
        train.payload.detach();
        let bytes = train.payload.len();
        self.qp.responder.backlog.push(self.cx, train, bytes);
    }

    #[inline]
    pub fn serve_backlog(&mut self) {
        while let Some(&Train {
            header, packets, ..
        }) = self.qp.responder.backlog.front()
            && !self.must_wait(&header, packets)
            && let Some(train) = self.qp.responder.backlog.pop()
        {
            self.serve(train);
        }
    }

    /// Takes a receive request if the train will need one, and says whether to wait for it.
    #[inline]
    fn must_wait(&mut self, header: &Header, packets: u32) -> bool {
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
        let task = self.task(Job::Backlog);
        self.qp.responder.receive = self.take_receive(shared);
        let Responder {
            receive, backlog, ..
        } = &mut self.qp.responder;
        backlog.must_wait(self.cx, receive.is_some(), task)
    }

    #[inline]
    fn take_receive(&mut self, shared: Option<u32>) -> Option<ReceiveRequest> {
        self.adapter
            .next_receive(self.cx, self.number, shared)?
            .admit(self.cx, self.number)
    }

    fn serve(&mut self, train: Train) {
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
            self.serve_unreliably(&train)
        }
    }

    fn serve_reliably(&mut self, mut train: Train) {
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
            behind if behind.unsigned_abs() < train.packets => train.skip(behind.unsigned_abs()),
            _ => return self.serve_duplicate(&train.header),
        }
        self.qp.responder.has_reported_gap = false;
        match self.carry_out(&train) {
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
            Refusal::NotReady => {
                self.count(Counter::OutOfBuffer);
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
            Refusal::Invalid | Refusal::Access => {}
        }
    }

    /// Returns how many PSNs the train took.
    #[inline]
    fn carry_out(&mut self, train: &Train) -> Result<u32, Refusal> {
        let header = &train.header;
        let incoming = self.qp.responder.incoming;
        let fits = header.service == Service::Ud || train.fits_path(self.qp.attributes.mtu);
        if header.first == incoming.is_some() || !fits {
            return Err(Refusal::Invalid);
        }
        let mut numbers = train.packets;
        match (header.body, incoming) {
            (Body::Send(extra), None) => self.place_send(train, extra, 0)?,
            (Body::Send(extra), Some(Incoming::Send { placed })) => {
                self.place_send(train, extra, placed)?
            }
            (
                Body::Write {
                    remote,
                    length,
                    immediate,
                },
                None,
            ) => {
                self.place_write(train, immediate, remote, length, 0)?;
            }
            (
                Body::Write { immediate, .. },
                Some(Incoming::Write {
                    remote,
                    length,
                    placed,
                }),
            ) => {
                self.place_write(train, immediate, remote, length, placed)?;
            }
            (Body::ReadRequest { remote, length }, None) => {
                numbers = self.start_read(header, remote, length)?
            }
            (Body::Atomic(remote, atomic), None) => self.run_atomic(header, remote, atomic)?,
            _ => return Err(Refusal::Invalid),
        }
        Ok(numbers)
    }

    /// The claim under which a peer's request reaches memory, if the QP allows `access`.
    #[inline]
    fn remote_claim(&mut self, header: &Header, access: Access) -> Result<Claim, Refusal> {
        let mut claim = self.claim(access);
        if let ReceiveQueue::XrcDomain(domain) = self.qp.attributes.receive_queue {
            claim.pd = Some(
                self.adapter
                    .xrc_queue_pd(header.xrc_queue, domain)
                    .ok_or(Refusal::Invalid)?,
            );
        }
        if self.qp.attributes.access.contains(access) {
            Ok(claim)
        } else {
            Err(Refusal::Invalid)
        }
    }

    fn denied(&mut self, error: KeyError, refusal: Refusal) -> Refusal {
        self.cx.misuse(format_args!(
            "QP {:#x} refuses a request: {error}",
            self.number
        ));
        refusal
    }

    /// An empty range needs no key.
    #[inline]
    fn check_range(&mut self, claim: Claim, remote: Remote, length: u32) -> Result<(), Refusal> {
        match self
            .adapter
            .keys()
            .check(claim, remote.key, remote.address, length.into())
        {
            Err(error) if length > 0 => Err(self.denied(error, Refusal::Access)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn usable_receive(request: &Option<ReceiveRequest>) -> Result<&ReceiveRequest, Refusal> {
        let request = request.as_ref().ok_or(Refusal::NotReady)?;
        request
            .failure
            .map_or(Ok(request), |status| Err(Refusal::Receive(status)))
    }

    fn place_send(&mut self, train: &Train, extra: Extra, mut placed: u32) -> Result<(), Refusal> {
        let (header, len) = (&train.header, train.payload.len());
        let remote_claim = self.remote_claim(header, Access::empty())?;
        let receive = Self::usable_receive(&self.qp.responder.receive)?;
        let claim = Claim {
            pd: Some(receive.pd),
            ..self.claim(Access::LOCAL_WRITE)
        };
        let room = crate::keys::total_length(&receive.segments);
        let (keys, memory) = (self.adapter.keys(), self.cx.memory);
        let place =
            |offset: u32, data| keys.scatter(memory, claim, &receive.segments, offset.into(), data);

        let mut buffer = [0; 64];
        let inline_limit = room
            .min(receive.inline_limit.into())
            .min(buffer.len() as u64) as usize;
        let is_inline = header.first && header.last && (1..=inline_limit).contains(&len);
        let result = if header.service == Service::Ud {
            // The room for a routing header stays untouched if the packet has none.
            placed = Grh::SIZE as u32;
            let scatter =
                |offset, data| keys.scatter(memory, claim, &receive.segments, offset, data);
            let routing_header = train.routing_header();
            let result = routing_header
                .as_ref()
                .map_or(Ok(()), |header| scatter(0, Reader::of_bytes(header)));
            result.and_then(|()| place(placed, train.payload.reader()))
        } else if is_inline {
            train.payload.reader().read(&mut buffer[..len]);
            Ok(())
        } else {
            place(placed, train.payload.reader())
        };
        result.map_err(|error| {
            let status = if error == KeyError::TooShort {
                Status::LocalLength
            } else {
                Status::LocalProtection
            };
            self.denied(error, Refusal::Receive(status))
        })?;

        let placed = placed.checked_add(len as u32).ok_or(Refusal::Invalid)?;
        self.qp.responder.incoming = Some(Incoming::Send { placed });
        if header.last {
            if let Extra::Invalidate(key) = extra {
                let result = self.adapter.keys().invalidate_remotely(remote_claim, key);
                result
                    .map_err(|error| self.denied(error, Refusal::Receive(Status::LocalAccess)))?;
            }
            self.complete_receive(train, placed, extra, is_inline.then(|| &buffer[..len]));
            self.end_message();
        }
        Ok(())
    }

    fn place_write(
        &mut self,
        train: &Train,
        immediate: Option<u32>,
        remote: Remote,
        length: u32,
        placed: u32,
    ) -> Result<(), Refusal> {
        let header = &train.header;
        let claim = self.remote_claim(header, Access::REMOTE_WRITE)?;
        let immediate = immediate.filter(|_| header.last);
        if immediate.is_some() {
            Self::usable_receive(&self.qp.responder.receive)?;
        }
        let (left, len) = (length - placed, train.payload.len() as u32);
        if len > left || header.last != (len == left) {
            return Err(Refusal::Invalid);
        }
        if header.first && !header.last {
            self.check_range(claim, remote, length)?;
        }
        let (keys, target) = (self.adapter.keys(), remote.segment(length));
        let result = keys.scatter(
            self.cx.memory,
            claim,
            &target,
            placed.into(),
            train.payload.reader(),
        );
        result.map_err(|error| self.denied(error, Refusal::Access))?;

        self.qp.responder.incoming = Some(Incoming::Write {
            remote,
            length,
            placed: placed + len,
        });
        if let Some(data) = immediate {
            self.complete_receive(train, length, Extra::Immediate(data), None);
        }
        if header.last {
            self.count(Counter::WriteRequests);
            self.end_message();
        }
        Ok(())
    }

    fn start_read(&mut self, header: &Header, remote: Remote, length: u32) -> Result<u32, Refusal> {
        let claim = self.remote_claim(header, Access::REMOTE_READ)?;
        if length > self.qp.attributes.longest_message || !self.has_response_room() {
            return Err(Refusal::Invalid);
        }
        self.check_range(claim, remote, length)?;
        self.count(Counter::ReadRequests);
        self.end_message();
        self.queue(Response::read(header.psn, claim, remote, length));
        Ok(packets_for(length, self.qp.attributes.mtu))
    }

    /// The word is little-endian, as the guests are.
    fn run_atomic(
        &mut self,
        header: &Header,
        remote: Remote,
        atomic: Atomic,
    ) -> Result<(), Refusal> {
        let claim = self.remote_claim(header, Access::ATOMIC)?;
        if !remote.address.is_multiple_of(8) || !self.has_response_room() {
            return Err(Refusal::Invalid);
        }
        let (memory, mut original) = (self.cx.memory, 0);
        let result =
            self.adapter
                .keys()
                .translate(claim, &remote.segment(8), 0, 8, &mut |address, len| {
                    if len != 8 {
                        return Err(crate::memory::DmaError::Misaligned(address));
                    }
                    original = memory.update_atomically(address, |word| match atomic {
                        Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
                        Atomic::CompareSwap { compare, swap } => word
                            .compare_exchange(compare, swap, SeqCst, SeqCst)
                            .unwrap_or_else(|found| found),
                    })?;
                    Ok(())
                });
        result.map_err(|error| self.denied(error, Refusal::Access))?;

        let atomics = &mut self.qp.responder.atomics;
        atomics.push_front((header.psn, original));
        atomics.truncate(self.qp.attributes.responder_depth.max(1) as usize);
        self.count(Counter::AtomicRequests);
        self.end_message();
        self.answer(header.psn, Body::AtomicResponse(original));
        Ok(())
    }

    #[inline]
    fn end_message(&mut self) {
        let responder = &mut self.qp.responder;
        (responder.incoming, responder.msn) = (None, psn_add(responder.msn, 1));
    }

    #[inline]
    fn complete_receive(
        &mut self,
        train: &Train,
        length: u32,
        extra: Extra,
        inline: Option<&[u8]>,
    ) {
        let Header {
            service,
            body,
            solicited,
            source_qp,
            pkey,
            ..
        } = train.header;
        let source_qp = if service == Service::Ud {
            source_qp
        } else {
            self.qp.attributes.remote_qp
        };
        let is_write = matches!(body, Body::Write { .. });
        let received = Received {
            is_write,
            length,
            extra,
            solicited,
            source_qp,
            pkey,
            pkey_index: self.pkey_index_of(pkey).unwrap_or(0),
            route: &train.route,
            inline,
        };
        if let Some(request) = self.qp.responder.receive.take() {
            self.adapter
                .complete_receive(self.cx, self.number, &request, Ok(received));
        }
    }

    fn fail_receive(&mut self, status: Status) {
        if let Some(request) = self.qp.responder.receive.take() {
            self.adapter
                .complete_receive(self.cx, self.number, &request, Err(status));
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
            let Some(request) = self.take_receive(None) else {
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
