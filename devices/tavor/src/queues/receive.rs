//! Receive queues, a QP's own or shared: lists of linked WQEs.

use std::collections::VecDeque;

use firmware_model::Context;
use firmware_model::ib::ReceiveRequest;
use firmware_model::keys::KeyError;
use smallvec::SmallVec;

use super::Buffer;
use crate::command::limits::LOG_WQ_SIZE;
use crate::command::memory::Memory;
use crate::defs::*;

/// Some WQEs in a row: where the first is, and how many segments it has.
#[derive(Clone, Copy)]
struct Run {
    offset: u32,
    segments: u8,
    count: u32,
}

/// How the card learns what is posted.
enum Source {
    /// Tavor: each doorbell announces a run. `count` is their sum.
    Doorbells { runs: VecDeque<Run>, count: u32 },
    /// Arbel: a record counts the WQEs, and posting rings nothing.
    Record {
        index: u32,
        consumed: u16,
        next_offset: u32,
    },
}

pub struct ReceiveQueue {
    buffer: Buffer,
    pub uar: u32,
    /// The size of every WQE in segments, unless each link states that of the next.
    fixed_segments: Option<u8>,
    source: Source,
}

impl ReceiveQueue {
    pub fn with_doorbells(buffer: Buffer, uar: u32, fixed_segments: Option<u8>) -> Self {
        Self {
            buffer,
            uar,
            fixed_segments,
            source: Source::Doorbells {
                runs: VecDeque::new(),
                count: 0,
            },
        }
    }

    /// The stride is in segments.
    pub fn with_record(buffer: Buffer, uar: u32, log_stride: u8, index: u32) -> Self {
        let source = Source::Record {
            index,
            consumed: 0,
            next_offset: 0,
        };
        Self {
            buffer,
            uar,
            fixed_segments: Some(1 << log_stride),
            source,
        }
    }

    /// `false` if more is announced than a queue can hold.
    pub fn ring(&mut self, doorbell: ReceiveDoorbell) -> bool {
        let Source::Doorbells { runs, count } = &mut self.source else {
            return false;
        };
        let added = if doorbell.count() == 0 {
            256
        } else {
            doorbell.count().into()
        };
        if *count + added > 1 << LOG_WQ_SIZE {
            return false;
        }
        *count += added;
        runs.push_back(Run {
            offset: doorbell.nda() << LOG_WQE_ALIGNMENT,
            segments: doorbell.nds(),
            count: added,
        });
        true
    }

    #[inline]
    pub fn posted(&self, cx: &Context, memory: &Memory) -> Result<u32, KeyError> {
        Ok(match self.source {
            Source::Doorbells { count, .. } => count,
            Source::Record {
                index, consumed, ..
            } => (memory.read_record(cx, self.uar, index)? as u16)
                .wrapping_sub(consumed)
                .into(),
        })
    }

    #[inline]
    pub fn next(
        &mut self,
        cx: &Context,
        memory: &Memory,
        shared: Option<u32>,
    ) -> Result<Option<ReceiveRequest>, KeyError> {
        if self.posted(cx, memory)? == 0 {
            return Ok(None);
        }
        let (offset, stated) = match &self.source {
            Source::Doorbells { runs, .. } => (runs[0].offset, runs[0].segments),
            Source::Record { next_offset, .. } => (*next_offset, 0),
        };
        let size = usize::from(self.fixed_segments.unwrap_or(stated).max(1)) * WQE_DS;
        let mut wqe = SmallVec::<u8, 64>::new();
        wqe.resize(size, 0);
        self.buffer
            .read(cx, &memory.keys, offset.into(), &mut wqe)?;

        // The link is read now, since an SRQ's is rewritten once this WQE has completed.
        let link = NextSeg::read(&wqe);
        let linked = link.nda() << LOG_WQE_ALIGNMENT;
        match &mut self.source {
            Source::Record {
                consumed,
                next_offset,
                ..
            } => (*consumed, *next_offset) = (consumed.wrapping_add(1), linked),
            Source::Doorbells { runs, count } => {
                *count -= 1;
                runs[0] = Run {
                    offset: linked,
                    segments: link.nds(),
                    count: runs[0].count - 1,
                };
                if runs[0].count == 0 {
                    runs.pop_front();
                }
            }
        }
        let segments = scatter_list(&wqe[NextSeg::SIZE..]);
        Ok(Some(ReceiveRequest {
            tag: offset,
            shared,
            pd: self.buffer.pd,
            segments,
            ..ReceiveRequest::default()
        }))
    }
}
