//! Keys that check, add or strip a protection field after each block: T10-DIF and CRC-32.
//!
//! Such a key's addresses and lengths count the bytes of the wire. A field is kept here as a
//! big-endian number of 64 bits, of which a CRC-32 takes the upper half.

use std::cell::Cell;

use bytes::Bytes;
use crc::{CRC_16_T10_DIF, Crc, Table};
use etherparse::checksum::Sum16BitWords;
use smallvec::SmallVec;

use super::{Claim, KeyError, Keys, Segment};
use crate::layout::zero_extended;
use crate::memory::GuestMemory;
use crate::payload::{Payload, Reader};

pub const GUARD: u64 = 0xffff << 48;
pub const APPLICATION_TAG: u64 = 0xffff << 32;
pub const REFERENCE_TAG: u64 = 0xffff_ffff;

static T10: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_T10_DIF);

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Guard {
    T10Crc,
    IpChecksum,
    Crc32,
}

/// The fields on one side of a key.
#[derive(Clone, Copy, Debug)]
pub struct Protection {
    pub guard: Guard,
    /// The first block's field, with the guard's seed in the guard's place.
    pub first: u64,
    /// Whether the reference tag rises with each block.
    pub counts_blocks: bool,
    /// A field that has all of these bits set is not checked.
    pub escape: Option<u64>,
}

impl Protection {
    fn size(this: Option<Self>) -> usize {
        this.map_or(0, |it| if it.guard == Guard::Crc32 { 4 } else { 8 })
    }

    fn field(&self, block: u64, data: &[u8]) -> u64 {
        let seed = (self.first >> 48) as u16;
        let guard = match self.guard {
            Guard::T10Crc => {
                let mut digest = T10.digest_with_initial(seed);
                digest.update(data);
                digest.finalize()
            }
            Guard::IpChecksum => {
                let sum = Sum16BitWords::new().add_2bytes(seed.to_be_bytes());
                sum.add_slice(data).ones_complement().to_be()
            }
            Guard::Crc32 => {
                let mut hasher = crc32fast::Hasher::new_with_initial(!(self.first >> 32) as u32);
                hasher.update(data);
                return u64::from(hasher.finalize()) << 32;
            }
        };
        let reference = self
            .first
            .wrapping_add(block * u64::from(self.counts_blocks));
        u64::from(guard) << 48 | self.first & APPLICATION_TAG | reference & REFERENCE_TAG
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Domain {
    Wire,
    Memory,
}

#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// The bytes of data in a block; not zero.
    pub block: usize,
    /// By [`Domain`].
    pub protections: [Option<Protection>; 2],
    /// A bit for each byte of a field: those that are checked, and those that cross unchanged.
    pub check_mask: u8,
    pub copy_mask: u8,
}

impl Signature {
    /// The bytes of a block with its field.
    fn stride(&self, domain: Domain) -> usize {
        self.block + Protection::size(self.protections[domain as usize])
    }
}

fn bytes_of(mask: u8) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|byte| (mask >> byte & 1) * 0xff))
}

/// A block whose field is wrong. Its data moves all the same.
#[derive(Clone, Copy, Debug)]
pub struct BadBlock {
    pub qp: u32,
    pub key: u32,
    pub domain: Domain,
    pub guard: Guard,
    /// Where it starts in that domain, which counts the fields before it.
    pub offset: u64,
    pub found: u64,
    pub computed: u64,
    /// The bits that differ, of those that are checked.
    pub wrong: u64,
}

pub(super) struct Signed {
    signature: Signature,
    /// It reports one bad block, and then waits to be armed again.
    has_reported: Cell<bool>,
    /// A field from the wire may come in two parts.
    arriving: Cell<[u8; 8]>,
}

/// One use of a key with a signature.
struct Transfer<'a> {
    keys: &'a Keys,
    memory: &'a GuestMemory,
    claim: Claim,
    key: u32,
    signed: &'a Signed,
}

