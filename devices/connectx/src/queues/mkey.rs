//! Memory keys: made by commands, and changed by UMR work requests.

use firmware_model::ib;
use firmware_model::keys::{Access, Claim, Key, KeyError, Segment, Segments, Translation};
use firmware_model::memory::GuestMemory;

use super::wq::{SendQueue, Wqe};
use crate::Hca;
use crate::command::capabilities::LOG_KLM_LIST;
use crate::command::created;
use crate::defs::*;
use firmware_model::keys::Keys;

/// Translation lists are written in units of this many octwords.
const LIST_ALIGNMENT: usize = 4;
/// The low bits of an MTT are permissions, which only on-demand paging uses.
const MTT_FLAGS: u64 = 0b111;

fn access(mkc: &Mkc) -> Access {
    Access::of_bits([mkc.lr(), mkc.lw(), mkc.rr(), mkc.rw(), mkc.a()])
}

fn key_of(mkc: &Mkc) -> Key {
    let octwords = (mkc.translations_octword_size() as usize).next_multiple_of(LIST_ALIGNMENT);
    Key {
        variant: mkc.mkey_7_0(),
        valid: !mkc.free(),
        pd: mkc.pd(),
        qp: Some(mkc.qpn()).filter(|&qpn| qpn != NONE_24),
        access: access(mkc),
        start: mkc.start_addr(),
        length: (!mkc.length64()).then(|| mkc.length()),
        page_shift: mkc.log_page_size(),
        capacity: if mkc.access_mode_1_0() == AccessMode::MTT {
            octwords * 2
        } else {
            octwords
        },
        reconfigurable: mkc.umr_en(),
        remote_invalidation: mkc.en_rinval(),
    }
}

/// Writes a list of MTTs or KLMs into a key, from octword `offset` on.
fn write_list(keys: &mut Keys, index: u32, offset: usize, list: &[u8]) -> Result<(), KeyError> {
    match keys.get(index) {
        _ if list.is_empty() => Ok(()),
        Some((_, Translation::Indirect(_))) => {
            let klms = list.as_chunks().0.iter().map(|&klm| Klm(klm));
            let segments = klms.map(|klm| Segment {
                key: Some(klm.key()),
                address: klm.va(),
                length: klm.bcount(),
            });
            keys.write_segments(index, offset, segments)
        }
        _ => keys.write_pages(
            index,
            offset * 2,
            addresses(list).map(|mtt| mtt & !MTT_FLAGS),
        ),
    }
}

impl Hca {
    pub(crate) fn create_mkey(&mut self, input: &MkeyMailbox, list: &[u8]) -> Outcome {
        let mkc = input.mkc();
        exists(self.pds.get(mkc.pd()))?;
        require(mkc.access_mode_4_2() == 0 && !mkc.bsf_en())?;
        let translation = match mkc.access_mode_1_0() {
            AccessMode::PA => Translation::Physical,
            AccessMode::MTT => Translation::Pages(Vec::new()),
            AccessMode::KLMS if mkc.translations_octword_size() <= 1 << LOG_KLM_LIST => {
                Translation::Indirect(Vec::new())
            }
            _ => return Err(Status::BAD_PARAM_ERR.into()),
        };
        let list = &list[..list
            .len()
            .min(input.translations_octword_actual_size() as usize * WQE_DS)];
        let index = self
            .keys
            .insert(key_of(&mkc), translation)
            .ok_or(Status::LIM_ERR)?;
        if write_list(&mut self.keys, index, 0, list).is_err() {
            self.keys.remove(index);
            return Err(Status::NO_RES_ERR.into());
        }
        created(Some(index))
    }

