//! Queues in guest memory: their page tables, their indexes and their doorbell records.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::layout::zero_extended;
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::page_table::PageTable;
use firmware_model::ring::{PageList, Ring};

use crate::defs::*;

pub const PAGE_SHIFT: u8 = 12;

/// From the four fields by which any context names a table.
pub fn table(ba: u64, hop_num: u8, ba_pg_sz: u8, buf_pg_sz: u8) -> PageTable {
    PageTable {
        root: ba << 3,
        levels: hop_num,
        table_shift: PAGE_SHIFT + ba_pg_sz,
        page_shift: PAGE_SHIFT + buf_pg_sz,
    }
}

pub fn page_list(memory: &GuestMemory, table: PageTable, size: u64) -> Result<PageList, Refusal> {
    Ok(PageList {
        pages: table.pages(memory, 0, size)?.into(),
        page_shift: table.page_shift,
        offset: 0,
    })
}

/// A ring that has a buffer to itself.
pub fn ring(
    memory: &GuestMemory,
    table: PageTable,
    log_entries: u8,
    log_stride: u8,
) -> Result<Ring, Refusal> {
    let buffer = page_list(memory, table, 1 << (log_entries + log_stride))?;
    Ok(Ring::new(buffer, log_entries, log_stride).ok_or(Reason::BadParameter)?)
}

/// Writes an entry. The `owner` bit of its first word is set on even laps, and is written last.
#[inline]
pub fn publish(
    memory: &GuestMemory,
    ring: &Ring,
    index: u32,
    entry: &[u8],
    owner: u32,
) -> Result<(), DmaError> {
    let (address, (first, rest)) = (ring.address(index, 0), entry.split_at(4));
    let first =
        u32::from_le_bytes(zero_extended(first)) | if ring.is_odd_lap(index) { 0 } else { owner };
    memory.write(address.wrapping_add(4), rest)?;
    memory.write(address, &first.to_le_bytes())
}

/// The address of a doorbell record, from a field whose lowest bit says whether there is one.
#[inline]
pub fn record(field: u64) -> Option<u64> {
    (field & 1 == 1).then_some(field & !1)
}

#[inline]
pub fn read_record(memory: &GuestMemory, address: u64) -> Result<u32, DmaError> {
    memory.read_record(address).map(u32::swap_bytes)
}

/// How far the driver has filled a work queue, and how far the card has read it.
#[derive(Clone, Copy, Default)]
pub struct Indexes {
    pub producer: u16,
    pub consumer: u16,
}

impl Indexes {
    #[inline]
    pub fn posted(self) -> u16 {
        self.producer.wrapping_sub(self.consumer)
    }

    /// Takes a producer index from a source that may lag, and says whether it fits the queue.
    #[inline]
    pub fn catch_up(&mut self, producer: u16, log_entries: u8) -> bool {
        let posted = producer.wrapping_sub(self.consumer);
        let fits = posted <= 1 << log_entries;
        if fits && posted > self.posted() {
            self.producer = producer;
        }
        fits
    }

    #[inline]
    pub fn ring(&mut self, cx: &mut Context, id: Id, producer: u16, log_entries: u8) {
        if !self.catch_up(producer, log_entries) {
            cx.violation(
                Check::QueueOverflow,
                id,
                "its doorbell posts more than it holds",
            );
        }
    }

    #[inline]
    pub fn take(&mut self) -> Option<u16> {
        let index = (self.posted() > 0).then_some(self.consumer)?;
        self.consumer = index.wrapping_add(1);
        Some(index)
    }
}
