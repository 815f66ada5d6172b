//! Memory keys: regions and windows, their checks and their translation to bus addresses.

use std::ops::Range;

use smallvec::SmallVec;

use crate::memory::{DmaError, GuestMemory};
use crate::payload::{Payload, Reader};
use crate::table::Table;
use crate::trace::{Reading, Readings, readings, text};

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
    pub struct Access: u8 {
        const LOCAL_READ = 1 << 0;
        const LOCAL_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_WRITE = 1 << 3;
        const ATOMIC = 1 << 4;
    }
}

impl Access {
    /// From the bits for local read and write, remote read and write, and atomics.
    pub fn of_bits(bits: [bool; 5]) -> Self {
        Self::all()
            .iter()
            .zip(bits)
            .filter_map(|(access, is_set)| is_set.then_some(access))
            .collect()
    }
}

/// A range of memory, as a work request names it.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Segment {
    /// `None` if `address` is a bus address that the card itself found, as for inline data.
    pub key: Option<u32>,
    pub address: u64,
    pub length: u32,
}

pub type Segments = SmallVec<Segment, 2>;

#[inline]
pub fn total_length(segments: &[Segment]) -> u64 {
    segments
        .iter()
        .map(|segment| u64::from(segment.length))
        .sum()
}

/// Who uses a key, and for what.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// `None` for a queue of the driver's own, which stands outside protection domains.
    pub pd: Option<u32>,
    pub qp: u32,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum KeyError {
    #[error("key {0:#x} is not valid")]
    Invalid(u32),
    #[error("key {0:#x} belongs to another protection domain or QP")]
    Foreign(u32),
    #[error("key {0:#x} does not allow the access")]
    Denied(u32),
    #[error("the range is outside key {0:#x}")]
    OutOfBounds(u32),
    #[error("the key has no room for the translation entries")]
    NoRoom,
    #[error("the scatter list is too short")]
    TooShort,
    #[error(transparent)]
    Dma(#[from] DmaError),
}

#[derive(Clone, Debug)]
pub enum Translation {
    /// Addresses are bus addresses.
    Physical,
    /// The first page is the one that holds the key's start.
    Pages(Vec<u64>),
    /// Ranges of other keys, end to end, each with the offset at which it ends.
    Indirect(Vec<(Segment, u64)>),
}

impl Translation {
    fn entries(&self) -> usize {
        match self {
            Self::Physical => 0,
            Self::Pages(pages) => pages.len(),
            Self::Indirect(segments) => segments.len(),
        }
    }
}

/// What a key allows. Its translation is kept beside it.
#[derive(Clone, Copy, Default, Debug)]
pub struct Key {
    /// The key's low byte, which its owner picks.
    pub variant: u8,
    pub valid: bool,
    pub pd: u32,
    /// The only QP that may use it, as for a bound window of type 2.
    pub qp: Option<u32>,
    pub access: Access,
    pub start: u64,
    /// `None` for the whole address space.
    pub length: Option<u64>,
    pub page_shift: u8,
    /// The most translation entries that it may have.
    pub capacity: usize,
    /// Whether work requests may change it.
    pub reconfigurable: bool,
    pub remote_invalidation: bool,
}

/// A card's keys.
pub struct Keys {
    /// A key is its index, shifted left by this, plus its variant.
    variant_bits: u32,
    table: Table<(Key, Translation)>,
    entries: usize,
}

type RangeVisitor<'a> = dyn FnMut(u64, usize) -> Result<(), DmaError> + 'a;

impl Keys {
    /// How many keys deep a translation may go.
    pub const MOST_INDIRECTION: u8 = 4;
    /// Translation entries of all keys together: enough for 128 GiB in 4 KiB pages.
    const MOST_ENTRIES: usize = 1 << 25;
    /// Stands for a page that was never written; no guest maps it.
    const MISSING_PAGE: u64 = 1 << 63;

    /// For a card that picks each key's index, and leaves its low byte to the driver.
    pub fn new(indexes: Range<u32>) -> Self {
        Self {
            variant_bits: 8,
            table: Table::new(indexes),
            entries: 0,
        }
    }

    /// For a driver that picks whole keys. Each is its own index.
    pub fn named_by_driver(most: u32) -> Self {
        Self {
            variant_bits: 0,
            ..Self::new(0..most)
        }
    }

    /// `false` if the key exists, or there is no room for it.
    pub fn insert_at(&mut self, index: u32, key: Key, translation: Translation) -> bool {
        let entries = self.entries + translation.entries();
        let is_added =
            entries <= Self::MOST_ENTRIES && self.table.insert_at(index, (key, translation));
        if is_added {
            self.entries = entries;
        }
        is_added
    }

    /// Returns the new key's index, or `None` if the table is full.
    pub fn insert(&mut self, key: Key, translation: Translation) -> Option<u32> {
        let entries = translation.entries();
        self.table
            .insert((key, translation))
            .inspect(|_| self.entries += entries)
    }

    pub fn remove(&mut self, index: u32) -> Option<Key> {
        let (key, translation) = self.table.remove(index)?;
        self.entries -= translation.entries();
        Some(key)
    }

    pub fn get(&self, index: u32) -> Option<&(Key, Translation)> {
        self.table.get(index)
    }

    pub fn inspect(&self, index: u32) -> Option<Readings> {
        let (key, _) = self.get(index)?;
        let rights: Vec<_> = key.access.iter_names().map(|(name, _)| name).collect();
        Some(readings([
            ("valid", text(key.valid)),
            ("pd", Reading::Number(key.pd.into())),
            ("start", Reading::Number(key.start)),
            ("length", key.length.map_or(text("all"), Reading::Number)),
            ("access", text(rights.join(","))),
        ]))
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut Key> {
        self.table.get_mut(index).map(|(key, _)| key)
    }

    /// Makes room for translation entries up to `end`. Storage grows only as it is written,
    /// since drivers keep thousands of large empty keys.
    fn grow(&mut self, index: u32, end: usize) -> Result<&mut Translation, KeyError> {
        let (key, translation) = self.table.get_mut(index).ok_or(KeyError::NoRoom)?;
        let added = end.saturating_sub(translation.entries());
        if end > key.capacity || self.entries + added > Self::MOST_ENTRIES {
            return Err(KeyError::NoRoom);
        }
        match translation {
            Translation::Physical => return Err(KeyError::NoRoom),
            Translation::Pages(pages) => pages.resize(pages.len() + added, Self::MISSING_PAGE),
            Translation::Indirect(list) => list.resize(list.len() + added, Default::default()),
        }
        self.entries += added;
        Ok(translation)
    }

    /// Replaces the pages of key `index` from entry `first` on.
    pub fn write_pages(
        &mut self,
        index: u32,
        first: usize,
        new: impl ExactSizeIterator<Item = u64>,
    ) -> Result<(), KeyError> {
        let Translation::Pages(pages) = self.grow(index, first + new.len())? else {
            return Err(KeyError::NoRoom);
        };
        pages[first..]
            .iter_mut()
            .zip(new)
            .for_each(|(page, new)| *page = new);
        Ok(())
    }

    /// Replaces the segments of the indirect key `index` from entry `first` on.
    pub fn write_segments(
        &mut self,
        index: u32,
        first: usize,
        new: impl ExactSizeIterator<Item = Segment>,
    ) -> Result<(), KeyError> {
        let Translation::Indirect(list) = self.grow(index, first + new.len())? else {
            return Err(KeyError::NoRoom);
        };
        list[first..]
            .iter_mut()
            .zip(new)
            .for_each(|((segment, _), new)| *segment = new);
        let mut offset = 0;
        for (segment, end) in list {
            offset += u64::from(segment.length);
            *end = offset;
        }
        Ok(())
    }

    #[inline]
    fn owned(&self, key: u32, claim: Claim) -> Result<&(Key, Translation), KeyError> {
        let entry @ (found, _) = self
            .table
            .get(key >> self.variant_bits)
            .ok_or(KeyError::Invalid(key))?;
        if !found.valid || u32::from(found.variant) != key % (1 << self.variant_bits) {
            return Err(KeyError::Invalid(key));
        }
        if claim.pd.is_some_and(|pd| pd != found.pd) || found.qp.is_some_and(|qp| qp != claim.qp) {
            return Err(KeyError::Foreign(key));
        }
        Ok(entry)
    }

    /// Checks that `claim` may use a range of a key, without translating it.
    #[inline]
    pub fn check(
        &self,
        claim: Claim,
        key: u32,
        address: u64,
        len: u64,
    ) -> Result<&(Key, Translation), KeyError> {
        let entry @ (found, _) = self.owned(key, claim)?;
        if !found.access.contains(claim.access) {
            return Err(KeyError::Denied(key));
        }
        let end = address
            .checked_sub(found.start)
            .and_then(|offset| offset.checked_add(len));
        match end {
            Some(end) if found.length.is_none_or(|length| end <= length) => Ok(entry),
            _ => Err(KeyError::OutOfBounds(key)),
        }
    }

    /// Invalidates a key for a peer's Send with Invalidate.
    pub fn invalidate_remotely(&mut self, claim: Claim, key: u32) -> Result<(), KeyError> {
        if !self.owned(key, claim)?.0.remote_invalidation {
            return Err(KeyError::Denied(key));
        }
        let found = self
            .get_mut(key >> self.variant_bits)
            .ok_or(KeyError::Invalid(key))?;
        (found.valid, found.qp) = (false, None);
        Ok(())
    }

    /// Calls `visit` with the bus ranges of `len` bytes from `offset` into `segments`.
    #[inline]
    pub fn translate(
        &self,
        claim: Claim,
        segments: &[Segment],
        mut offset: u64,
        mut len: usize,
        visit: &mut RangeVisitor,
    ) -> Result<(), KeyError> {
        for segment in segments {
            let taken = u64::from(segment.length)
                .saturating_sub(offset)
                .min(len as u64) as usize;
            if taken > 0 {
                self.translate_part(claim, segment, offset, taken, 0, visit)?;
                len -= taken;
            }
            offset = offset.saturating_sub(segment.length.into());
        }
        if len == 0 {
            Ok(())
        } else {
            Err(KeyError::TooShort)
        }
    }

    fn translate_part(
        &self,
        claim: Claim,
        segment: &Segment,
        offset: u64,
        len: usize,
        depth: u8,
        visit: &mut RangeVisitor,
    ) -> Result<(), KeyError> {
        let address = segment.address.wrapping_add(offset);
        let Some(key) = segment.key else {
            return Ok(visit(address, len)?);
        };
        let (found, translation) = self.check(claim, key, address, len as u64)?;
        let (mut offset, mut len) = (address - found.start, len as u64);
        let outside = KeyError::OutOfBounds(key);
        match translation {
            Translation::Physical => visit(address, len as usize)?,
            Translation::Pages(pages) => {
                let page_size = 1u64.checked_shl(found.page_shift.into()).ok_or(outside)?;
                offset = offset
                    .checked_add(found.start & (page_size - 1))
                    .ok_or(outside)?;
                let mut index = (offset >> found.page_shift) as usize;
                let mut in_page = offset & (page_size - 1);
                while len > 0 {
                    // Neighbouring pages make one range, and so one larger copy.
                    let start = pages.get(index).ok_or(outside)?.wrapping_add(in_page);
                    let mut run = page_size - in_page;
                    index += 1;
                    while run < len && pages.get(index) == Some(&start.wrapping_add(run)) {
                        (run, index) = (run + page_size, index + 1);
                    }
                    visit(start, run.min(len) as usize)?;
                    (len, in_page) = (len.saturating_sub(run), 0);
                }
            }
            Translation::Indirect(_) if depth == Self::MOST_INDIRECTION => return Err(outside),
            Translation::Indirect(list) => {
                // A window grants remote access by itself; the region under it need not.
                let reads = (Access::LOCAL_READ | Access::REMOTE_READ).contains(claim.access);
                let access = if reads {
                    Access::LOCAL_READ
                } else {
                    Access::LOCAL_WRITE
                };
                while len > 0 {
                    let index = list.partition_point(|&(_, end)| end <= offset);
                    let (inner, end) = list.get(index).ok_or(outside)?;
                    let (left, taken) = (end - offset, (end - offset).min(len));
                    let skipped = u64::from(inner.length) - left;
                    let claim = Claim { access, ..claim };
                    self.translate_part(claim, inner, skipped, taken as usize, depth + 1, visit)?;
                    (offset, len) = (offset + taken, len - taken);
                }
            }
        }
        Ok(())
    }

    /// References to `len` bytes from `offset` into `segments`.
    #[inline]
    pub fn gather(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        segments: &[Segment],
        offset: u64,
        len: usize,
    ) -> Result<Payload, KeyError> {
        let mut payload = Payload::default();
        let mut refer = |address, len| memory.refer(address, len, &mut payload);
        self.translate(claim, segments, offset, len, &mut refer)
            .map(|()| payload)
    }

    /// Fills `data` from `address` of `key`.
    #[inline]
    pub fn read(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        key: u32,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), KeyError> {
        let segment = Segment {
            key: Some(key),
            address,
            length: data.len() as u32,
        };
        let mut done = 0;
        self.translate(claim, &[segment], 0, data.len(), &mut |address, len| {
            done += len;
            memory.read(address, &mut data[done - len..done])
        })
    }

    /// Copies all of `source` to `offset` into `segments`.
    #[inline]
    pub fn scatter(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        segments: &[Segment],
        offset: u64,
        mut source: Reader,
    ) -> Result<(), KeyError> {
        let len = source.remaining();
        if offset + len as u64 > total_length(segments) {
            return Err(KeyError::TooShort);
        }
        let mut copy = |address, len| memory.write_from(address, len, &mut source);
        self.translate(claim, segments, offset, len, &mut copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIM: Claim = Claim {
        pd: Some(1),
        qp: 9,
        access: Access::REMOTE_WRITE,
    };

    fn key(access: Access, start: u64, length: u64) -> Key {
        let length = Some(length);
        Key {
            valid: true,
            pd: 1,
            access,
            start,
            length,
            page_shift: 12,
            capacity: 4,
            ..Key::default()
        }
    }

    /// Key 0x200 is a local region of three pages; key 0x300 is a window on it for QP 9.
    fn region_and_window() -> Keys {
        let mut keys = Keys::new(2..9);
        let pages = Translation::Pages(vec![0x5000, 0x6000, 0x2000]);
        keys.insert(key(Access::LOCAL_WRITE, 0x10_0800, 0x2400), pages);
        let window = Key {
            qp: Some(9),
            remote_invalidation: true,
            ..key(CLAIM.access, 0, 0x2000)
        };
        keys.insert(window, Translation::Indirect(Vec::new()));
        let segment = Segment {
            key: Some(0x200),
            address: 0x10_0c00,
            length: 0x2000,
        };
        keys.write_segments(3, 0, [segment].into_iter()).unwrap();
        keys
    }

    fn ranges(
        keys: &Keys,
        claim: Claim,
        key: u32,
        length: u32,
    ) -> Result<Vec<(u64, usize)>, KeyError> {
        let mut ranges = Vec::new();
        let segments = [Segment {
            key: Some(key),
            address: 0,
            length,
        }];
        let mut visit = |address, len| {
            ranges.push((address, len));
            Ok(())
        };
        keys.translate(claim, &segments, 0, length as usize, &mut visit)
            .map(|()| ranges)
    }

    #[test]
    fn a_window_reaches_the_pages_of_its_region() {
        let ranges = ranges(&region_and_window(), CLAIM, 0x300, 0x2000);
        assert_eq!(ranges.unwrap(), [(0x5c00, 0x1400), (0x2000, 0xc00)]);
    }

    #[test]
    fn each_check_has_its_error() {
        let mut keys = region_and_window();
        let error = |claim, key, length| ranges(&keys, claim, key, length).unwrap_err();
        assert_eq!(error(CLAIM, 0x301, 1), KeyError::Invalid(0x301));
        assert_eq!(error(CLAIM, 0x300, 0x2001), KeyError::OutOfBounds(0x300));
        assert_eq!(error(CLAIM, 0x200, 1), KeyError::Denied(0x200));
        assert_eq!(
            error(Claim { qp: 8, ..CLAIM }, 0x300, 1),
            KeyError::Foreign(0x300)
        );
        assert_eq!(
            error(
                Claim {
                    pd: Some(2),
                    ..CLAIM
                },
                0x300,
                1
            ),
            KeyError::Foreign(0x300)
        );
        assert_eq!(
            keys.invalidate_remotely(CLAIM, 0x200),
            Err(KeyError::Denied(0x200))
        );
        keys.invalidate_remotely(CLAIM, 0x300).unwrap();
        assert_eq!(
            ranges(&keys, CLAIM, 0x300, 1),
            Err(KeyError::Invalid(0x300))
        );
    }

    #[test]
    fn a_key_that_names_itself_is_an_error() {
        let mut keys = region_and_window();
        keys.get_mut(3).unwrap().access = Access::all();
        let itself = Segment {
            key: Some(0x300),
            address: 0,
            length: 16,
        };
        keys.write_segments(3, 0, [itself].into_iter()).unwrap();
        assert_eq!(
            ranges(&keys, CLAIM, 0x300, 1),
            Err(KeyError::OutOfBounds(0x300))
        );
    }
}
