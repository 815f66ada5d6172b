//! Trees of little-endian addresses, which list a buffer's pages.

use crate::command::{Reason, Refusal, require};
use crate::memory::GuestMemory;

/// The bits of an entry below the smallest page are flags.
const SMALLEST_PAGE_SHIFT: u8 = 12;
const ENTRY_SIZE: usize = 8;
/// 32 GiB in the smallest pages.
const MOST_PAGES: u64 = 1 << 23;

#[derive(Clone, Copy)]
pub struct PageTable {
    /// The top table, which is as long as it needs to be. With no levels, the buffer itself.
    pub root: u64,
    pub levels: u8,
    /// The size of each table below the top.
    pub table_shift: u8,
    pub page_shift: u8,
}

impl PageTable {
    /// The pages that hold `length` bytes from `start`, which lies in the first.
    pub fn pages(self, memory: &GuestMemory, start: u64, length: u64) -> Result<Vec<u64>, Refusal> {
        let page_size = 1u64.checked_shl(self.page_shift.into());
        let page_size = page_size.ok_or(Reason::BadParameter)?;
        let count = length.saturating_add(start % page_size).div_ceil(page_size);
        require(count <= MOST_PAGES)?;
        if self.levels == 0 {
            let page = |index: u64| self.root.wrapping_add(index.wrapping_mul(page_size));
            return Ok((0..count).map(page).collect());
        }
        let fan_out = (1 << self.table_shift) / ENTRY_SIZE;
        let (mut tables, mut table_entries) = (vec![self.root], MOST_PAGES as usize);
        for levels_below in (0..self.levels).rev() {
            let needed = (count as usize).div_ceil(fan_out.saturating_pow(levels_below.into()));
            let mut entries = vec![[0; ENTRY_SIZE]; needed];
            for (&table, part) in tables.iter().zip(entries.chunks_mut(table_entries)) {
                require(memory.read(table, part.as_flattened_mut()).is_ok())?;
            }
            let address =
                |entry| u64::from_le_bytes(entry) >> SMALLEST_PAGE_SHIFT << SMALLEST_PAGE_SHIFT;
            (tables, table_entries) = (entries.into_iter().map(address).collect(), fan_out);
        }
        Ok(tables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Mapping, Ram};

    /// Two levels, with two entries in each table below the top.
    const TABLE: PageTable = PageTable {
        root: 0,
        levels: 2,
        table_shift: 4,
        page_shift: 12,
    };

    fn memory_with(tables: &[(u64, [u64; 2])]) -> GuestMemory {
        let mut memory = GuestMemory::default();
        memory.set_bus_master(true);
        let mapping = Mapping {
            address: 0,
            size: 0x3000,
            backing: Some((Ram::anonymous(0x3000).unwrap(), 0)),
            writable: true,
        };
        memory.map(mapping).unwrap();
        for (address, entries) in tables {
            let bytes = entries.map(u64::to_le_bytes);
            memory.write(*address, bytes.as_flattened()).unwrap();
        }
        memory
    }

    #[test]
    fn an_unaligned_buffer_takes_one_more_page_and_flags_are_dropped() {
        let memory = memory_with(&[
            (0, [0x2001, 0x1001]),
            (0x2000, [0xa001, 0xb001]),
            (0x1000, [0xc003, 0xd003]),
        ]);
        let pages = |start| TABLE.pages(&memory, start, 0x2000).ok();
        assert_eq!(pages(0x5000), Some(vec![0xa000, 0xb000]));
        assert_eq!(pages(0x5001), Some(vec![0xa000, 0xb000, 0xc000]));
    }

    #[test]
    fn a_table_outside_memory_or_an_endless_buffer_is_refused() {
        let memory = memory_with(&[(0, [0x9000, 0])]);
        assert!(TABLE.pages(&memory, 0, 1).is_err());
        assert!(TABLE.pages(&memory, 0, u64::MAX).is_err());
    }
}
