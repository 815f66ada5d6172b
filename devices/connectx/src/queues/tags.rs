//! Tag matching: a shared receive queue that also has a list of buffers, each for a tag.

use firmware_model::Context;
use firmware_model::ib::{self, ReceiveRequest, Received};
use firmware_model::keys::{Segments, total_length};
use firmware_model::payload::Payload;
use rustc_hash::FxHashMap;

use super::cq::Completion;
use super::wq::Wqe;
use crate::Hca;
use crate::defs::*;

/// The longest rendezvous request that the card serves by itself.
const LONGEST_REQUEST: usize = 64;

struct Entry {
    index: u16,
    tag: u64,
    mask: u64,
    buffer: Segments,
    /// Software may yet find an earlier, unexpected message for it.
    is_pending: bool,
}

/// An entry that a message has taken.
pub struct Match {
    pub index: u16,
    pub headers: TmHeaders,
    pub buffer: Segments,
}

pub struct Tags {
    pub context: Xrqc,
    entries: Vec<Entry>,
    /// By index, until their messages end.
    matches: FxHashMap<u16, Match>,
}

/// A [`ReceiveRequest::tag`] is an index, with the kind of its completion above it.
pub fn outcome_of(request: &ReceiveRequest) -> Option<TmOp> {
    Some(TmOp((request.tag >> 16) as u8)).filter(|op| op.0 != 0)
}

/// Whether its buffer is a tag's, and not in a WQE of the shared queue.
pub fn is_tagged(request: &ReceiveRequest) -> bool {
    outcome_of(request).is_some_and(|op| !matches!(op, TmOp::NO_TAG | TmOp::UNEXPECTED))
}

impl Tags {
    pub fn new(context: Xrqc) -> Self {
        Self {
            context,
            entries: Vec::new(),
            matches: FxHashMap::default(),
        }
    }

    /// Carries out a list operation. `None` if it makes no sense, and else whether it succeeded.
    fn change(&mut self, segment: TmSeg, buffer: Segments) -> Option<bool> {
        let (context, count) = (&mut self.context, self.entries.len());
        let size = 1 << context.log_matching_list_sz();
        if segment.has_sw_cnt() {
            context.set_sw_phase_cnt(segment.sw_cnt());
        }
        match segment.opcode() {
            TmListOp::NOP => {}
            TmListOp::REMOVE => self.entries.retain(|it| it.index != segment.index()),
            TmListOp::APPEND if count < size && usize::from(segment.index()) < size => {
                self.entries.push(Entry {
                    index: context.append_next_index(),
                    tag: segment.append_tag(),
                    mask: segment.append_mask(),
                    buffer,
                    is_pending: true,
                });
                context.set_append_next_index(segment.index());
            }
            _ => return None,
        }
        if context.sw_phase_cnt() == context.hw_phase_cnt() {
            let newest = self.entries.iter_mut().rev();
            (newest.take_while(|it| it.is_pending)).for_each(|it| it.is_pending = false);
        }
        Some(segment.opcode() != TmListOp::REMOVE || self.entries.len() < count)
    }

    /// Takes the oldest entry that the message fits, and says how it is placed.
    fn take(&mut self, headers: TmHeaders, len: usize) -> Option<ReceiveRequest> {
        let mut live = self.entries.iter().take_while(|it| !it.is_pending);
        let position = live.position(|it| headers.tag() & it.mask == it.tag)?;
        let Entry { index, buffer, .. } = self.entries.remove(position);
        let is_served = (TmHeaders::SIZE..=LONGEST_REQUEST).contains(&len)
            && u64::from(headers.length()) <= total_length(&buffer);
        let (op, skipped) = match headers.opcode() {
            TmhOp::EAGER => (TmOp::CONSUMED_MSG, TMH_SIZE),
            _ if is_served => (TmOp::CONSUMED, len),
            _ => (TmOp::CONSUMED_MSG_SW_RDNV, 0),
        };
        let request = ReceiveRequest {
            tag: u32::from(op.0) << 16 | u32::from(index),
            pd: self.context.wq().pd(),
            segments: buffer.clone(),
            skipped: skipped as u8,
            ..ReceiveRequest::default()
        };
        let found = Match {
            index,
            headers,
            buffer,
        };
        self.matches.insert(index, found);
        Some(request)
    }

