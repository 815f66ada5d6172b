//! The host memory cache: guest memory that the driver lends in segments, for contexts and page lists.

use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::page_table::PageTable;
use rustc_hash::FxHashMap;

use crate::defs::*;
use crate::ring::{PAGE_SIZE, Place};

pub const SEGMENT_SIZE: u64 = 2 << 20;
/// The unit of an object's base.
pub const BASE_UNIT: u64 = 512;
const ENTRY_SIZE: usize = 8;
const LEAF_ENTRIES: u64 = 512;
pub const PAGE_LIST_ENTRIES: u64 = 1 << 22;

/// One address space of the card's.
#[derive(Default)]
pub struct Segments(FxHashMap<u16, u64>);

impl Segments {
    const VALID: u64 = 1;
    const DIRECT: u64 = 2;

    pub fn set(&mut self, entry: SegmentEntry) {
        self.0.insert(entry.index(), entry.data());
    }

    /// A segment is one block, or a table of pages.
    fn bus_address(&self, memory: &GuestMemory, address: u64) -> Result<u64, DmaError> {
        let base = |entry: u64| match entry & Self::VALID {
            0 => Err(DmaError::Unmapped(address)),
            _ => Ok(entry / PAGE_SIZE * PAGE_SIZE),
        };
        let index = u16::try_from(address / SEGMENT_SIZE).ok();
        let segment = index
            .and_then(|index| self.0.get(&index))
            .copied()
            .unwrap_or(0);
        let offset = address % SEGMENT_SIZE;
        if segment & Self::DIRECT != 0 {
            return Ok(base(segment)?.wrapping_add(offset));
        }
        let entry = memory.read_array(base(segment)? + offset / PAGE_SIZE * ENTRY_SIZE as u64)?;
        Ok(base(u64::from_le_bytes(entry))? + offset % PAGE_SIZE)
    }

    pub fn read(
        &self,
        memory: &GuestMemory,
        mut address: u64,
        mut data: &mut [u8],
    ) -> Result<(), DmaError> {
        while !data.is_empty() {
            let size = data.len().min((PAGE_SIZE - address % PAGE_SIZE) as usize);
            let part;
            (part, data) = data.split_at_mut(size);
            memory.read(self.bus_address(memory, address)?, part)?;
            address += size as u64;
        }
        Ok(())
    }
}

/// The RDMA engine's segments. Of all that they hold, the model uses only the page lists.
#[derive(Default)]
pub struct PageLists {
    pub segments: Segments,
    pub base: u64,
}

/// How a command or a request names a buffer's pages.
#[derive(Clone, Copy)]
pub struct PageList {
    pub size: PageListSize,
    /// For a contiguous buffer.
    pub address: u64,
    pub first_index: u32,
    pub page_shift: u8,
}

impl PageLists {
    fn entries(&self, memory: &GuestMemory, first: u64, count: u64) -> Result<Vec<u64>, Refusal> {
        require(first.saturating_add(count) <= PAGE_LIST_ENTRIES)?;
        let mut entries = vec![[0; ENTRY_SIZE]; count as usize];
        let address = self.base + first * ENTRY_SIZE as u64;
        require(
            self.segments
                .read(memory, address, entries.as_flattened_mut())
                .is_ok(),
        )?;
        Ok(entries.into_iter().map(u64::from_le_bytes).collect())
    }

    /// The pages that hold `length` bytes from `start`, which lies in the first.
    pub fn pages(
        &self,
        memory: &GuestMemory,
        list: PageList,
        start: u64,
        length: u64,
    ) -> Result<Vec<u64>, Refusal> {
        let PageList {
            page_shift,
            address,
            ..
        } = list;
        let count = (start % (1 << page_shift) + length).div_ceil(1 << page_shift);
        let first = list.first_index.into();
        match list.size {
            PageListSize::CONTIGUOUS => {
                let root = address >> page_shift << page_shift;
                PageTable {
                    root,
                    levels: 0,
                    table_shift: 0,
                    page_shift,
                }
                .pages(memory, start, length)
            }
            PageListSize::LEVEL_1 => self.entries(memory, first, count),
            PageListSize::LEVEL_2 if count <= PAGE_LIST_ENTRIES => {
                let mut pages = Vec::new();
                for leaf in self.entries(memory, first, count.div_ceil(LEAF_ENTRIES))? {
                    let left = count - pages.len() as u64;
                    pages.extend(self.entries(memory, leaf, left.min(LEAF_ENTRIES))?);
                }
                Ok(pages)
            }
            _ => Err(Reason::BadParameter.into()),
        }
    }

    /// Where a ring of `bytes` lies: at `address`, unless it has a list.
    pub fn place(
        &self,
        memory: &GuestMemory,
        address: u64,
        list: Option<u64>,
        bytes: u64,
    ) -> Result<Place, Refusal> {
        Ok(match list {
            Some(first) => Place::Pages(
                self.entries(memory, first, bytes.div_ceil(PAGE_SIZE))?
                    .into(),
            ),
            None => Place::Contiguous(address),
        })
    }
}
