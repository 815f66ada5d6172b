//! Keys and their translation tables, and Arbel's context memory (ICM), which the host lends it.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::keys::{Access, Key, Keys, Translation};
use firmware_model::memory::DmaError;
use rustc_hash::FxHashMap;

use super::limits::{DDR, ICM_SIZE, LOG_MPTS};
use crate::Generation;
use crate::defs::*;

const LOG_ICM_PAGE: u8 = 12;
const MTT_SIZE: u64 = 8;
const MTT_PRESENT: u64 = 1;
/// As many as fit in Tavor's memory.
const MOST_MTTS: u64 = (DDR.end - DDR.start) / MTT_SIZE;
const DOORBELL_RECORD_SIZE: u64 = 8;

impl MapEntry {
    fn addresses(self) -> impl Iterator<Item = u64> {
        (self.page()..).map(|page| page << LOG_ICM_PAGE)
    }
}

pub struct Memory {
    generation: Generation,
    pub keys: Keys,
    /// The key in each MPT entry, as work requests name it.
    mpts: FxHashMap<u32, u32>,
    mtt_base: u64,
    /// Tavor's MTTs, as far as they were written.
    mtts: Vec<u64>,
    /// The bus address of each mapped page of ICM.
    icm: FxHashMap<u64, u64>,
    uarc_base: u64,
    uarc_size: u64,
}

impl Memory {
    pub fn new(generation: Generation) -> Self {
        let (mpts, mtts, icm) = Default::default();
        let keys = Keys::named_by_driver(1 << LOG_MPTS);
        Self {
            generation,
            keys,
            mpts,
            mtt_base: 0,
            mtts,
            icm,
            uarc_base: 0,
            uarc_size: 0,
        }
    }

    pub fn configure(&mut self, input: &InitHcaIn) {
        (self.mtt_base, self.uarc_base) = (input.mtt_base(), input.uarc_base());
        self.uarc_size = 1 << (LOG_ICM_PAGE + input.log_uarc_sz());
    }

    /// A page may be mapped again: the driver does so for a user's doorbell records.
    pub fn map_icm(&mut self, cx: &mut Context, entries: Vec<MapEntry>) -> Outcome {
        for entry in entries {
            let (first, count) = (entry.virt() >> LOG_ICM_PAGE, 1 << entry.log_pages());
            require(first + count <= ICM_SIZE >> LOG_ICM_PAGE)?;
            for (page, address) in (first..first + count).zip(entry.addresses()) {
                self.icm.insert(page, address);
                cx.created(
                    Id::new(Id::PAGE, page << LOG_ICM_PAGE),
                    "MAP_ICM",
                    &[],
                    [address],
                );
            }
        }
        done()
    }

    pub fn unmap_icm(&mut self, cx: &mut Context, hcr: &Hcr) -> Outcome {
        let (first, count) = (hcr.in_param() >> LOG_ICM_PAGE, u64::from(hcr.in_modifier()));
        require(first + count <= ICM_SIZE >> LOG_ICM_PAGE)?;
        for page in first..first + count {
            self.icm.remove(&page);
            cx.destroyed(Id::new(Id::PAGE, page << LOG_ICM_PAGE));
        }
        done()
    }

    #[inline]
    fn bus_address(&self, icm_address: u64) -> Result<u64, DmaError> {
        let page = self
            .icm
            .get(&(icm_address >> LOG_ICM_PAGE))
            .ok_or(DmaError::Unmapped(icm_address))?;
        Ok(page + icm_address % (1 << LOG_ICM_PAGE))
    }

    /// The counter in one of a UAR's doorbell records.
    #[inline]
    pub fn read_record(&self, cx: &Context, uar: u32, index: u32) -> Result<u32, DmaError> {
        // The index comes from user space, and must not reach another UAR's records.
        let offset = (u64::from(index) * DOORBELL_RECORD_SIZE) & self.uarc_size.wrapping_sub(1);
        let address = self
            .uarc_base
            .wrapping_add(u64::from(uar).wrapping_mul(self.uarc_size))
            .wrapping_add(offset);
        cx.memory.read_record(self.bus_address(address)?)
    }

    pub fn write_mtts(&mut self, input: WriteMttIn, count: u32, list: &[u8]) -> Outcome {
        let first = input.mtt_address().wrapping_sub(self.mtt_base) / MTT_SIZE;
        require(count as usize <= addresses(list).len() && first + u64::from(count) <= MOST_MTTS)?;
        let range = first as usize..first as usize + count as usize;
        self.mtts.resize(self.mtts.len().max(range.end), 0);
        self.mtts[range]
            .iter_mut()
            .zip(addresses(list))
            .for_each(|(mtt, new)| *mtt = new);
        done()
    }

    /// The page that the MTT at `address` names, if it is present.
    fn page(&self, cx: &Context, address: u64) -> Option<u64> {
        let mtt = match self.generation {
            Generation::Tavor => *self
                .mtts
                .get((address.wrapping_sub(self.mtt_base) / MTT_SIZE) as usize)?,
            Generation::Arbel => {
                u64::from_be_bytes(cx.memory.read_array(self.bus_address(address).ok()?).ok()?)
            }
        };
        (mtt & MTT_PRESENT != 0).then_some(mtt & !MTT_PRESENT)
    }

    /// The driver writes a key's MTTs first and never changes them, so they are read here, once.
    pub fn create_key(&mut self, cx: &mut Context, index: u32, mpt: &Mpt) -> Outcome {
        let page_shift = LOG_ICM_PAGE + mpt.page_size();
        let span = (mpt.start() % (1 << page_shift)).saturating_add(mpt.length());
        let count = if mpt.physical() || mpt.length() == 0 {
            0
        } else {
            span.div_ceil(1 << page_shift)
        };
        require(count <= MOST_MTTS)?;
        let pages =
            (0..count).map(|page| self.page(cx, mpt.mtt_seg().wrapping_add(page * MTT_SIZE)));
        let pages = pages
            .collect::<Option<Vec<_>>>()
            .ok_or(Status::BAD_PARAM_ERR)?;

        let key = Key {
            valid: true,
            pd: mpt.pd(),
            access: Access::of_bits([
                mpt.local_read(),
                mpt.local_write(),
                mpt.remote_read(),
                mpt.remote_write(),
                mpt.atomic(),
            ]),
            start: mpt.start(),
            length: Some(mpt.length()),
            page_shift,
            capacity: pages.len(),
            ..Key::default()
        };
        let name = if self.generation == Generation::Arbel {
            mpt.key().rotate_left(8)
        } else {
            mpt.key()
        };
        if self.mpts.contains_key(&index) || self.keys.get(name).is_some() {
            return Err(Status::BAD_RES_STATE_ERR.into());
        }
        let translation = if mpt.physical() {
            Translation::Physical
        } else {
            Translation::Pages(pages.clone())
        };
        if !self.keys.insert_at(name, key, translation) {
            return Err(Status::LIM_ERR.into());
        }
        self.mpts.insert(index, name);
        cx.created(Id::new("MPT", name), "SW2HW_MPT", &[], pages);
        done()
    }

    pub fn destroy_key(&mut self, cx: &mut Context, index: u32) -> Outcome {
        let name = exists(self.mpts.remove(&index))?;
        self.keys.remove(name);
        cx.destroyed(Id::new("MPT", name));
        done()
    }
}
