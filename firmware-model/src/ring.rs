//! Rings in guest memory, laid over lists of pages.

use std::sync::Arc;

use crate::memory::{DmaError, GuestMemory};

/// A buffer that is contiguous to the driver and scattered on the bus.
#[derive(Clone)]
pub struct PageList {
    pub pages: Arc<[u64]>,
    pub page_shift: u8,
    /// Where in the pages the buffer starts.
    pub offset: u64,
}

/// A power of two of equal entries. Indexes run freely and wrap here.
#[derive(Clone)]
pub struct Ring {
    buffer: PageList,
    log_entries: u8,
    log_stride: u8,
}

impl Ring {
    /// `None` unless the pages hold the whole ring.
    pub fn new(buffer: PageList, log_entries: u8, log_stride: u8) -> Option<Self> {
        let sane = log_entries <= 24 && log_stride <= 16 && buffer.page_shift <= 40;
        let ring = Self {
            buffer,
            log_entries,
            log_stride,
        };
        let held = || (ring.buffer.pages.len() as u128) << ring.buffer.page_shift;
        (sane && u128::from(ring.buffer.offset) + u128::from(ring.size()) <= held()).then_some(ring)
    }

    #[inline]
    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    #[inline]
    pub fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The ring's size in bytes.
    #[inline]
    pub fn size(&self) -> u64 {
        1 << (self.log_entries + self.log_stride)
    }

    /// Whether `index` is on an odd pass round the ring, which is what ownership bits say.
    #[inline]
    pub fn is_odd_lap(&self, index: u32) -> bool {
        index >> self.log_entries & 1 == 1
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> {
        self.buffer.pages.iter().copied()
    }

    /// The bus address of the byte that is `skip` bytes into entry `index`.
    #[inline]
    pub fn address(&self, index: u32, skip: usize) -> u64 {
        let first = self.ranges(index, skip, 1).next();
        first.map_or(0, |(address, _)| address)
    }

    /// The bus ranges of `len` bytes from `skip` bytes into entry `index`. They may wrap.
    #[inline]
    pub fn ranges(
        &self,
        index: u32,
        skip: usize,
        len: usize,
    ) -> impl Iterator<Item = (u64, usize)> {
        let PageList {
            pages,
            page_shift,
            offset,
        } = &self.buffer;
        let mut position = (u64::from(index) << self.log_stride) + skip as u64;
        let end = position + len as u64;
        std::iter::from_fn(move || {
            (position < end).then(|| {
                let in_ring = position & (self.size() - 1);
                let in_buffer = offset + in_ring;
                let in_page = in_buffer & ((1 << page_shift) - 1);
                let len = (end - position)
                    .min(self.size() - in_ring)
                    .min((1 << page_shift) - in_page);
                position += len;
                (
                    pages[(in_buffer >> page_shift) as usize].wrapping_add(in_page),
                    len as usize,
                )
            })
        })
    }

    #[inline]
    pub fn read(
        &self,
        memory: &GuestMemory,
        index: u32,
        skip: usize,
        data: &mut [u8],
    ) -> Result<(), DmaError> {
        let mut done = 0;
        self.ranges(index, skip, data.len())
            .try_for_each(|(address, len)| {
                done += len;
                memory.read(address, &mut data[done - len..done])
            })
    }

    /// Writes the end of entry `index`. The guest sees the last word last.
    #[inline]
    pub fn write_tail(
        &self,
        memory: &GuestMemory,
        index: u32,
        data: &[u8],
    ) -> Result<(), DmaError> {
        let mut done = 0;
        self.ranges(index, self.stride() - data.len(), data.len())
            .try_for_each(|(address, len)| {
                done += len;
                memory.write(address, &data[done - len..done])
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_pages(offset: u64) -> PageList {
        PageList {
            pages: [0x7000, 0x3000].into(),
            page_shift: 12,
            offset,
        }
    }

    #[test]
    fn ranges_cross_pages_and_wrap() {
        let ring = Ring::new(two_pages(0xfc0), 1, 6).unwrap();
        let ranges: Vec<_> = ring.ranges(2, 48, 96).collect();
        assert_eq!(ranges, [(0x7ff0, 16), (0x3000, 64), (0x7fc0, 16)]);
    }

    #[test]
    fn a_ring_must_fit_its_pages() {
        assert!(Ring::new(two_pages(0), 7, 6).is_some());
        assert!(Ring::new(two_pages(64), 7, 6).is_none());
    }
}
