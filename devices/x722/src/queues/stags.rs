//! STags: regions, fast registration and windows.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::iwarp::Failure;
use firmware_model::keys::{Access, Key, KeyError, Keys, Segment, Translation};
use firmware_model::memory::GuestMemory;
use firmware_model::windows::{BindError, Binding};
use rustc_hash::FxHashMap;

use crate::command::cqp::resources::STAGS;
use crate::defs::*;
use crate::hmc::{PageList, PageLists};

const MAY_BIND: u8 = 0x10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Region { may_bind: bool },
    FastRegion,
    Window { is_type_2: bool },
}

pub struct Stags {
    pub keys: Keys,
    kinds: FxHashMap<u32, Kind>,
    pub binds: u64,
    pub invalidations: u64,
}

impl Default for Stags {
    fn default() -> Self {
        Self {
            keys: Keys::new(0..STAGS),
            kinds: FxHashMap::default(),
            binds: 0,
            invalidations: 0,
        }
    }
}

/// The low four bits are those of [`Access`].
fn access(rights: u8) -> Access {
    Access::from_bits_truncate(rights & 0xf)
}

fn page_shift(code: u8) -> u8 {
    12 + 9 * code
}

fn failure(code: AeCode) -> Failure {
    Failure::Card(code.0)
}

/// What registering and fast registration have in common.
struct Region {
    variant: u8,
    rights: u8,
    /// If it is not based on its virtual address, this is only the offset in its first page.
    start: u64,
    is_va_based: bool,
    length: u64,
    list: PageList,
}

impl Region {
    fn key(&self, pd: u32) -> Key {
        Key {
            variant: self.variant,
            valid: true,
            pd,
            access: access(self.rights),
            start: if self.is_va_based { self.start } else { 0 },
            length: Some(self.length),
            page_shift: self.list.page_shift,
            ..Key::default()
        }
    }

    fn translation(&self, pages: Vec<u64>) -> Translation {
        let page_size = 1 << self.list.page_shift;
        if self.is_va_based || self.start.is_multiple_of(page_size) || page_size > u32::MAX.into() {
            return Translation::Pages(pages);
        }
        let (mut skipped, mut end) = (self.start % page_size, 0);
        let ranges = pages.into_iter().map(|page| {
            let skipped = std::mem::take(&mut skipped);
            let (address, length) = (page.wrapping_add(skipped), (page_size - skipped) as u32);
            end += u64::from(length);
            (
                Segment {
                    key: None,
                    address,
                    length,
                },
                end,
            )
        });
        Translation::Indirect(ranges.collect())
    }
}

impl Stags {
    fn set(
        &mut self,
        index: u32,
        kind: Kind,
        key: Key,
        translation: Translation,
    ) -> Result<(), Refusal> {
        self.keys.remove(index);
        if !self.keys.insert_at(index, key, translation) {
            self.kinds.remove(&index);
            return Err(Reason::Exhausted.into());
        }
        self.kinds.insert(index, kind);
        Ok(())
    }

    pub fn allocate(&mut self, cx: &mut Context, input: StagCommand) -> Outcome {
        let is_type_2 = !input.is_mw_type_1();
        let kind = if input.mr() {
            Kind::FastRegion
        } else {
            Kind::Window { is_type_2 }
        };
        let key = Key {
            pd: input.pdid(),
            capacity: usize::MAX,
            remote_invalidation: is_type_2,
            ..Key::default()
        };
        self.set(input.idx(), kind, key, Translation::Indirect(Vec::new()))?;
        cx.created(Id::new("STAG", input.idx()), "ALLOC_STAG", &[], []);
        done()
    }

    /// A length of 0 stands for all memory.
    pub fn register(&mut self, cx: &mut Context, lists: &PageLists, input: StagCommand) -> Outcome {
        let region = Region {
            variant: input.key(),
            rights: input.arights(),
            start: input.va_fbo(),
            is_va_based: input.vabasedto(),
            length: input.staglen(),
            list: PageList {
                size: input.lpblsize(),
                address: input.pba(),
                first_index: input.first_pm_pbl_idx(),
                page_shift: page_shift(input.hpagesize()),
            },
        };
        let (index, key) = (input.idx(), region.key(input.pdid()));
        let kind = Kind::Region {
            may_bind: region.rights & MAY_BIND != 0,
        };
        let mut pages = Vec::new();
        if region.length == 0 {
            self.set(
                index,
                kind,
                Key {
                    length: None,
                    ..key
                },
                Translation::Physical,
            )?;
        } else {
            pages = lists.pages(cx.memory, region.list, region.start, region.length)?;
            self.set(index, kind, key, region.translation(pages.clone()))?;
        }
        cx.created(Id::new("STAG", index), "REG_MR", &[], pages);
        done()
    }

