//! Memory regions and windows: made by command, and changed by work requests.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::keys::{Access, Key, Translation};
use firmware_model::memory::GuestMemory;
use firmware_model::windows::Binding;

use super::{Hca, buffer};
use crate::defs::*;

impl Hca {
    pub fn create_key(&mut self, cx: &mut Context, index: u32, mpt: Mpt) -> Outcome {
        let table = buffer::table(
            mpt.pbl_ba(),
            mpt.pbl_hop_num(),
            mpt.pbl_ba_pg_sz(),
            mpt.pbl_buf_pg_sz(),
        );
        let valid = mpt.st() == MptState::VALID;
        let key = Key {
            variant: mpt.lkey() as u8,
            valid,
            pd: mpt.pd(),
            access: Access::of_bits([true, mpt.lw_en(), mpt.rr_en(), mpt.rw_en(), mpt.atomic_en()]),
            start: mpt.va(),
            length: (!mpt.pa()).then(|| mpt.length()),
            page_shift: table.page_shift,
            capacity: usize::MAX,
            remote_invalidation: mpt.r_inv_en() && (mpt.bqp() || !mpt.is_window()),
            ..Key::default()
        };
        let pages = if valid && !mpt.pa() {
            table.pages(cx.memory, mpt.va(), mpt.length())?
        } else {
            Vec::new()
        };
        let translation = if mpt.pa() {
            Translation::Physical
        } else if mpt.is_window() {
            Translation::Indirect(Vec::new())
        } else {
            Translation::Pages(pages.clone())
        };
        self.keys.remove(index);
        if !self.keys.insert_at(index, key, translation) {
            return Err(Reason::Exhausted.into());
        }
        self.mpts.insert(index, mpt);
        cx.created(Id::new("MPT", index), "CREATE_MPT", &[], pages);
        done()
    }

    pub fn query_key(&self, index: u32) -> Outcome {
        let (mpt, (key, _)) = exists(self.mpts.get(&index).zip(self.keys.get(index)))?;
        Ok(mpt
            .with_st(if key.valid {
                MptState::VALID
            } else {
                MptState::FREE
            })
            .into())
    }

    pub fn destroy_key(&mut self, cx: &mut Context, index: u32) -> Outcome {
        exists(self.mpts.remove(&index))?;
        self.keys.remove(index);
        cx.destroyed(Id::new("MPT", index));
        done()
    }

    pub(super) fn register_fast(
        &mut self,
        memory: &GuestMemory,
        pd: u32,
        wqe: FastRegisterWqe,
    ) -> Option<()> {
        let index = wqe.key() >> 8;
        self.mpts
            .get(&index)
            .filter(|mpt| mpt.fre() && mpt.pd() == pd)?;
        let table = buffer::table(wqe.pbl_ba() >> 3, 1, 0, wqe.pbl_buf_pg_sz());
        let pages = table.pages(memory, wqe.va(), wqe.length()).ok()?;
        let key = self.keys.get_mut(index).filter(|key| !key.valid)?;
        *key = Key {
            variant: wqe.key() as u8,
            valid: true,
            access: Access::of_bits([true, wqe.lw(), wqe.rr(), wqe.rw(), wqe.atomic()]),
            start: wqe.va(),
            length: Some(wqe.length()),
            page_shift: table.page_shift,
            ..*key
        };
        self.keys.write_pages(index, 0, pages.into_iter()).ok()
    }

    pub(super) fn bind(&mut self, qp: u32, pd: u32, wqe: BindWqe) -> Option<()> {
        let binding = Binding {
            window: wqe.new_rkey(),
            region: wqe.region_key(),
            start: wqe.va(),
            length: wqe.length(),
            access: Access::of_bits([false, false, wqe.rr_en(), wqe.rw_en(), wqe.ra_en()]),
            is_type_2: wqe.is_type_2(),
        };
        let mpt = |key: u32| self.mpts.get(&(key >> 8));
        mpt(binding.window)
            .filter(|it| it.is_window() && it.pd() == pd && it.bqp() == binding.is_type_2)?;
        if binding.needs_region() {
            mpt(binding.region).filter(|it| it.bind_en() && !it.pa())?;
        }
        self.keys.bind(pd, qp, binding).ok()
    }
}
