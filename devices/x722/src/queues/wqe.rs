//! Takes work requests from a QP's rings.

use firmware_model::hook::Step;
use firmware_model::ib::{self, Extra, Operation, ReceiveRequest, Remote, SendRequest, Status};
use firmware_model::keys::{Segment, Segments};
use firmware_model::memory::{DmaError, GuestMemory};

use super::qp::Qp;
use crate::defs::*;

const MOST_EXTRA_FRAGMENTS: u8 = 2;
const MOST_INLINE: u8 = 48;
/// The rest of the inline data follows the first slot.
const INLINE_IN_FIRST_SLOT: u8 = 16;

pub fn request_samples() -> Vec<Box<dyn Step>> {
    let sends = OpType::ALL.iter().filter(|&&op| op != OpType::REC);
    let is_remote = |op| {
        matches!(
            op,
            OpType::RDMA_WRITE | OpType::RDMA_READ | OpType::RDMA_READ_INV_STAG
        )
    };
    ib::request_samples(sends.filter_map(|&op| Some((op.name()?, is_remote(op)))))
}

/// A send's opcode and slot.
#[inline]
pub(super) fn split_tag(tag: u32) -> (OpType, u32) {
    (OpType((tag >> 16) as u8), tag & 0xffff)
}

impl Wqe {
    #[inline]
    fn slots(&self) -> u32 {
        let is_long = if self.inlinedataflag() {
            self.inlinedatalen() > INLINE_IN_FIRST_SLOT
        } else {
            self.addfragcnt() > 0
        };
        1 + u32::from(is_long)
    }

    fn is_padding(&self) -> bool {
        self.opcode() == OpType::NOP && !self.sigcompl()
    }

    #[inline]
    fn operation(&self) -> Operation {
        let remote = Remote {
            address: self.remto(),
            key: self.remstag(),
        };
        let is_too_long = self.inlinedataflag() && self.inlinedatalen() > MOST_INLINE;
        match self.opcode() {
            OpType::BIND_MW | OpType::FAST_REG_NSMR | OpType::INV_STAG | OpType::NOP => {
                Operation::Local
            }
            _ if is_too_long || self.addfragcnt() > MOST_EXTRA_FRAGMENTS => {
                Operation::Malformed(Status::LocalLength)
            }
            OpType::RDMA_WRITE => Operation::Write(remote, None),
            OpType::RDMA_READ | OpType::RDMA_READ_INV_STAG => Operation::Read(remote),
            OpType::SEND | OpType::SEND_SOL => Operation::Send(Extra::None),
            OpType::SEND_INV | OpType::SEND_SOL_INV => {
                Operation::Send(Extra::Invalidate(remote.key))
            }
            _ => Operation::Malformed(Status::LocalQpOperation),
        }
    }
}

impl Qp {
    /// On a privileged QP, STag 0 stands for bus addresses.
    #[inline]
    pub(super) fn segment(&self, fragment: Fragment) -> Segment {
        Segment {
            key: Some(fragment.stag()).filter(|&stag| stag != 0 || !self.context.priven()),
            address: fragment.to(),
            length: fragment.length(),
        }
    }

    /// Those of the request at `address`.
    #[inline]
    fn segments(
        &self,
        memory: &GuestMemory,
        address: u64,
        wqe: &Wqe,
    ) -> Result<Segments, DmaError> {
        let second_slot = address.wrapping_add(Wqe::SIZE as u64);
        if wqe.inlinedataflag() {
            let first = wqe.inlinedatalen().min(INLINE_IN_FIRST_SLOT);
            let parts = [(address, first), (second_slot, wqe.inlinedatalen() - first)];
            return Ok(parts
                .map(|(address, length)| Segment {
                    key: None,
                    address,
                    length: length.into(),
                })
                .into());
        }
        let mut segments = Segments::from([self.segment(wqe.fragment())]);
        for extra in 0..u64::from(wqe.addfragcnt().min(MOST_EXTRA_FRAGMENTS)) {
            let fragment =
                memory.read_array(second_slot.wrapping_add(extra * Fragment::SIZE as u64))?;
            segments.push(self.segment(Fragment(fragment)));
        }
        Ok(segments)
    }

    /// The next request that is not padding, and its slot.
    #[inline]
    pub(super) fn take_send(
        &mut self,
        memory: &GuestMemory,
    ) -> Result<Option<(u32, Wqe)>, DmaError> {
        for _ in 0..self.sq.entries {
            let slot = self.sq.next;
            let Some(wqe) = self.peek_send(memory)? else {
                break;
            };
            self.sq.advance(wqe.slots());
            if !wqe.is_padding() {
                return Ok(Some((slot, wqe)));
            }
        }
        Ok(None)
    }

    /// Kernel drivers ring only if the shadow area says that the card has stopped at their request.
    #[inline]
    pub(super) fn peek_send(&mut self, memory: &GuestMemory) -> Result<Option<Wqe>, DmaError> {
        let mut wqe = self.sq.peek(memory)?;
        if wqe.is_none() && self.shadow_tail != self.sq.next {
            self.shadow_tail = self.sq.next;
            memory.publish(self.shadow, self.sq.next.into())?;
            wqe = self.sq.peek(memory)?;
        }
        Ok(wqe.map(Wqe))
    }

    #[inline]
    pub(super) fn next_send(
        &mut self,
        memory: &GuestMemory,
    ) -> Result<Option<SendRequest>, DmaError> {
        let Some((slot, wqe)) = self.take_send(memory)? else {
            return Ok(None);
        };
        let (opcode, operation) = (wqe.opcode(), wqe.operation());
        Ok(Some(SendRequest {
            tag: u32::from(opcode.0) << 16 | slot,
            name: opcode.name().unwrap_or("UNKNOWN"),
            operation,
            segments: match operation {
                Operation::Local => Segments::new(),
                _ => self.segments(memory, self.sq.address(slot), &wqe)?,
            },
            signaled: wqe.sigcompl(),
            solicited: matches!(opcode, OpType::SEND_SOL | OpType::SEND_SOL_INV),
            fence: wqe.readfence() || wqe.localfence(),
            destination: None,
            xrc_queue: 0,
        }))
    }

    /// Its tag is its index in slots, as a completion gives it.
    #[inline]
    pub(super) fn next_receive(
        &mut self,
        memory: &GuestMemory,
    ) -> Result<Option<ReceiveRequest>, DmaError> {
        let Some(wqe) = self.rq.peek(memory)?.map(Wqe) else {
            return Ok(None);
        };
        let request = ReceiveRequest {
            tag: self.rq.next << self.context.rqwqesize(),
            segments: self.segments(memory, self.rq.address(self.rq.next), &wqe)?,
            ..ReceiveRequest::default()
        };
        self.rq.advance(1);
        Ok(Some(request))
    }
}
