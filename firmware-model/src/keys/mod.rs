//! Memory keys: regions and windows, their checks and their translation to bus addresses.

pub mod signature;
mod translation;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::copy::LargeCopy;
use crate::memory::{DmaError, GuestMemory};
use crate::payload::{Payload, Reader};
use crate::table::Table;
use crate::trace::{Reading, Readings, readings, text};
use signature::{BadBlock, Signed};
pub use translation::{ABSENT_PAGE, READ_ONLY_PAGE, Stripe, Translation};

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

    #[inline]
    fn only_reads(self) -> bool {
        (Self::LOCAL_READ | Self::REMOTE_READ).contains(self)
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
    #[error("a page of the key is not present")]
    NotPresent,
    #[error("the key has no room for the translation entries")]
    NoRoom,
    #[error("the scatter list is too short")]
    TooShort,
    #[error(transparent)]
    Dma(#[from] DmaError),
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
    /// By index.
    signatures: FxHashMap<u32, Signed>,
    bad_blocks: RefCell<Vec<BadBlock>>,
}

impl Keys {
    /// How many keys deep a translation may go.
    pub const MOST_INDIRECTION: u8 = 4;
    /// Translation entries of all keys together: enough for 128 GiB in 4 KiB pages.
    const MOST_ENTRIES: usize = 1 << 25;

    /// For a card that picks each key's index, and leaves its low byte to the driver.
    pub fn new(indexes: Range<u32>) -> Self {
        Self {
            variant_bits: 8,
            table: Table::new(indexes),
            entries: 0,
            signatures: FxHashMap::default(),
            bad_blocks: RefCell::default(),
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
        self.signatures.remove(&index);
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
        if self.has_signature(segments) {
            return self.gather_signed(memory, claim, segments, offset, len);
        }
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
        if self.has_signature(segments) {
            return self.scatter_signed(memory, claim, segments, offset, source);
        }
        if len >= LargeCopy::SHORTEST
            && memory.may_defer.take()
            && let Some(source) = source.unread()
        {
            let mut target = Payload::default();
            let mut refer = |address, len| memory.refer_to_target(address, len, &mut target);
            self.translate(claim, segments, offset, len, &mut refer)?;
            memory.share_in(Arc::new(LargeCopy::new(source, target)));
            return Ok(());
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
    fn a_page_that_is_absent_or_read_only_is_not_present() {
        let mut keys = region_and_window();
        for flag in [ABSENT_PAGE, READ_ONLY_PAGE] {
            keys.write_pages(2, 1, [0x6000 | flag].into_iter()).unwrap();
            assert_eq!(
                ranges(&keys, CLAIM, 0x300, 0x400).unwrap(),
                [(0x5c00, 0x400)]
            );
            assert_eq!(
                ranges(&keys, CLAIM, 0x300, 0x401),
                Err(KeyError::NotPresent)
            );
        }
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