impl Transfer<'_> {
    /// Calls `visit` for each block in a range of the wire's bytes, with the block's number, its
    /// address in memory, and the part of it that is meant.
    fn each_block(
        &self,
        address: u64,
        mut len: usize,
        mut visit: impl FnMut(u64, u64, std::ops::Range<usize>) -> Result<(), KeyError>,
    ) -> Result<(), KeyError> {
        let signature = &self.signed.signature;
        let [on_wire, in_memory] =
            [Domain::Wire, Domain::Memory].map(|it| signature.stride(it) as u64);
        let start = self.keys.owned(self.key, self.claim)?.0.start;
        let offset = (address.checked_sub(start)).ok_or(KeyError::OutOfBounds(self.key))?;
        let (mut block, mut skipped) = (offset / on_wire, (offset % on_wire) as usize);
        while len > 0 {
            let taken = len.min(on_wire as usize - skipped);
            visit(
                block,
                start.saturating_add(block.saturating_mul(in_memory)),
                skipped..skipped + taken,
            )?;
            (block, skipped, len) = (block + 1, 0, len - taken);
        }
        Ok(())
    }

    /// Appends a range of the key's memory to `bytes`.
    fn read(&self, address: u64, len: usize, bytes: &mut Vec<u8>) -> Result<(), KeyError> {
        let start = bytes.len();
        bytes.resize(start + len, 0);
        (self.keys).read(
            self.memory,
            self.claim,
            self.key,
            address,
            &mut bytes[start..],
        )
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), KeyError> {
        let target = Segment {
            key: Some(self.key),
            address,
            length: bytes.len() as u32,
        };
        (self.keys).write_plainly(
            self.memory,
            self.claim,
            &target,
            &mut Reader::of_bytes(bytes),
        )
    }

    /// Checks a block's field from `source`, and returns that for the other side.
    fn hand_over(&self, source: Domain, block: u64, data: &[u8], field: &[u8]) -> SmallVec<u8, 8> {
        let signature = &self.signed.signature;
        let (from, to) = (
            signature.protections[source as usize],
            signature.protections[1 - source as usize],
        );
        let found = u64::from_be_bytes(zero_extended(field));
        if let Some(from) = from.filter(|it| it.escape.is_none_or(|bits| found & bits != bits)) {
            let computed = from.field(block, data);
            let wrong = (found ^ computed) & bytes_of(signature.check_mask);
            if wrong != 0 && !self.signed.has_reported.replace(true) {
                self.keys.bad_blocks.borrow_mut().push(BadBlock {
                    qp: self.claim.qp,
                    key: self.key,
                    domain: source,
                    guard: from.guard,
                    offset: block * signature.stride(source) as u64,
                    found,
                    computed,
                    wrong,
                });
            }
        }
        let copied = bytes_of(signature.copy_mask);
        let made = to.map_or(0, |to| to.field(block, data) & !copied | found & copied);
        made.to_be_bytes()[..Protection::size(to)].into()
    }

    fn send(&self, address: u64, len: usize, wire: &mut Vec<u8>) -> Result<(), KeyError> {
        let signature = &self.signed.signature;
        self.each_block(address, len, |block, at, part| {
            let start = wire.len();
            match self.read(at, signature.stride(Domain::Memory), wire) {
                // Of a block that is cut short, only the data goes, and nothing can be checked.
                Err(KeyError::OutOfBounds(_)) if part.end <= signature.block => {
                    wire.truncate(start);
                    self.read(at, part.end, wire)?;
                }
                whole => {
                    whole?;
                    let (data, field) = wire[start..].split_at(signature.block);
                    let field = self.hand_over(Domain::Memory, block, data, field);
                    wire.splice(start + signature.block.., field);
                }
            }
            wire.truncate(start + part.end);
            wire.drain(start..start + part.start);
            Ok(())
        })
    }

    fn receive(&self, address: u64, len: usize, wire: &mut Reader) -> Result<(), KeyError> {
        let Signed {
            signature,
            arriving,
            ..
        } = self.signed;
        let size = signature.block;
        let mut data = Vec::new();
        self.each_block(address, len, |block, at, part| {
            data.resize(part.end.min(size).saturating_sub(part.start), 0);
            wire.read(&mut data);
            self.write(at.saturating_add(part.start as u64), &data)?;
            let mut field = arriving.get();
            wire.read(&mut field[part.start.saturating_sub(size)..part.end.saturating_sub(size)]);
            arriving.set(field);
            if part.end < signature.stride(Domain::Wire) {
                return Ok(());
            }
            if data.len() < size {
                data.clear();
                self.read(at, size, &mut data)?;
            }
            let field = self.hand_over(Domain::Wire, block, &data, &field[..part.end - size]);
            self.write(at.saturating_add(size as u64), &field)
        })
    }
}