    pub fn deallocate(&mut self, cx: &mut Context, index: u32) -> Outcome {
        exists(self.kinds.remove(&index))?;
        self.keys.remove(index);
        cx.destroyed(Id::new("STAG", index));
        done()
    }

    /// That of an STag in `pd`, and whether it is valid.
    fn kind(&self, pd: u32, stag: u32) -> Result<(Kind, bool), KeyError> {
        match (self.kinds.get(&(stag >> 8)), self.keys.get(stag >> 8)) {
            (Some(&kind), Some((key, _))) if key.pd == pd => Ok((kind, key.valid)),
            (Some(_), _) => Err(KeyError::Foreign(stag)),
            _ => Err(KeyError::Invalid(stag)),
        }
    }

    pub(super) fn register_fast(
        &mut self,
        memory: &GuestMemory,
        lists: &PageLists,
        pd: u32,
        wqe: FastRegisterWqe,
    ) -> Result<(), Failure> {
        match self.kind(pd, wqe.stagindex() << 8)? {
            (Kind::FastRegion, false) => {}
            (Kind::Window { .. }, _) => return Err(failure(AeCode::AMP_FASTREG_MW_STAG)),
            _ => return Err(failure(AeCode::AMP_FASTREG_VALID_STAG)),
        }
        let region = Region {
            variant: wqe.stagkey(),
            rights: wqe.stagrights(),
            start: wqe.va_fbo(),
            is_va_based: wqe.vabasedto(),
            length: wqe.staglen(),
            list: PageList {
                size: wqe.lpblsize(),
                address: wqe.pbl_page() << 12,
                first_index: wqe.first_pm_pbl_idx_hi() << 16 | wqe.first_pm_pbl_idx_lo(),
                page_shift: page_shift(wqe.hpagesize()),
            },
        };
        let key = Key {
            remote_invalidation: true,
            ..region.key(pd)
        };
        (lists.pages(memory, region.list, region.start, region.length))
            .and_then(|pages| {
                self.set(
                    wqe.stagindex(),
                    Kind::FastRegion,
                    key,
                    region.translation(pages),
                )
            })
            .map_err(|_| failure(AeCode::AMP_FASTREG_INVALID_LENGTH))
    }

    pub(super) fn invalidate(&mut self, pd: u32, stag: u32) -> Result<(), Failure> {
        if let (Kind::Region { .. }, _) = self.kind(pd, stag)? {
            return Err(failure(AeCode::AMP_INVALIDATE_SHARED));
        }
        let key = self
            .keys
            .get_mut(stag >> 8)
            .ok_or(KeyError::Invalid(stag))?;
        (key.valid, key.qp) = (false, None);
        self.invalidations += 1;
        Ok(())
    }

    pub(super) fn bind(&mut self, pd: u32, qp: u32, wqe: BindWqe) -> Result<(), Failure> {
        let (Kind::Window { is_type_2 }, _) = self.kind(pd, wqe.mw_stag())? else {
            return Err(failure(AeCode::AMP_MWBIND_OF_MR_STAG));
        };
        let binding = Binding {
            window: wqe.mw_stag(),
            region: wqe.mr_stag(),
            start: wqe.va(),
            length: wqe.mwlen(),
            access: access(wqe.stagrights()),
            is_type_2,
        };
        if binding.needs_region()
            && self.kind(pd, binding.region)?.0 != (Kind::Region { may_bind: true })
        {
            return Err(failure(AeCode::AMP_MWBIND_BIND_DISABLED));
        }
        self.keys
            .bind(pd, qp, binding)
            .map_err(|error| match error {
                BindError::InUse => failure(AeCode::AMP_MWBIND_VALID_STAG),
                BindError::Key(KeyError::Denied(_)) => failure(AeCode::AMP_MWBIND_INVALID_RIGHTS),
                BindError::Key(KeyError::OutOfBounds(_)) => {
                    failure(AeCode::AMP_MWBIND_INVALID_BOUNDS)
                }
                BindError::Key(error) => error.into(),
            })?;
        if let Some(key) = self
            .keys
            .get_mut(binding.window >> 8)
            .filter(|_| !wqe.vabasedto())
        {
            key.start = 0;
        }
        self.binds += 1;
        Ok(())
    }
}
