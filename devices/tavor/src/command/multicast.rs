//! The multicast table: hash chains that the driver builds and the card walks.

use firmware_model::ib::Gid;
use rustc_hash::FxHashMap;

use super::limits::LOG_MULTICAST_ENTRIES;
use crate::defs::*;

#[derive(Default)]
pub struct MulticastTable {
    /// Those that were never written read as zero.
    entries: FxHashMap<u32, Mgm>,
    size: u32,
    /// How many of the first entries are the heads of chains.
    heads: u16,
}

impl MulticastTable {
    pub fn configure(&mut self, input: &InitHcaIn) -> Result<(), Refusal> {
        require(input.log_mc_table_sz() <= LOG_MULTICAST_ENTRIES)?;
        (self.size, self.heads) = (1 << input.log_mc_table_sz(), input.mc_hash_sz());
        Ok(())
    }

    /// The driver takes the card's word for it, so any stable hash will do.
    pub fn hash(&self, gid: [u8; 16]) -> u16 {
        let folded = gid.iter().fold(0u16, |hash, &byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        folded.checked_rem(self.heads).unwrap_or(0)
    }

    fn check(&self, index: u32) -> Result<(), Refusal> {
        if index < self.size {
            Ok(())
        } else {
            Err(Status::IX_ERR.into())
        }
    }

    pub fn read(&self, index: u32) -> Outcome {
        self.check(index)
            .map(|()| self.entries.get(&index).copied().unwrap_or_default().into())
    }

    pub fn write(&mut self, index: u32, entry: Mgm) -> Outcome {
        self.check(index)?;
        self.entries.insert(index, entry);
        done()
    }

    pub fn members(&self, group: Gid) -> Vec<u32> {
        const VALID: u32 = 1 << 31;
        let next = |entry: &&Mgm| {
            Some(entry.next_gid_index())
                .filter(|&index| index != 0)
                .and_then(|index| self.entries.get(&index))
        };
        let chain = std::iter::successors(self.entries.get(&self.hash(group.0).into()), next);
        let Some(entry) = chain
            .take(self.entries.len())
            .find(|entry| entry.gid() == group.0)
        else {
            return Vec::new();
        };
        let list = entry.qp();
        let numbers = list
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_be_bytes(word));
        numbers
            .take_while(|word| word & VALID != 0)
            .map(|word| word & 0xff_ffff)
            .collect()
    }
}