impl Keys {
    pub fn set_signature(&mut self, index: u32, signature: Option<Signature>) {
        let old = self.signatures.remove(&index);
        let signed = signature.map(|signature| Signed {
            signature,
            has_reported: old.map_or_default(|old| old.has_reported),
            arriving: Cell::default(),
        });
        self.signatures.extend(signed.map(|signed| (index, signed)));
    }

    pub fn signature_mut(&mut self, index: u32) -> Option<&mut Signature> {
        Some(&mut self.signatures.get_mut(&index)?.signature)
    }

    /// Lets a key report a bad block again.
    pub fn arm_signature(&mut self, index: u32) {
        if let Some(signed) = self.signatures.get(&index) {
            signed.has_reported.set(false);
        }
    }

    #[inline]
    pub fn take_bad_block(&mut self) -> Option<BadBlock> {
        self.bad_blocks.get_mut().pop()
    }

    #[inline]
    pub(crate) fn has_signature(&self, segments: &[Segment]) -> bool {
        !self.signatures.is_empty() && segments.iter().any(|it| self.signed(it).is_some())
    }

    fn signed(&self, segment: &Segment) -> Option<(u32, &Signed)> {
        let key = segment.key?;
        Some((key, self.signatures.get(&(key >> self.variant_bits))?))
    }

    fn write_plainly(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        target: &Segment,
        source: &mut Reader,
    ) -> Result<(), KeyError> {
        let mut copy = |address, len| memory.write_from(address, len, source);
        self.translate(claim, &[*target], 0, target.length as usize, &mut copy)
    }

    /// Calls `visit` with each segment's share of a range, and its transfer if it has a signature.
    fn each_part(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        segments: &[Segment],
        range: std::ops::Range<u64>,
        mut visit: impl FnMut(Segment, Option<Transfer>) -> Result<(), KeyError>,
    ) -> Result<(), KeyError> {
        let mut end = 0;
        for segment in segments {
            let start = end;
            end += u64::from(segment.length);
            let (from, to) = (range.start.max(start), range.end.min(end));
            let part = Segment {
                address: segment.address.wrapping_add(from - start),
                length: to.saturating_sub(from) as u32,
                ..*segment
            };
            let transfer = self.signed(segment).map(|(key, signed)| Transfer {
                keys: self,
                memory,
                claim,
                key,
                signed,
            });
            if part.length > 0 {
                visit(part, transfer)?;
            }
        }
        (range.end <= end).then_some(()).ok_or(KeyError::TooShort)
    }

    #[cold]
    pub(super) fn gather_signed(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        segments: &[Segment],
        offset: u64,
        len: usize,
    ) -> Result<Payload, KeyError> {
        let mut wire = Vec::with_capacity(len);
        self.each_part(
            memory,
            claim,
            segments,
            offset..offset + len as u64,
            |part, transfer| {
                let len = part.length as usize;
                match transfer {
                    Some(transfer) => transfer.send(part.address, len, &mut wire),
                    None => (self.gather(memory, claim, &[part], 0, len))
                        .map(|plain| wire.extend(plain.to_bytes())),
                }
            },
        )?;
        Ok(Bytes::from(wire).into())
    }

    #[cold]
    pub(super) fn scatter_signed(
        &self,
        memory: &GuestMemory,
        claim: Claim,
        segments: &[Segment],
        offset: u64,
        mut source: Reader,
    ) -> Result<(), KeyError> {
        let range = offset..offset + source.remaining() as u64;
        self.each_part(
            memory,
            claim,
            segments,
            range,
            |part, transfer| match transfer {
                Some(transfer) => transfer.receive(part.address, part.length as usize, &mut source),
                None => self.write_plainly(memory, claim, &part, &mut source),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_have_their_published_check_values() {
        let field = |guard, first| {
            let protection = Protection {
                guard,
                first,
                counts_blocks: true,
                escape: None,
            };
            protection.field(2, b"123456789")
        };
        assert_eq!(
            field(Guard::T10Crc, 0xabcd_ffff_ffff),
            0xd0db_abcd_0000_0001
        );
        assert_eq!(field(Guard::Crc32, 0xffff_ffff << 32), 0xcbf4_3926 << 32);
        assert_eq!(field(Guard::IpChecksum, 0), 0xf62a << 48 | 2);
    }
}
