//! Carries out a peer's requests on local memory.

use std::sync::atomic::Ordering::SeqCst;

use super::packet::{Body, Header, Service, Train, packets_for, psn_add};
use super::qp::{Active, ReceiveQueue};
use super::responder::Refusal;
use super::responses::Response;
use super::route::Grh;
use super::{Adapter, Atomic, Counter, Extra, ReceiveRequest, Received, Remote, Status};
use crate::keys::{Access, Claim, KeyError};
use crate::payload::Reader;

/// A message whose first packet has come and whose last has not.
#[derive(Clone, Copy)]
pub(super) enum Incoming {
    Send {
        placed: u32,
    },
    Write {
        remote: Remote,
        length: u32,
        placed: u32,
    },
}

impl<A: Adapter> Active<'_, '_, A> {
    /// Returns how many PSNs the train took.
    #[inline]
    pub(super) fn carry_out(&mut self, train: &Train) -> Result<u32, Refusal> {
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
    pub(super) fn remote_claim(
        &mut self,
        header: &Header,
        access: Access,
    ) -> Result<Claim, Refusal> {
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

    fn unwritable(&mut self, error: KeyError, remote: Remote, placed: u32, length: u32) -> Refusal {
        if self.awaits_remote_pages(error, remote, placed, length, true) {
            return Refusal::Absent;
        }
        self.denied(error, Refusal::Access)
    }

    /// An empty range needs no key.
    #[inline]
    fn check_range(&mut self, claim: Claim, remote: Remote, length: u32) -> Result<(), Refusal> {
        let keys = self.adapter.keys();
        match keys.check(claim, remote.key, remote.address, length.into()) {
            // Its length is that in memory, which the wire's may exceed.
            Err(KeyError::OutOfBounds(_)) if keys.has_signature(&remote.segment(length)) => Ok(()),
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
        let (header, mut data) = (&train.header, train.payload.reader());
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
        if header.first {
            let skipped = data.remaining().min(receive.skipped.into());
            data.read(&mut buffer[..skipped]);
        }
        let len = data.remaining();
        let inline_limit = room
            .min(receive.inline_limit.into())
            .min(buffer.len() as u64) as usize;
        let is_inline = header.first && header.last && (1..=inline_limit).contains(&len);
        let result = if self.qp.attributes.receives_frames {
            let frame = train.untagged_frame();
            placed = (frame.len() - len) as u32;
            keys.scatter(
                memory,
                claim,
                &receive.segments,
                0,
                Reader::of_bytes(&frame),
            )
        } else if header.service == Service::Ud {
            // The room for a routing header stays untouched if the packet has none.
            placed = Grh::SIZE as u32;
            let scatter =
                |offset, data| keys.scatter(memory, claim, &receive.segments, offset, data);
            let routing_header = train.routing_header();
            let result = routing_header
                .as_ref()
                .map_or(Ok(()), |header| scatter(0, Reader::of_bytes(header)));
            result.and_then(|()| place(placed, data))
        } else if is_inline {
            data.read(&mut buffer[..len]);
            Ok(())
        } else {
            place(placed, data)
        };
        result.map_err(|error| {
            if self.awaits_receive_pages(error) {
                return Refusal::Absent;
            }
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
        result.map_err(|error| self.unwritable(error, remote, placed, length))?;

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
        let size = atomic.size();
        if !remote.address.is_multiple_of(size.into()) || !self.has_response_room() {
            return Err(Refusal::Invalid);
        }
        let (memory, mut original) = (self.cx.memory, 0);
        let mut update = |address: u64, len| {
            if len != size as usize || !address.is_multiple_of(size.into()) {
                return Err(crate::memory::DmaError::Misaligned(address));
            }
            // A word of 4 bytes is changed within the 8 around it.
            let (shift, ones) = (address % 8 * 8, u64::MAX >> (64 - size * 8));
            let change = |all: u64| {
                all & !(ones << shift) | (atomic.apply(all >> shift & ones) & ones) << shift
            };
            let all = memory
                .update_atomically(address & !7, |word| word.update(SeqCst, SeqCst, change))?;
            original = all >> shift & ones;
            Ok(())
        };
        let keys = self.adapter.keys();
        let result = keys.translate(claim, &remote.segment(size), 0, size as usize, &mut update);
        result.map_err(|error| self.unwritable(error, remote, 0, size))?;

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
        let owner = self.owner();
        if let Some(request) = self.qp.responder.receive.take() {
            self.adapter
                .complete_receive(self.cx, owner, &request, Ok(received));
        }
    }
}
