//! Guest memory as a card sees it: a table from bus addresses to shared files.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use crate::copy::LargeCopy;
use crate::lab::Settings;
use crate::payload::{Payload, Reader};
use crate::posted::Posted;

/// The 4 KiB pages that a range touches.
pub(crate) fn pages(offset: usize, len: usize) -> Range<usize> {
    offset >> 12..(offset + len).div_ceil(1 << 12)
}

/// One file of guest RAM, mapped whole and once, however many ranges the guest's IOMMU makes of it.
pub struct Ram(MmapRegion);

impl Ram {
    pub fn map(file: File) -> io::Result<Arc<Self>> {
        let size = file.metadata()?.len() as usize;
        let region = MmapRegion::from_file(FileOffset::new(file, 0), size);
        Ok(Arc::new(Self(region.map_err(io::Error::other)?)))
    }

    pub fn anonymous(size: usize) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(
            MmapRegion::new(size).map_err(io::Error::other)?,
        )))
    }

    /// Whether the first `bytes` are all zero.
    pub fn is_blank(&self, bytes: usize) -> bool {
        let all = self.0.as_volatile_slice();
        (0..bytes.min(all.len()) / 8)
            .all(|word| all.read_obj::<u64>(word * 8).is_ok_and(|w| w == 0))
    }

    #[inline]
    pub(crate) fn slice(&self, offset: usize, len: usize) -> VolatileSlice<'_> {
        self.0
            .get_slice(offset, len)
            .expect("ranges are checked when they are mapped")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum DmaError {
    #[error("DMA while bus mastering is off")]
    BusMasterOff,
    #[error("DMA to {0:#x}, which is not mapped")]
    Unmapped(u64),
    #[error("DMA write to {0:#x}, which is read-only")]
    ReadOnly(u64),
    #[error("atomic DMA to {0:#x}, which is not aligned")]
    Misaligned(u64),
}

/// What lies behind a range of bus addresses.
#[derive(Clone)]
pub struct Mapping {
    pub address: u64,
    pub size: u64,
    /// The file and the offset in it; `None` for memory that QEMU does not share.
    pub backing: Option<(Arc<Ram>, u64)>,
    pub writable: bool,
}

impl Mapping {
    fn end(&self) -> u64 {
        self.address + self.size
    }

    /// An IOMMU hands out addresses below 4 GiB first, where RAM's own are its offsets in the file.
    fn is_translated(&self) -> Option<bool> {
        let (_, offset) = self.backing.as_ref().filter(|_| self.address < 1 << 32)?;
        Some(*offset != self.address)
    }

    fn part(&self, from: u64, to: u64) -> Self {
        let backing = self
            .backing
            .clone()
            .map(|(ram, offset)| (ram, offset + from - self.address));
        Self {
            address: from,
            size: to - from,
            backing,
            writable: self.writable,
        }
    }
}

/// Where a card finds memory of its own, which is on no bus.
pub const CARD_MEMORY: Range<u64> = 1 << 60..(1 << 60) + (8 << 20);

type Read = (u64, Vec<u8>);

#[derive(Default)]
pub struct GuestMemory {
    /// Made at its first use.
    card_memory: OnceCell<Option<Mapping>>,
    /// Sorted and disjoint. A deque, since an IOMMU hands out addresses from the top down.
    mappings: VecDeque<Mapping>,
    last_hit: Cell<usize>,
    bus_master: bool,
    is_translated: bool,
    unshared_access: Cell<Option<u64>>,
    /// Writes wait in `posted` until the lab lands them.
    is_timed: bool,
    posted: Posted,
    /// Addresses and bytes, for a tape.
    reads: Option<RefCell<Vec<Read>>>,
    /// Whether the next large copy into it may be left for later.
    pub(crate) may_defer: Cell<bool>,
    /// A copy from or into it that may not be done.
    copy: RefCell<Option<Arc<LargeCopy>>>,
}

