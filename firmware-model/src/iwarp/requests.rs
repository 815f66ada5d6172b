//! Turns send requests into messages, and completes them in order.

use std::collections::VecDeque;

use super::connection::Active;
use super::fpdu::ReadRequest;
use super::sender::{Content, Origin};
use super::{Adapter, Failure, Header, Opcode, Source};
use crate::hook::Gated;
use crate::ib::{Extra, Operation, Posted, Remote, SendRequest, Status};
use crate::keys::total_length;

const LONGEST_MESSAGE: u64 = (1 << 31) - 1;

struct Started {
    request: SendRequest,
    /// Where its message ends in the stream.
    end: u64,
    awaits_response: bool,
}

#[derive(Default)]
pub(super) struct Requests {
    started: VecDeque<Started>,
    /// How many of those await a response.
    reads: u32,
    /// Taken from the card, and not yet allowed to start.
    waiting: Option<SendRequest>,
    is_held_by_hook: bool,
    /// The passive side must not send the first FPDU.
    pub awaits_peer: bool,
    /// The last of DDP's queue of sends, and of its queue of read requests.
    msns: [u32; 2],
}

impl Requests {
    pub fn new(is_passive: bool) -> Self {
        Self {
            awaits_peer: is_passive,
            ..Self::default()
        }
    }

    pub fn resume(&mut self, request: SendRequest) {
        if std::mem::take(&mut self.is_held_by_hook) {
            self.waiting = Some(request);
        }
    }

    /// What is sent after `cut` is no longer these requests'.
    pub fn abandon_beyond(&mut self, cut: u64) {
        for started in self.started.iter_mut().filter(|it| it.end > cut) {
            started.end = u64::MAX;
        }
    }

    /// Returns whether there were any.
    pub fn clear(&mut self) -> bool {
        let old = std::mem::take(self);
        !old.started.is_empty() || old.waiting.is_some() || old.is_held_by_hook
    }

    /// The length of the read that the next response answers.
    #[inline]
    pub fn awaited_length(&self) -> Option<u64> {
        let read = self.started.iter().find(|it| it.awaits_response)?;
        Some(total_length(&read.request.segments))
    }

    #[inline]
    pub fn mark_answered(&mut self) {
        if let Some(read) = self.started.iter_mut().find(|it| it.awaits_response) {
            (read.awaits_response, self.reads) = (false, self.reads - 1);
        }
    }

    #[inline]
    fn numbered(&mut self, opcode: Opcode) -> Header {
        let msn = &mut self.msns[usize::from(opcode == Opcode::RDMA_READ_REQUEST)];
        *msn = msn.wrapping_add(1);
        Header::of(opcode).with_msn(*msn)
    }
}

#[inline]
pub(super) fn tagged(opcode: Opcode, target: Remote) -> Header {
    Header::of(opcode)
        .with_stag(target.key)
        .with_tagged_offset(target.address)
}

impl<A: Adapter> Active<'_, '_, A> {
    #[inline]
    fn next_request(&mut self) -> Option<SendRequest> {
        let requests = &mut self.connection.requests;
        if requests.awaits_peer || requests.is_held_by_hook {
            return None;
        } else if let Some(request) = requests.waiting.take() {
            return Some(request);
        }
        let request = self.adapter.next_send(self.cx, self.qp)?;
        match self.cx.gate(Posted {
            qp: self.qp,
            request,
        }) {
            Gated::Passed(posted) => return Some(posted.request),
            Gated::Held => requests.is_held_by_hook = true,
            Gated::Dropped => self.wake_sender(),
        }
        None
    }

    #[inline]
    pub fn start_request(&mut self) {
        let is_over = self.connection.is_halted || self.connection.sender.has_fin;
        let Some(request) = (!is_over).then(|| self.next_request()).flatten() else {
            return;
        };
        let (requests, most_reads) = (
            &mut self.connection.requests,
            self.connection.offload.outbound_reads,
        );
        let must_wait = match request.operation {
            _ if request.fence && requests.reads > 0 => true,
            Operation::Send(_) | Operation::Write(..) => false,
            Operation::Read(_) => requests.reads >= most_reads.max(1),
            // A retransmission may still need the key that this changes.
            _ => !requests.started.is_empty(),
        };
        if must_wait {
            requests.waiting = Some(request);
        } else if let Err(failure) = self.start(&request) {
            self.connection.requests.waiting = Some(request);
            self.fail(failure, Source::SendQueue, &[]);
        } else if request.operation == Operation::Local {
            self.adapter.complete_send(self.cx, self.qp, &request);
            self.wake_sender();
        } else {
            let (end, awaits_response) = (self.connection.sender.end, request.operation.fetches());
            let requests = &mut self.connection.requests;
            requests.reads += u32::from(awaits_response);
            requests.started.push_back(Started {
                request,
                end,
                awaits_response,
            });
        }
    }

    #[inline]
    fn start(&mut self, request: &SendRequest) -> Result<(), Failure> {
        let (requests, length) = (
            &mut self.connection.requests,
            total_length(&request.segments),
        );
        let payload = || Origin::Request(request.segments.clone());
        let (header, origin) = match request.operation {
            Operation::Local => return self.adapter.execute(self.cx, self.qp, request),
            Operation::Malformed(status) => return Err(Failure::Request(status)),
            _ if length > LONGEST_MESSAGE => return Err(Failure::Request(Status::LocalLength)),
            Operation::Write(target, None) => (tagged(Opcode::RDMA_WRITE, target), payload()),
            Operation::Send(Extra::None) => (
                requests.numbered(Opcode::of_send(request.solicited, false)),
                payload(),
            ),
            Operation::Send(Extra::Invalidate(key)) => {
                let header = requests.numbered(Opcode::of_send(request.solicited, true));
                (header.with_stag(key), payload())
            }
            Operation::Read(_) if self.connection.offload.outbound_reads == 0 => {
                return Err(Failure::ReadsForbidden);
            }
            Operation::Read(source) if let [sink] = request.segments[..] => {
                let read = ReadRequest::default()
                    .with_sink_stag(sink.key.unwrap_or(0))
                    .with_sink_offset(sink.address)
                    .with_length(sink.length)
                    .with_source_stag(source.key)
                    .with_source_offset(source.address);
                (
                    requests.numbered(Opcode::RDMA_READ_REQUEST),
                    Origin::Card(Vec::from(read).into()),
                )
            }
            _ => return Err(Failure::Request(Status::LocalQpOperation)),
        };
        self.adapter.statistics().sent.add_message(header.opcode());
        self.connection.sender.push(Content::Fpdus(header, origin));
        Ok(())
    }

    /// Completes the requests that TCP has delivered and the peer has answered.
    #[inline]
    pub fn retire(&mut self) {
        let (acked, requests) = (self.connection.sender.acked, &mut self.connection.requests);
        while let Some(done) = requests
            .started
            .pop_front_if(|it| it.end <= acked && !it.awaits_response)
        {
            self.adapter.complete_send(self.cx, self.qp, &done.request);
        }
        if requests.waiting.is_some() {
            self.wake_sender();
        }
    }
}
