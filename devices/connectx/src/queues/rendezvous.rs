//! The requests that the card makes by itself for a matched rendezvous: a read, then a FIN message.

use std::collections::VecDeque;

use firmware_model::Context;
use firmware_model::ib::{self, Extra, Operation, Remote, SendRequest};
use firmware_model::keys::{Segment, Segments};
use firmware_model::memory::CARD_MEMORY;

use super::tags::Match;
use crate::command::capabilities::LOG_TAGS;
use crate::defs::*;
use crate::{Hca, memic};

/// A QP serves one at a time, so its FIN has one place in the card's memory, after device memory.
const FIN_MESSAGES: u64 = CARD_MEMORY.start + memic::WINDOW_SIZE;

#[derive(Default)]
pub struct Rendezvous {
    waiting: VecDeque<Match>,
    /// Those of the oldest.
    is_read: bool,
    is_in_flight: bool,
}

impl Rendezvous {
    pub fn next_request(&mut self, cx: &Context, qpn: u32) -> Option<SendRequest> {
        let oldest = self.waiting.front().filter(|_| !self.is_in_flight)?;
        self.is_in_flight = true;
        let headers = oldest.headers;
        let (name, operation, segment) = if self.is_read {
            let address = FIN_MESSAGES + u64::from(qpn) * TMH_SIZE as u64;
            let fin = headers.with_opcode(TmhOp::FIN);
            // If this fails, so does the request.
            cx.memory.write(address, &fin.0[..TMH_SIZE]).ok();
            let segment = Segment {
                key: None,
                address,
                length: TMH_SIZE as u32,
            };
            ("SEND", Operation::Send(Extra::None), Some(segment))
        } else {
            let remote = Remote {
                address: headers.va(),
                key: headers.rkey(),
            };
            let length = headers.length();
            let segment = oldest.buffer.first().map(|&it| Segment { length, ..it });
            ("RDMA_READ", Operation::Read(remote), segment)
        };
        Some(SendRequest {
            tag: 0,
            name,
            operation,
            segments: Segments::from_iter(segment),
            signaled: true,
            solicited: false,
            fence: false,
            destination: None,
            xrc_queue: 0,
        })
    }
}

impl Hca {
    /// Only a QP with no send queue serves one. On any other, the read is cancelled.
    pub(super) fn start_rendezvous(&mut self, cx: &mut Context, qpn: u32, found: Match) {
        match self.qps.get_mut(&qpn).and_then(|qp| qp.rendezvous.as_mut()) {
            // No more can wait than a list has tags, unless software reuses one too soon.
            Some(rendezvous) if rendezvous.waiting.len() < 1 << LOG_TAGS => {
                rendezvous.waiting.push_back(found);
                ib::ring_later(cx, qpn);
            }
            _ => _ = self.report_read(cx, qpn, found.index, None),
        }
    }

    /// Hears how a request of [`Rendezvous::next_request`] has ended.
    pub(super) fn continue_rendezvous(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        has_succeeded: bool,
    ) -> Option<()> {
        let rendezvous = self.qps.get_mut(&qpn)?.rendezvous.as_mut()?;
        let &Match { index, headers, .. } = rendezvous.waiting.front()?;
        let was_fin = rendezvous.is_read;
        (rendezvous.is_in_flight, rendezvous.is_read) = (false, has_succeeded && !was_fin);
        if !rendezvous.is_read {
            rendezvous.waiting.pop_front();
        }
        if was_fin {
            return Some(());
        }
        self.report_read(cx, qpn, index, has_succeeded.then(|| headers.length()))
    }

    fn report_read(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        index: u16,
        length: Option<u32>,
    ) -> Option<()> {
        let tags = self.tags(self.qps.get(&qpn)?.context.srqn_rmpn_xrqn())?;
        let op = length.map_or(TmOp::MSG_COMPLETION_CANCELED, |_| TmOp::EXPECTED);
        let mut completion = tags.completion(cx, qpn, op, index);
        completion.cqe.set_byte_cnt(length.unwrap_or(0));
        self.cqs.post(cx, &mut self.eqs, completion);
        Some(())
    }
}