impl GuestMemory {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            is_timed: settings.timing.is_some(),
            reads: settings.tape.then(RefCell::default),
            ..Self::default()
        }
    }

    pub(crate) fn posted(&self) -> &Posted {
        &self.posted
    }

    pub(crate) fn copy(&self) -> Option<Arc<LargeCopy>> {
        self.copy.borrow().clone().filter(|copy| !copy.is_done())
    }

    #[inline]
    pub(crate) fn is_copying(&self) -> bool {
        (self.copy.borrow().as_ref()).is_some_and(|copy| !copy.is_done())
    }

    /// Any further DMA will wait for `copy`.
    pub(crate) fn share_in(&self, copy: Arc<LargeCopy>) {
        let earlier = self.copy.replace(Some(copy.clone()));
        if let Some(earlier) = earlier.filter(|earlier| !Arc::ptr_eq(earlier, &copy)) {
            earlier.finish();
        }
    }

    #[inline]
    pub(crate) fn finish_copy(&self) {
        if self.copy.borrow().is_some() {
            self.copy.take().inspect(|copy| copy.finish());
        }
    }

    #[cold]
    fn record_read(&self, address: u64, source: VolatileSlice) {
        let mut data = vec![0; source.len()];
        source.copy_to(&mut data);
        (self.reads.as_ref()).inspect(|reads| reads.borrow_mut().push((address, data)));
    }

    pub(crate) fn take_reads(&self) -> Vec<Read> {
        self.reads.as_ref().map_or_default(RefCell::take)
    }

    pub fn map(&mut self, mapping: Mapping) -> io::Result<()> {
        let in_file = mapping.backing.as_ref().is_none_or(|(ram, offset)| {
            offset
                .checked_add(mapping.size)
                .is_some_and(|end| end <= ram.0.size() as u64)
        });
        if !in_file || mapping.address.checked_add(mapping.size).is_none() {
            return Err(io::Error::other(
                "the range passes the end of its file or of the bus",
            ));
        }
        self.is_translated = mapping.is_translated().unwrap_or(self.is_translated);
        self.unmap(mapping.address, mapping.size);
        let index = self.first_ending_after(mapping.address);
        self.mappings.insert(index, mapping);
        Ok(())
    }

    /// Removes whatever lies in the range; it need not match any mapping.
    pub fn unmap(&mut self, address: u64, size: u64) {
        let end = address.saturating_add(size);
        let first = self.first_ending_after(address);
        let count = self
            .mappings
            .range(first..)
            .take_while(|each| each.address < end)
            .count();
        let removed: Vec<_> = self.mappings.drain(first..first + count).collect();
        if let Some(last) = removed.last().filter(|last| last.end() > end) {
            self.mappings.insert(first, last.part(end, last.end()));
        }
        if let Some(head) = removed.first().filter(|head| head.address < address) {
            self.mappings
                .insert(first, head.part(head.address, address));
        }
    }

    /// Whether an IOMMU made the latest mapping.
    pub fn is_translated(&self) -> bool {
        self.is_translated
    }

    pub(crate) fn is_one_mapping(&self, address: u64, size: u64) -> bool {
        let found = self.mappings.get(self.first_ending_after(address));
        found.is_some_and(|mapping| (mapping.address, mapping.size) == (address, size))
    }

    pub fn set_bus_master(&mut self, on: bool) {
        self.bus_master = on;
    }

    pub fn is_bus_master(&self) -> bool {
        self.bus_master
    }

    /// An address of guest RAM that the card needed since the last call, and QEMU does not share.
    pub fn take_unshared_access(&mut self) -> Option<u64> {
        self.unshared_access.take()
    }

    fn first_ending_after(&self, address: u64) -> usize {
        self.mappings
            .partition_point(|mapping| mapping.end() <= address)
    }

    #[inline]
    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let at = |index| {
            let mapping: &Mapping = self.mappings.get(index)?;
            (address.wrapping_sub(mapping.address) < mapping.size).then_some(mapping)
        };
        at(self.last_hit.get()).or_else(|| {
            self.last_hit.set(self.first_ending_after(address));
            at(self.last_hit.get()).or_else(|| self.card_memory_at(address))
        })
    }

    #[cold]
    fn card_memory_at(&self, address: u64) -> Option<&Mapping> {
        let make = || {
            let size = CARD_MEMORY.end - CARD_MEMORY.start;
            Some(Mapping {
                address: CARD_MEMORY.start,
                size,
                backing: Some((Ram::anonymous(size as usize).ok()?, 0)),
                writable: true,
            })
        };
        CARD_MEMORY
            .contains(&address)
            .then(|| self.card_memory.get_or_init(make))?
            .as_ref()
    }

    /// Calls `visit` with the file, offset and length of each piece of a range.
    #[inline]
    fn pieces<'a>(
        &'a self,
        mut address: u64,
        mut len: usize,
        write: bool,
        mut visit: impl FnMut(&'a Arc<Ram>, usize, usize),
    ) -> Result<(), DmaError> {
        if !self.bus_master {
            return Err(DmaError::BusMasterOff);
        }
        self.finish_copy();
        while len > 0 {
            let mapping = self
                .mapping_at(address)
                .ok_or(DmaError::Unmapped(address))?;
            let Some((ram, offset)) = &mapping.backing else {
                // ROM is never shared, and is no sign of a wrong command line.
                if mapping.writable {
                    self.unshared_access.set(Some(address));
                }
                return Err(DmaError::Unmapped(address));
            };
            if write && !mapping.writable {
                return Err(DmaError::ReadOnly(address));
            }
            let taken = (mapping.end() - address).min(len as u64) as usize;
            let offset = (offset + (address - mapping.address)) as usize;
            if self.is_timed && !write {
                self.posted.land_before_reading(offset, taken);
            }
            visit(ram, offset, taken);
            if self.reads.is_some() && !write {
                self.record_read(address, ram.slice(offset, taken));
            }
            address += taken as u64;
            len -= taken;
        }
        Ok(())
    }

    #[inline]
    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        let mut done = 0;
        self.pieces(address, data.len(), false, |ram, offset, len| {
            done += ram.slice(offset, len).copy_to(&mut data[done..]);
        })
    }

    #[inline]
    pub fn read_array<const N: usize>(&self, address: u64) -> Result<[u8; N], DmaError> {
        let mut data = [0; N];
        self.read(address, &mut data).map(|()| data)
    }

    /// Reads buffers, each an address and a length, one after the other.
    pub fn gather(
        &self,
        buffers: impl Iterator<Item = (u64, u16)> + Clone,
    ) -> Result<Vec<u8>, DmaError> {
        let mut data = vec![0; buffers.clone().map(|it| usize::from(it.1)).sum()];
        let mut done = 0;
        for (address, len) in buffers {
            self.read(address, &mut data[done..][..len.into()])?;
            done += usize::from(len);
        }
        Ok(data)
    }

    /// Reads a big-endian doorbell record, before whatever it guards.
    #[inline]
    pub fn read_record(&self, address: u64) -> Result<u32, DmaError> {
        let word = self.whole(address, 4, false)?.load(0, Ordering::Acquire);
        word.map(u32::from_be)
            .map_err(|_| DmaError::Misaligned(address))
    }

    /// Writes `data`. The guest sees its last word last, so an ownership bit can go there.
    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.write_from(address, data.len(), &mut Reader::of_bytes(data))
    }

    /// Copies the next `len` bytes of `source` to `address`.
    #[inline]
    pub fn write_from(
        &self,
        address: u64,
        len: usize,
        source: &mut Reader,
    ) -> Result<(), DmaError> {
        self.pieces(address, len, true, |ram, offset, len| {
            if self.is_timed {
                self.posted.push(ram, offset, len, source);
            } else {
                source.store(ram.slice(offset, len));
            }
        })
    }

    /// Appends a reference to a range to `payload`. Nothing is copied.
    #[inline]
    pub fn refer(&self, address: u64, len: usize, payload: &mut Payload) -> Result<(), DmaError> {
        self.pieces(address, len, false, |ram, offset, len| {
            payload.push_guest(ram, offset, len)
        })
    }

    /// The same for a range that will be written.
    pub(crate) fn refer_to_target(
        &self,
        address: u64,
        len: usize,
        target: &mut Payload,
    ) -> Result<(), DmaError> {
        self.pieces(address, len, true, |ram, offset, len| {
            target.push_guest(ram, offset, len)
        })
    }

    /// Writes a little-endian index that the guest sees before the card reads anything more, in a
    /// timed lab too. A driver that rings only for an idle card depends on that.
    #[inline]
    pub fn publish(&self, address: u64, index: u64) -> Result<(), DmaError> {
        let stored = (self.whole(address, 8, true)?).store(index.to_le(), 0, Ordering::Release);
        fence(Ordering::SeqCst);
        stored.map_err(|_| DmaError::Misaligned(address))
    }

    /// A word that the guest's own atomic instructions can share.
    pub fn update_atomically(
        &self,
        address: u64,
        update: impl FnOnce(&AtomicU64) -> u64,
    ) -> Result<u64, DmaError> {
        let word = self.whole(address, 8, true)?;
        // It takes effect at once, and must not overtake the data that it may announce.
        self.posted.land_before(u64::MAX);
        word.get_atomic_ref(0)
            .map(update)
            .map_err(|_| DmaError::Misaligned(address))
    }

    /// A range that lies in one mapping, as any aligned word does.
    #[inline]
    fn whole(&self, address: u64, len: usize, write: bool) -> Result<VolatileSlice<'_>, DmaError> {
        let mut last = None;
        self.pieces(address, len, write, |ram, offset, len| {
            last = Some(ram.slice(offset, len))
        })?;
        last.filter(|slice| slice.len() == len)
            .ok_or(DmaError::Misaligned(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(ranges: &[(u64, u64, u64)]) -> GuestMemory {
        let ram = Ram::anonymous(0x4000).unwrap();
        let mut memory = GuestMemory::default();
        memory.set_bus_master(true);
        for &(address, size, offset) in ranges {
            let backing = Some((ram.clone(), offset));
            memory
                .map(Mapping {
                    address,
                    size,
                    backing,
                    writable: true,
                })
                .unwrap();
        }
        memory
    }

    #[test]
    fn an_access_crosses_mappings_that_are_apart_in_the_file() {
        let memory = memory(&[
            (0x9000, 0x1000, 0),
            (0x8000, 0x1000, 0x3000),
            (0, 0x4000, 0),
        ]);
        memory.write(0x8ffd, b"straddle").unwrap();
        assert_eq!(&memory.read_array(0x3ffd).unwrap(), b"str");
        assert_eq!(&memory.read_array(0).unwrap(), b"addle");
    }

    #[test]
    fn unmapping_the_middle_keeps_both_ends() {
        let mut memory = memory(&[(0, 0x3000, 0)]);
        memory.write(0x2000, b"tail").unwrap();
        memory.unmap(0x1000, 0x1000);
        assert_eq!(
            memory.read_array::<2>(0xfff),
            Err(DmaError::Unmapped(0x1000))
        );
        assert_eq!(&memory.read_array(0x2000).unwrap(), b"tail");
    }

    #[test]
    fn nothing_moves_without_bus_mastering_or_sharing() {
        let mut memory = memory(&[(0, 0x1000, 0)]);
        memory
            .map(Mapping {
                address: 0x1000,
                size: 8,
                backing: None,
                writable: true,
            })
            .unwrap();
        assert_eq!(memory.write(0x1000, &[1]), Err(DmaError::Unmapped(0x1000)));
        assert_eq!(memory.take_unshared_access(), Some(0x1000));
        memory.set_bus_master(false);
        assert_eq!(memory.write(0, &[1]), Err(DmaError::BusMasterOff));
    }
}
