//! Page tables, and the rings that lie in their pages.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::page_table::PageTable;

use crate::defs::{Reason, Refusal, require};

pub const PAGE_SHIFT: u8 = 12;

/// Each table is one page.
pub fn page_table(root: u64, levels: u8, page_shift: u8) -> PageTable {
    PageTable {
        root,
        levels,
        table_shift: PAGE_SHIFT,
        page_shift,
    }
}

/// For a RoCE queue, whose page size is a code.
pub fn queue_table(root: u64, levels: u8, size_code: u8) -> Result<PageTable, Refusal> {
    let page_shift = [12, 13, 16, 21, 23, 30].get(usize::from(size_code));
    Ok(page_table(
        root,
        levels,
        *page_shift.ok_or(Reason::BadParameter)?,
    ))
}

/// A ring's entries of `STRIDE` bytes. Their number need not be a power of two.
pub struct Slots<const STRIDE: usize> {
    pub pages: Vec<u64>,
    page_shift: u8,
    pub entries: u32,
}

impl<const STRIDE: usize> Slots<STRIDE> {
    pub fn new(memory: &GuestMemory, table: PageTable, entries: u32) -> Result<Self, Refusal> {
        require((1..=1 << 17).contains(&entries))?;
        let pages = table.pages(memory, 0, u64::from(entries) * STRIDE as u64)?;
        Ok(Self {
            pages,
            page_shift: table.page_shift,
            entries,
        })
    }

    /// `count` is at most a whole ring.
    #[inline]
    pub fn after(&self, index: u32, count: u32) -> u32 {
        (index + count)
            .checked_sub(self.entries)
            .unwrap_or(index + count)
    }

    #[inline]
    pub fn distance(&self, from: u32, to: u32) -> u32 {
        self.after(to, self.entries - from)
    }

    #[inline]
    pub fn address(&self, index: u32) -> u64 {
        let offset = u64::from(index) * STRIDE as u64;
        self.pages[(offset >> self.page_shift) as usize]
            .wrapping_add(offset & ((1 << self.page_shift) - 1))
    }

    /// The word that says that an entry is valid is the one before its last, and is written last.
    #[inline]
    pub fn publish(
        &self,
        memory: &GuestMemory,
        index: u32,
        entry: &[u8; STRIDE],
    ) -> Result<(), DmaError> {
        let (address, (head, tail)) = (self.address(index), entry.split_at(STRIDE - 4));
        memory.write(address.wrapping_add(head.len() as u64), tail)?;
        memory.write(address, head)
    }
}

/// A ring that the driver fills, and says so by doorbell.
pub struct WorkQueue<const STRIDE: usize> {
    pub slots: Slots<STRIDE>,
    producer: u32,
    pub consumer: u32,
}

impl<const STRIDE: usize> From<Slots<STRIDE>> for WorkQueue<STRIDE> {
    fn from(slots: Slots<STRIDE>) -> Self {
        Self {
            slots,
            producer: 0,
            consumer: 0,
        }
    }
}

impl<const STRIDE: usize> WorkQueue<STRIDE> {
    #[inline]
    pub fn ring(&mut self, cx: &mut Context, id: Id, producer: u32) {
        if producer >= self.slots.entries {
            return cx.violation(
                Check::DoorbellAhead,
                id,
                "its doorbell has an index outside its ring",
            );
        }
        if self.slots.distance(self.consumer, producer) < self.posted() {
            cx.violation(
                Check::QueueOverflow,
                id,
                "its doorbell passes requests that are not yet taken",
            );
        }
        self.producer = producer;
    }

    #[inline]
    pub fn posted(&self) -> u32 {
        self.slots.distance(self.consumer, self.producer)
    }

    /// The entry that is `ahead` of the next, if it has been posted.
    #[inline]
    pub fn peek(&self, memory: &GuestMemory, ahead: u32) -> Result<Option<[u8; STRIDE]>, DmaError> {
        let read = || memory.read_array(self.slots.address(self.slots.after(self.consumer, ahead)));
        (ahead < self.posted()).then(read).transpose()
    }

    #[inline]
    pub fn consume(&mut self, count: u32) {
        self.consumer = self.slots.after(self.consumer, count);
    }

    /// The next entry, with its index.
    #[inline]
    pub fn take(&mut self, memory: &GuestMemory) -> Result<Option<(u32, [u8; STRIDE])>, DmaError> {
        let taken = self.peek(memory, 0)?.map(|entry| (self.consumer, entry));
        self.consume(taken.is_some().into());
        Ok(taken)
    }

    pub fn rewind(&mut self) {
        (self.producer, self.consumer) = (0, 0);
    }
}
