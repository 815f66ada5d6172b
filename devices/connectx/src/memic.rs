//! Device memory: the guest reaches it through the end of BAR 0, and QPs through keys.

use std::collections::BTreeMap;
use std::ops::Range;

use firmware_model::Context;
use firmware_model::keys::{Segment, Translation};
use firmware_model::memory::CARD_MEMORY;

use crate::defs::*;
use crate::registers::BAR_SIZE;

pub const WINDOW_SIZE: u64 = 1 << 20;
/// Where the driver places allocations, each on pages of its own.
pub const WINDOW: Range<u64> = BAR_SIZE - WINDOW_SIZE..BAR_SIZE;
/// The most that can be allocated in all.
pub const SIZE: u32 = 128 << 10;

/// The card's own address for an offset in the window.
pub fn address(offset: u64) -> u64 {
    offset - WINDOW.start + CARD_MEMORY.start
}

/// The size of each allocation, by its offset in the BAR.
#[derive(Default)]
pub struct Memic(BTreeMap<u64, u32>);

impl Memic {
    pub fn allocate(&mut self, cx: &Context, input: AllocMemicIn) -> Outcome {
        let (start, size) = (input.range_start_addr(), input.memic_size());
        let end = start.saturating_add(size.into());
        require(size > 0 && WINDOW.start <= start && end <= WINDOW.end)?;
        if size > SIZE - self.0.values().sum::<u32>() {
            return Err(Status::LIM_ERR.into());
        }
        require(self.last_before(end).is_none_or(|other| other.end <= start))?;
        // No program may find what an earlier one has left.
        (cx.memory.write(address(start), &vec![0; size as usize])).map_err(|_| Status::INT_ERR)?;
        self.0.insert(start, size);
        Ok(AllocMemicOut::default().with_memic_start_addr(start).into())
    }

    pub fn free(&mut self, input: DeallocMemicIn) -> Outcome {
        exists(self.0.remove(&input.memic_start_addr())).and_then(|_| done())
    }

    fn last_before(&self, end: u64) -> Option<Range<u64>> {
        let (&start, &size) = self.0.range(..end).next_back()?;
        Some(start..start + u64::from(size))
    }

    /// For a key on a part of one allocation.
    pub fn translation(&self, start: u64, length: u64) -> Result<Translation, Refusal> {
        let allocation = self.last_before(start.saturating_add(1));
        require(allocation.is_some_and(|it| start.saturating_add(length) <= it.end))?;
        let whole = Segment {
            key: None,
            address: address(start),
            length: length as u32,
        };
        Ok(Translation::Indirect(vec![(whole, length)]))
    }
}
