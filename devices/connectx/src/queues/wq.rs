//! Cyclic send and receive rings, and the WQEs in them.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::keys::{Segment, Segments};
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::ring::{PageList, Ring};
use smallvec::SmallVec;

use crate::command::capabilities::{LOG_WQ_SIZE, LONGEST_RECEIVE_WQE, LONGEST_SEND_WQE};
use crate::defs::*;

const WQE_BB: usize = 1 << LOG_WQE_BB;
/// A doorbell record has two words: the receive count, then the send count.
const SEND_RECORD: u64 = 4;

/// A copy of a send WQE, and the index of its first block.
#[derive(Clone)]
pub struct Wqe {
    pub index: u16,
    /// Empty if its size makes no sense.
    pub bytes: SmallVec<u8, { 2 * WQE_BB }>,
    pub ctrl: CtrlSeg,
}

pub struct SendQueue {
    ring: Ring,
    record: u64,
    /// In blocks.
    pub consumer: u16,
}

impl SendQueue {
    pub fn new(buffer: PageList, log_blocks: u8, record: u64) -> Result<Self, Refusal> {
        require(log_blocks <= LOG_WQ_SIZE)?;
        let ring = Ring::new(buffer, log_blocks, LOG_WQE_BB).ok_or(Status::BAD_INP_LEN_ERR)?;
        Ok(Self {
            ring,
            record,
            consumer: 0,
        })
    }

    /// The record alone says what is posted; a doorbell only says to look.
    #[inline]
    pub fn next(&mut self, cx: &mut Context, owner: Id) -> Result<Option<Wqe>, DmaError> {
        let memory = cx.memory;
        let producer = memory.read_record(self.record.wrapping_add(SEND_RECORD))? as u16;
        let posted = producer.wrapping_sub(self.consumer);
        if posted == 0 {
            return Ok(None);
        }
        let mut wqe = self.read(memory, self.consumer)?;
        if u32::from(posted) > self.ring.entries() {
            cx.violation(
                Check::QueueOverflow,
                owner,
                format_args!(
                    "{posted} blocks are posted to a ring of {}",
                    self.ring.entries()
                ),
            );
        } else if wqe.ctrl.wqe_index() != self.consumer {
            cx.violation(
                Check::DoorbellAhead,
                owner,
                format_args!("WQE {:#x} is posted, but not written", self.consumer),
            );
        }
        let blocks = wqe.bytes.len().div_ceil(WQE_BB) as u16;
        if blocks > posted {
            wqe.bytes.clear();
        }
        self.consumer = self.consumer.wrapping_add(blocks.clamp(1, posted));
        Ok(Some(wqe))
    }

    #[inline]
    pub fn read(&self, memory: &GuestMemory, index: u16) -> Result<Wqe, DmaError> {
        let mut bytes = SmallVec::inline([0; WQE_BB]);
        self.ring.read(memory, index.into(), 0, &mut bytes)?;
        let ctrl = CtrlSeg::read(&bytes);
        let size = usize::from(ctrl.ds()) * WQE_DS;
        bytes.resize(if size <= LONGEST_SEND_WQE { size } else { 0 }, 0);
        if bytes.len() > WQE_BB {
            self.ring
                .read(memory, index.into(), WQE_BB, &mut bytes[WQE_BB..])?;
        }
        Ok(Wqe { index, bytes, ctrl })
    }

    /// Refers to bytes of a WQE where they lie in the ring, which keeps them until it completes.
    #[inline]
    pub fn inline_segments(
        &self,
        wqe: &Wqe,
        at: usize,
        len: usize,
    ) -> Option<impl Iterator<Item = Segment>> {
        let ranges = self.ring.ranges(wqe.index.into(), at, len);
        let segments = ranges.map(|(address, len)| Segment {
            key: None,
            address,
            length: len as u32,
        });
        (at + len <= wqe.bytes.len()).then_some(segments)
    }
}

/// A ring of scatter lists. The entries of a shared queue are linked; the others follow in order.
pub struct ReceiveQueue {
    ring: Ring,
    record: u64,
    format: ReceiveFormat,
    /// How many WQEs have been taken, and which is next.
    pub consumer: u16,
    head: u16,
}

/// What comes before the scatter list in each WQE.
#[derive(Clone, Copy, PartialEq)]
pub enum ReceiveFormat {
    Plain,
    Signature,
    Link,
}

impl ReceiveFormat {
    pub fn cyclic(has_signature: bool) -> Self {
        if has_signature {
            Self::Signature
        } else {
            Self::Plain
        }
    }
}

impl ReceiveQueue {
    pub fn new(
        buffer: PageList,
        log_size: u8,
        log_stride: u8,
        record: u64,
        format: ReceiveFormat,
    ) -> Result<Self, Refusal> {
        require(
            log_size <= LOG_WQ_SIZE && (WQE_DS..=LONGEST_RECEIVE_WQE).contains(&(1 << log_stride)),
        )?;
        let ring = Ring::new(buffer, log_size, log_stride).ok_or(Status::BAD_INP_LEN_ERR)?;
        Ok(Self {
            ring,
            record,
            format,
            consumer: 0,
            head: 0,
        })
    }

    pub fn of_wq(wq: &Wq, pages: &[u8], format: ReceiveFormat) -> Result<Self, Refusal> {
        let buffer = super::page_list(pages, wq.log_wq_pg_sz(), wq.page_offset());
        Self::new(
            buffer,
            wq.log_wq_sz(),
            wq.log_wq_stride(),
            wq.dbr_addr(),
            format,
        )
    }

    pub fn size(&self) -> u64 {
        self.ring.size()
    }

    pub fn rewind(&mut self) {
        (self.consumer, self.head) = (0, 0);
    }

    #[inline]
    pub fn posted(&self, memory: &GuestMemory) -> Result<u16, DmaError> {
        Ok((memory.read_record(self.record)? as u16).wrapping_sub(self.consumer))
    }

    /// The next WQE's index and scatter list.
    #[inline]
    pub fn next(&mut self, memory: &GuestMemory) -> Result<Option<(u16, Segments)>, DmaError> {
        if self.posted(memory)? == 0 {
            return Ok(None);
        }
        let mut bytes = SmallVec::<u8, WQE_BB>::new();
        bytes.resize(self.ring.stride(), 0);
        self.ring.read(memory, self.head.into(), 0, &mut bytes)?;
        let index = self.head;
        self.consumer = self.consumer.wrapping_add(1);
        // The link is read now, since the driver rewrites it once this WQE has completed.
        let is_linked = self.format == ReceiveFormat::Link;
        self.head = if is_linked {
            SrqNextSeg::read(&bytes).next_wqe_index()
        } else {
            self.consumer
        };
        let list = &bytes[if self.format == ReceiveFormat::Plain {
            0
        } else {
            WQE_DS
        }..];
        Ok(Some((index, scatter_list(list))))
    }
}
