//! Rings whose sizes need not be powers of two, and whose entries end in a valid bit.

use std::sync::Arc;

use firmware_model::memory::{DmaError, GuestMemory};

use crate::defs::*;

pub const PAGE_SIZE: u64 = 4096;
const VALID: u8 = 0x80;

#[derive(Clone)]
pub enum Place {
    Contiguous(u64),
    /// Enough for the whole ring.
    Pages(Arc<[u64]>),
}

/// No entry crosses a page.
#[derive(Clone)]
pub struct Ring {
    place: Place,
    pub entries: u32,
    stride: u32,
    pub next: u32,
    /// The valid bit is set on the first lap, and clear on the second.
    is_second_lap: bool,
}

impl Ring {
    pub fn new(place: Place, entries: u32, stride: usize) -> Result<Self, Refusal> {
        require(entries > 1)?;
        Ok(Self {
            place,
            entries,
            stride: stride as u32,
            next: 0,
            is_second_lap: false,
        })
    }

    #[inline]
    pub fn address(&self, index: u32) -> u64 {
        let offset = u64::from(index) * u64::from(self.stride);
        match &self.place {
            Place::Contiguous(base) => base.wrapping_add(offset),
            Place::Pages(pages) => {
                pages[(offset / PAGE_SIZE) as usize].wrapping_add(offset % PAGE_SIZE)
            }
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> {
        let in_a_page = PAGE_SIZE as usize / self.stride as usize;
        (0..self.entries)
            .step_by(in_a_page)
            .map(|index| self.address(index))
    }

    /// How far `index` is ahead of the next entry.
    #[inline]
    pub fn distance_to(&self, index: u32) -> u32 {
        (index % self.entries + self.entries - self.next) % self.entries
    }

    #[inline]
    pub fn advance(&mut self, count: u32) {
        self.next += count;
        if self.next >= self.entries {
            self.next -= self.entries;
            self.is_second_lap ^= true;
        }
    }

    /// The start of the next entry, if the driver has posted it. Its 32nd byte has the valid bit.
    #[inline]
    pub fn peek<const SIZE: usize>(
        &self,
        memory: &GuestMemory,
    ) -> Result<Option<[u8; SIZE]>, DmaError> {
        let address = self.address(self.next);
        let is_set = memory.read_record(address.wrapping_add(28))? as u8 & VALID != 0;
        (is_set != self.is_second_lap)
            .then(|| memory.read_array(address))
            .transpose()
    }

    /// Writes the next entry, with its valid bit.
    #[inline]
    pub fn push<const SIZE: usize>(
        &mut self,
        memory: &GuestMemory,
        mut entry: [u8; SIZE],
    ) -> Result<(), DmaError> {
        entry[SIZE - 1] = entry[SIZE - 1] & !VALID | if self.is_second_lap { 0 } else { VALID };
        memory.write(self.address(self.next), &entry)?;
        self.advance(1);
        Ok(())
    }
}
