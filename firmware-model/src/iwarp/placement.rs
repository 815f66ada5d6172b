//! What arriving FPDUs do: they fill memory, complete requests and ask for reads.

use super::connection::Active;
use super::fpdu::ReadRequest;
use super::requests::tagged;
use super::sender::{Content, Origin};
use super::{Adapter, Event, Failure, Fpdus, Header, Job, Opcode, Received, Source};
use crate::ib::{Counter, ReceiveRequest, Remote};
use crate::keys::{Access, KeyError, Segment};

#[derive(Default)]
pub(super) struct Placement {
    /// The request that the current send fills.
    pub receive: Option<ReceiveRequest>,
    /// What has come of that send, and of the current response.
    sent: u32,
    responded: u64,
    /// The last of DDP's queue of sends, and of its queue of read requests.
    msns: [u32; 2],
}

impl Placement {
    #[inline]
    fn check_order(&self, header: Header, queue: usize, offset: u32) -> Result<(), Failure> {
        if header.msn() != self.msns[queue].wrapping_add(1) {
            Err(Failure::Msn)
        } else if header.message_offset() != offset {
            Err(Failure::Offset)
        } else {
            Ok(())
        }
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    /// Whether this is part of a send whose buffer the guest may be about to post.
    #[inline]
    pub fn must_wait(&mut self, header: Header) -> bool {
        if !header.opcode().is_send() || self.connection.is_halted {
            return false;
        }
        let (task, receive) = (
            self.task(Job::AwaitBuffer),
            &mut self.connection.placement.receive,
        );
        if receive.is_none() {
            let request = self.adapter.next_receive(self.cx, self.qp);
            *receive = request.and_then(|request| request.admit(self.cx, self.qp));
        }
        self.connection
            .receiver
            .patience
            .must_wait(self.cx, receive.is_some(), task)
    }

    #[inline]
    pub fn place(&mut self, fpdus: &Fpdus) {
        let (header, opcode) = (fpdus.header, fpdus.header.opcode());
        let first = || fpdus.encode().next().unwrap_or_default();
        if std::mem::take(&mut self.connection.requests.awaits_peer) {
            self.wake_sender();
        }
        let (placed, source) = match header.check() {
            _ if self.connection.is_halted => return,
            Err(failure) => (Err(failure), Source::Connection),
            Ok(()) => match opcode {
                Opcode::TERMINATE => return self.stop(Event::TerminateReceived, &first()),
                Opcode::RDMA_WRITE => (self.place_tagged(fpdus), Source::Placing),
                Opcode::RDMA_READ_RESPONSE => (self.place_response(fpdus), Source::Placing),
                Opcode::RDMA_READ_REQUEST => (self.answer_read(fpdus), Source::Responding),
                _ => (self.place_send(fpdus), Source::ReceiveQueue),
            },
        };
        match placed {
            Err(failure) => self.fail(failure, source, &first()),
            Ok(()) if header.is_last() => {
                self.adapter.statistics().received.add_message(opcode);
                match opcode {
                    Opcode::RDMA_WRITE => self.count(Counter::WriteRequests),
                    Opcode::RDMA_READ_REQUEST => self.count(Counter::ReadRequests),
                    _ => {}
                }
            }
            Ok(()) => {}
        }
    }

    /// No key is checked for a length of zero.
    #[inline]
    fn place_tagged(
        &mut self,
        Fpdus {
            header, payload, ..
        }: &Fpdus,
    ) -> Result<(), Failure> {
        let target = Segment {
            key: Some(header.stag()),
            address: header.tagged_offset(),
            length: payload.len() as u32,
        };
        let claim = self.claim(Access::REMOTE_WRITE);
        self.cx.count_rdma(payload.len());
        Ok(self
            .adapter
            .keys()
            .scatter(self.cx.memory, claim, &[target], 0, payload.reader())?)
    }

    #[inline]
    fn place_response(&mut self, fpdus: &Fpdus) -> Result<(), Failure> {
        let wanted = self
            .connection
            .requests
            .awaited_length()
            .ok_or(Failure::Opcode)?;
        let responded = self.connection.placement.responded + fpdus.payload.len() as u64;
        if responded > wanted || (fpdus.header.is_last() && responded < wanted) {
            return Err(KeyError::OutOfBounds(fpdus.header.stag()).into());
        }
        self.place_tagged(fpdus)?;
        self.connection.placement.responded = responded;
        if fpdus.header.is_last() {
            self.connection.placement.responded = 0;
            self.connection.requests.mark_answered();
            self.retire();
        }
        Ok(())
    }

    #[inline]
    fn answer_read(
        &mut self,
        &Fpdus {
            header,
            ref payload,
            ..
        }: &Fpdus,
    ) -> Result<(), Failure> {
        self.connection.placement.check_order(header, 1, 0)?;
        if payload.len() < ReadRequest::SIZE {
            return Err(Failure::TooShort);
        } else if self.connection.sender.responses >= self.connection.offload.inbound_reads {
            return Err(Failure::TooManyReads);
        }
        let mut read = ReadRequest::default();
        payload.reader().read(&mut read.0);
        let (key, address, length) = (read.source_stag(), read.source_offset(), read.length());
        if length > 0 {
            let claim = self.claim(Access::REMOTE_READ);
            self.adapter
                .keys()
                .check(claim, key, address, length.into())?;
        }
        let sink = Remote {
            key: read.sink_stag(),
            address: read.sink_offset(),
        };
        let source = Origin::Response(
            [Segment {
                key: Some(key),
                address,
                length,
            }]
            .into(),
        );
        self.connection.placement.msns[1] = header.msn();
        self.connection.sender.push(Content::Fpdus(
            tagged(Opcode::RDMA_READ_RESPONSE, sink),
            source,
        ));
        self.wake_sender();
        Ok(())
    }

    #[inline]
    fn place_send(
        &mut self,
        &Fpdus {
            header,
            ref payload,
            ..
        }: &Fpdus,
    ) -> Result<(), Failure> {
        let (claim, placement) = (
            self.claim(Access::LOCAL_WRITE),
            &mut self.connection.placement,
        );
        placement.check_order(header, 0, placement.sent)?;
        let Some(request) = &placement.receive else {
            self.count(Counter::OutOfBuffer);
            return Err(Failure::NoBuffer);
        };
        if let Some(status) = request.failure {
            return Err(Failure::Request(status));
        }
        let (keys, offset) = (self.adapter.keys(), placement.sent.into());
        match keys.scatter(
            self.cx.memory,
            claim,
            &request.segments,
            offset,
            payload.reader(),
        ) {
            Err(KeyError::TooShort) => return Err(Failure::TooLong),
            scattered => scattered?,
        }
        self.cx.count_rdma(payload.len());
        placement.sent = placement
            .sent
            .checked_add(payload.len() as u32)
            .ok_or(Failure::TooLong)?;
        if header.is_last() {
            let invalidated = header.opcode().invalidates().then(|| header.stag());
            if let Some(key) = invalidated {
                keys.invalidate_remotely(claim, key)?;
            }
            let message = Received {
                length: std::mem::take(&mut placement.sent),
                solicited: header.opcode().solicits(),
                invalidated,
            };
            self.adapter
                .complete_receive(self.cx, self.qp, request, message);
            (placement.receive, placement.msns[0]) = (None, header.msn());
        }
        Ok(())
    }
}
