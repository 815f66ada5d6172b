//! Memory regions and windows: made by command, and changed by work requests.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::keys::{Access, Claim, Key, Segment, Translation};
use firmware_model::memory::GuestMemory;

use super::{Roce, buffer};
use crate::defs::*;

impl Roce {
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

    /// A window of type 1 can be bound again at any time, and to nothing.
    pub(super) fn bind(&mut self, qp: u32, pd: u32, wqe: BindWqe) -> Option<()> {
        const LONGEST_SEGMENT: u64 = 1 << 31;
        let (index, start, length) = (wqe.new_rkey() >> 8, wqe.va(), wqe.length());
        let is_meant =
            |mpt: &&Mpt| mpt.is_window() && mpt.pd() == pd && mpt.bqp() == wqe.is_type_2();
        self.mpts.get(&index).filter(is_meant)?;
        if length > 0 || wqe.is_type_2() {
            let access = if wqe.rw_en() || wqe.ra_en() {
                Access::LOCAL_WRITE
            } else {
                Access::LOCAL_READ
            };
            self.mpts
                .get(&(wqe.region_key() >> 8))
                .filter(|mpt| mpt.bind_en() && !mpt.pa())?;
            self.keys
                .check(
                    Claim {
                        pd: Some(pd),
                        qp,
                        access,
                    },
                    wqe.region_key(),
                    start,
                    length,
                )
                .ok()?;
        }
        let key = self
            .keys
            .get_mut(index)
            .filter(|key| !(key.valid && wqe.is_type_2()))?;
        *key = Key {
            variant: wqe.new_rkey() as u8,
            valid: length > 0,
            qp: wqe.is_type_2().then_some(qp),
            access: Access::of_bits([false, false, wqe.rr_en(), wqe.rw_en(), wqe.ra_en()]),
            start,
            length: Some(length),
            ..*key
        };
        let segments = (0..length.div_ceil(LONGEST_SEGMENT) as u32).map(|part| {
            let offset = u64::from(part) * LONGEST_SEGMENT;
            Segment {
                key: Some(wqe.region_key()),
                address: start.wrapping_add(offset),
                length: (length - offset).min(LONGEST_SEGMENT) as u32,
            }
        });
        self.keys.write_segments(index, 0, segments).ok()
    }
}