    pub(crate) fn query_mkey(&self, index: u32) -> Outcome {
        let (key, translation) = exists(self.keys.get(index))?;
        let (mode, octwords) = match translation {
            Translation::Physical => (AccessMode::PA, 0),
            Translation::Pages(_) => (AccessMode::MTT, key.capacity / 2),
            Translation::Indirect(_) => (AccessMode::KLMS, key.capacity),
        };
        let mkc = Mkc::default()
            .with_free(!key.valid)
            .with_umr_en(key.reconfigurable)
            .with_lr(key.access.contains(Access::LOCAL_READ))
            .with_lw(key.access.contains(Access::LOCAL_WRITE))
            .with_rr(key.access.contains(Access::REMOTE_READ))
            .with_rw(key.access.contains(Access::REMOTE_WRITE))
            .with_a(key.access.contains(Access::ATOMIC))
            .with_access_mode_1_0(mode)
            .with_qpn(key.qp.unwrap_or(NONE_24))
            .with_mkey_7_0(key.variant)
            .with_en_rinval(key.remote_invalidation)
            .with_pd(key.pd)
            .with_start_addr(key.start)
            .with_length64(key.length.is_none())
            .with_length(key.length.unwrap_or(0))
            .with_translations_octword_size(octwords as u32)
            .with_log_page_size(key.page_shift);
        Ok(MkeyMailbox::default().with_mkc(mkc).into())
    }
}

/// Carries out a UMR WQE: registration, fast registration, binding or invalidation.
pub fn run_umr(
    keys: &mut Keys,
    memory: &GuestMemory,
    claim: Claim,
    sq: &SendQueue,
    wqe: &Wqe,
) -> Result<(), ib::Status> {
    const MALFORMED: ib::Status = ib::Status::LocalQpOperation;
    const REFUSED: ib::Status = ib::Status::WindowBind;
    let mut reader = WqeReader::new(&wqe.bytes, CtrlSeg::SIZE);
    let umr = UmrCtrlSeg(reader.take().ok_or(MALFORMED)?);
    let mkc = Mkc(reader.take().ok_or(MALFORMED)?);

    let index = wqe.ctrl.imm() >> 8;
    let old = *keys.get_mut(index).ok_or(REFUSED)?;
    let is_in_wrong_state = match umr.check_free() {
        UmrCheck::FAIL_IF_NOT_FREE => old.valid,
        UmrCheck::FAIL_IF_FREE => !old.valid,
        _ => false,
    };
    let is_foreign = claim.pd.is_some_and(|pd| pd != old.pd)
        || (umr.check_qpn() && old.qp.is_some_and(|qp| qp != claim.qp));
    // Only the driver's own QP may move a key to another domain.
    if !old.reconfigurable
        || is_in_wrong_state
        || is_foreign
        || (umr.pd() && claim.pd.is_some_and(|pd| pd != mkc.pd()))
    {
        return Err(REFUSED);
    }

    let list_len = usize::from(umr.xlt_octowords()) * WQE_DS;
    let mut segments = Segments::new();
    if umr.is_inline() {
        segments.extend(
            sq.inline_segments(wqe, CtrlSeg::SIZE + UmrCtrlSeg::SIZE + Mkc::SIZE, list_len)
                .ok_or(MALFORMED)?,
        );
    } else {
        reader
            .data(&mut segments, |at, len| sq.inline_segments(wqe, at, len))
            .ok_or(MALFORMED)?;
    }
    let list = keys
        .gather(memory, claim, &segments, 0, list_len)
        .map_err(|_| ib::Status::LocalProtection)?;
    let offset = (umr.xlt_offset_47_16() as usize) << 16 | usize::from(umr.xlt_offset());
    write_list(
        keys,
        index,
        if umr.translation_offset_en() {
            offset
        } else {
            0
        },
        &list.to_bytes(),
    )
    .map_err(|_| REFUSED)?;

    let new = key_of(&mkc);
    let from = |is_in_mask: bool| if is_in_mask { &new } else { &old };
    let changed_access = Access::of_bits([umr.lr(), umr.lw(), umr.rr(), umr.rw(), umr.a()]);
    *keys.get_mut(index).ok_or(REFUSED)? = Key {
        variant: from(umr.key()).variant,
        valid: from(umr.free()).valid,
        pd: from(umr.pd()).pd,
        qp: from(umr.qpn()).qp,
        access: (old.access - changed_access) | (new.access & changed_access),
        start: from(umr.start_addr()).start,
        length: from(umr.length()).length,
        page_shift: from(umr.page_size()).page_shift,
        remote_invalidation: from(umr.en_rinval()).remote_invalidation,
        ..old
    };
    Ok(())
}
