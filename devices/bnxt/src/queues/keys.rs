//! Memory regions: registered by command, or by a work request.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::keys::{Access, Key, Translation};
use firmware_model::memory::GuestMemory;

use super::Roce;
use crate::defs::*;
use crate::pages::{PAGE_SHIFT, page_table};

fn access(bits: u8) -> Access {
    let [local_write, read, write, atomic] = [0, 1, 2, 3].map(|bit| bits >> bit & 1 == 1);
    Access::of_bits([true, local_write, read, write, atomic])
}

impl Roce {
    pub fn allocate_key(&mut self, cx: &mut Context, input: AllocateMrwIn) -> Result<u32, Refusal> {
        let is_fast = input.mrw_flags() == MrwType::PMR;
        let key = Key {
            pd: input.pd_id(),
            capacity: usize::MAX,
            reconfigurable: is_fast,
            remote_invalidation: is_fast,
            ..Key::default()
        };
        let index = self
            .keys
            .insert(key, Translation::Pages(Vec::new()))
            .ok_or(Reason::Exhausted)?;
        cx.created(Id::new("MRW", index), "ALLOCATE_MRW", &[], []);
        Ok(index << 8)
    }

    pub fn deallocate_key(&mut self, cx: &mut Context, key: u32) -> Outcome {
        exists(self.keys.remove(key >> 8))?;
        cx.destroyed(Id::new("MRW", key >> 8));
        done()
    }

    /// With no page table, the region's addresses are bus addresses.
    pub fn register(&mut self, cx: &mut Context, input: RegisterMrIn) -> Result<u32, Refusal> {
        let (index, is_physical) = (input.key() >> 8, input.pbl() == 0);
        let table = page_table(input.pbl(), input.lvl(), input.log2_pg_size());
        let pages = if is_physical {
            Vec::new()
        } else {
            table.pages(cx.memory, input.va(), input.mr_size())?
        };
        let key = Key {
            variant: input.key() as u8,
            valid: true,
            access: access(input.access()),
            start: input.va(),
            length: Some(input.mr_size()).filter(|&size| size != u64::MAX),
            page_shift: table.page_shift,
            ..exists(self.keys.remove(index))?
        };
        cx.uses_memory(Id::new("MRW", index), pages.iter().copied());
        let translation = if is_physical {
            Translation::Physical
        } else {
            Translation::Pages(pages)
        };
        if !self.keys.insert_at(index, key, translation) {
            return Err(Reason::Exhausted.into());
        }
        Ok(input.key())
    }

    fn fast_key(&mut self, pd: u32, key: u32) -> Option<&mut Key> {
        self.keys
            .get_mut(key >> 8)
            .filter(|found| found.reconfigurable && found.pd == pd)
    }

    pub(super) fn register_fast(
        &mut self,
        memory: &GuestMemory,
        pd: u32,
        wqe: FastRegisterWqe,
    ) -> Option<()> {
        let table = page_table(
            wqe.pblptr(),
            wqe.numlevels(),
            PAGE_SHIFT + wqe.page_size_log(),
        );
        let pages = table.pages(memory, wqe.va(), wqe.length()).ok()?;
        let key = self
            .fast_key(pd, wqe.l_key())
            .filter(|key| !key.valid && !wqe.zero_based())?;
        *key = Key {
            variant: wqe.l_key() as u8,
            valid: true,
            access: access(wqe.access_cntl()),
            start: wqe.va(),
            length: Some(wqe.length()),
            page_shift: table.page_shift,
            ..*key
        };
        self.keys
            .write_pages(wqe.l_key() >> 8, 0, pages.into_iter())
            .ok()
    }

    pub(super) fn invalidate(&mut self, pd: u32, key: u32) -> Option<()> {
        self.fast_key(pd, key).map(|key| key.valid = false)
    }
}