    pub fn completion(&self, cx: &Context, qpn: u32, op: TmOp, index: u16) -> Completion {
        let opcode = match op {
            TmOp::APPEND | TmOp::REMOVE | TmOp::NOOP | TmOp::CONSUMED => CqeOpcode::NO_PACKET,
            _ => CqeOpcode::RESP_SEND,
        };
        let cqe = Cqe::new(cx, opcode, qpn, self.context.user_index(), index);
        Completion {
            cqn: self.context.cqn(),
            cqe: cqe.with_is_tm(true).with_app_op(op).with_app_info(index),
            qp: Some(qpn),
            ..Completion::default()
        }
    }
}

impl Hca {
    pub(super) fn tags(&mut self, srqn: u32) -> Option<&mut Tags> {
        self.srqs.get_mut(srqn)?.tags.as_deref_mut()
    }

    /// Carries out a `TAG_MATCHING` request on the list of the QP's shared queue.
    pub(super) fn change_tags(&mut self, cx: &mut Context, qpn: u32, wqe: &Wqe) -> Option<()> {
        let tags = self.tags(self.qps.get(&qpn)?.context.srqn_rmpn_xrqn())?;
        let segment = TmSeg(WqeReader::new(&wqe.bytes, CtrlSeg::SIZE).take()?);
        let buffer = scatter_list(&wqe.bytes[CtrlSeg::SIZE + TmSeg::SIZE..]);
        let has_succeeded = tags.change(segment, buffer)?;
        if segment.cqe_req() {
            let op = match segment.opcode() {
                TmListOp::APPEND => TmOp::APPEND,
                TmListOp::REMOVE => TmOp::REMOVE,
                _ => TmOp::NOOP,
            };
            let mut completion = tags.completion(cx, qpn, op, 0);
            completion.cqe = (completion.cqe.with_tm_success(has_succeeded))
                .with_hw_phase_cnt(tags.context.hw_phase_cnt());
            self.cqs.post(cx, &mut self.eqs, completion);
        }
        Some(())
    }

    /// The buffer of the message's tag, or else the next of the shared queue.
    pub(super) fn next_tagged_receive(
        &mut self,
        cx: &mut Context,
        srqn: u32,
        message: &Payload,
    ) -> Option<ReceiveRequest> {
        let (mut headers, len) = (TmHeaders::default(), message.len());
        (message.reader()).read(&mut headers.0[..len.min(TmHeaders::SIZE)]);
        let has_tag = len >= TMH_SIZE && matches!(headers.opcode(), TmhOp::EAGER | TmhOp::RNDV);
        if has_tag && let Some(request) = self.tags(srqn)?.take(headers, len) {
            return Some(ReceiveRequest {
                shared: Some(srqn),
                ..request
            });
        }
        let mut request = self.next_shared_receive(cx, srqn)?;
        let context = &mut self.tags(srqn)?.context;
        context.set_hw_phase_cnt(context.hw_phase_cnt().wrapping_add(has_tag.into()));
        request.tag |= u32::from(
            if has_tag {
                TmOp::UNEXPECTED
            } else {
                TmOp::NO_TAG
            }
            .0,
        ) << 16;
        Some(request)
    }

    /// Ends a message that took a tag's buffer.
    pub(super) fn complete_match(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &ReceiveRequest,
        result: Result<Received, ib::Status>,
    ) -> Option<()> {
        let tags = self.tags(request.shared?)?;
        let found = tags.matches.remove(&(request.tag as u16))?;
        let op = result.map_or(Some(TmOp::MSG_COMPLETION_CANCELED), |_| outcome_of(request))?;
        let mut completion = tags.completion(cx, qpn, op, found.index);
        if let Some(received) = result.ok().filter(|_| op != TmOp::CONSUMED) {
            super::adapter::describe(cx, &mut completion, &received, false);
        }
        completion.cqe.0[..TMH_SIZE].copy_from_slice(&found.headers.0[..TMH_SIZE]);
        self.cqs.post(cx, &mut self.eqs, completion);
        if op == TmOp::CONSUMED {
            self.start_rendezvous(cx, qpn, found);
        }
        Some(())
    }
}
