//! What the firmware says of itself, and how much of everything it has.

use std::ops::Range;
use std::time::Duration;

use firmware_model::Context;
use firmware_model::layout::zero_extended;

use crate::defs::*;
use crate::pages::PAGE_SHIFT;
use crate::registers::{DOORBELL_BAR_SIZE, FIRST_PAGE, HWRM_WINDOW_SIZE};
use crate::{Chip, NetXtreme, registers};

pub const VECTORS: u16 = 16;
pub const LONGEST_FRAME: u16 = 9622;
pub const LONGEST_REQUEST: u16 = 512;
// Each kind of ring has its own ids, so that an id alone names a ring.
pub const NOTICE_RINGS: Range<u32> = 0..256;
pub const DESCRIPTOR_RINGS: Range<u32> = 256..512;
pub const FILTERS: u16 = 16;
pub const STAT_CONTEXTS: u16 = 16;
// One queue each way. The second receive ring is for aggregation buffers.
const TX_RINGS: u16 = 1;
const RX_RINGS: u16 = 2;
const VNICS: u16 = 1;
pub const RSS_CONTEXTS: u16 = 4;

pub const QPS: Range<u32> = 2..1 << 14;
pub const CQS: Range<u32> = 0..1 << 14;
pub const SRQS: Range<u32> = 0..1 << 12;
pub const KEYS: Range<u32> = 1..1 << 15;
pub const AHS: Range<u32> = 0..1 << 16;
pub const GIDS: usize = 32;
pub const MOST_SGES: u8 = 6;
pub const MOST_INLINE: u32 = 96;
pub const LONGEST_MESSAGE: u32 = 1 << 31;

const FIRMWARE_MAJOR: u8 = 212;
const FUNCTION_ID: u16 = 1;

/// The interface's version keeps the driver from asking for what the model lacks.
fn interface_version(chip: Chip) -> [u8; 3] {
    match chip {
        Chip::Bcm57414 => [1, 6, 0],
        Chip::Bcm57508 => [1, 9, 0],
    }
}

pub fn ver_get(cx: &Context, chip: Chip) -> Outcome {
    let (usual, longest) = match cx.settings().command_timeout {
        Some(timeout) => (timeout, timeout),
        None => (Duration::from_secs(10), Duration::from_secs(40)),
    };
    let field = |value: u128| value.clamp(1, u16::MAX.into()) as u16;
    let has_short_commands = chip == Chip::Bcm57508;
    Ok(VerGetOut::default()
        .with_hwrm_intf(interface_version(chip))
        .with_hwrm_fw_maj_8b(FIRMWARE_MAJOR)
        .with_short_cmd_supported(has_short_commands)
        .with_short_cmd_required(has_short_commands)
        .with_active_pkg_name(zero_extended(b"vrnic"))
        .with_chip_num(registers::identity(chip).device)
        .with_max_req_win_len(HWRM_WINDOW_SIZE as u16)
        .with_max_ext_req_len(if has_short_commands {
            LONGEST_REQUEST
        } else {
            0
        })
        .with_max_resp_len(1 << PAGE_SHIFT)
        .with_def_req_timeout(field(usual.as_millis()))
        .with_max_req_timeout(field(longest.as_secs().into()))
        .into())
}

pub fn resource_qcaps() -> Outcome {
    Ok(FuncResourceQcapsOut::default()
        .with_max_msix(VECTORS)
        .with_max_rsscos_ctx(RSS_CONTEXTS)
        .with_max_cmpl_rings(VECTORS)
        .with_max_tx_rings(TX_RINGS)
        .with_max_rx_rings(RX_RINGS)
        .with_max_l2_ctxs(FILTERS)
        .with_max_vnics(VNICS)
        .with_max_stat_ctx(STAT_CONTEXTS)
        .with_max_hw_ring_grps(1)
        .into())
}

pub fn query_version(chip: Chip) -> Outcome {
    Ok(QueryVersionOut::default()
        .with_fw_maj(FIRMWARE_MAJOR)
        .with_intf(interface_version(chip))
        .into())
}

pub fn query_func() -> Outcome {
    const MOST_READS: u8 = 126;
    Ok(QueryFuncOut::default()
        .with_max_mr_size(1 << 39)
        .with_max_qp(QPS.len() as u32)
        .with_max_qp_wr(1 << 15)
        .with_max_cq(CQS.len() as u32)
        .with_max_cqe((1 << 16) - 1)
        .with_max_pd(1 << 16)
        .with_max_sge(MOST_SGES)
        .with_max_srq_sge(MOST_SGES)
        .with_max_qp_rd_atom(MOST_READS)
        .with_max_qp_init_rd_atom(MOST_READS)
        .with_max_mr(KEYS.len() as u32)
        .with_max_ah(AHS.len() as u32)
        .with_max_srq(SRQS.len() as u16)
        .with_max_srq_wr(1 << 15)
        .with_max_pkeys(1)
        .with_max_inline_data(MOST_INLINE)
        .with_l2_db_space_size((FIRST_PAGE >> PAGE_SHIFT) as u8 - 1)
        .with_max_gid(GIDS as u32)
        .with_max_dpi(((DOORBELL_BAR_SIZE - FIRST_PAGE) >> PAGE_SHIFT) as u32)
        .into())
}

impl NetXtreme {
    pub(super) fn func_qcaps(&self) -> Outcome {
        Ok(FuncQcapsOut::default()
            .with_fid(FUNCTION_ID)
            .with_roce_v1_supported(true)
            .with_roce_v2_supported(true)
            .with_hot_reset_capable(true)
            .with_error_recovery_capable(true)
            .with_mac_address(self.mac)
            .with_max_rsscos_ctx(RSS_CONTEXTS)
            .with_max_cmpl_rings(VECTORS)
            .with_max_tx_rings(TX_RINGS)
            .with_max_rx_rings(RX_RINGS)
            .with_max_l2_ctxs(FILTERS)
            .with_max_vnics(VNICS)
            .with_max_stat_ctx(STAT_CONTEXTS)
            .with_max_hw_ring_grps(1)
            .into())
    }

    pub(super) fn func_qcfg(&self) -> Outcome {
        Ok(self
            .reserved
            .with_fid(FUNCTION_ID)
            .with_mac_address(self.mac)
            .into())
    }

    /// Sets aside what FUNC_CFG asks for, if there is that much.
    pub(super) fn reserve(&mut self, input: &FuncCfgIn) -> Result<(), Refusal> {
        type Setter = fn(&mut FuncQcfgOut, u16);
        let wishes: [(u8, u16, u16, Setter); 7] = [
            (
                2,
                input.num_rsscos_ctxs(),
                RSS_CONTEXTS,
                FuncQcfgOut::set_alloc_rsscos_ctx,
            ),
            (
                3,
                input.num_cmpl_rings(),
                VECTORS,
                FuncQcfgOut::set_alloc_cmpl_rings,
            ),
            (
                4,
                input.num_tx_rings(),
                TX_RINGS,
                FuncQcfgOut::set_alloc_tx_rings,
            ),
            (
                5,
                input.num_rx_rings(),
                RX_RINGS,
                FuncQcfgOut::set_alloc_rx_rings,
            ),
            (7, input.num_vnics(), VNICS, FuncQcfgOut::set_alloc_vnics),
            (
                8,
                input.num_stat_ctxs(),
                STAT_CONTEXTS,
                FuncQcfgOut::set_alloc_stat_ctx,
            ),
            (21, input.num_msix(), VECTORS, FuncQcfgOut::set_alloc_msix),
        ];
        let mut reserved = self.reserved;
        for (enable, wanted, most, set) in wishes {
            if input.enables() >> enable & 1 == 1 {
                set(
                    &mut reserved,
                    Some(wanted)
                        .filter(|&it| it <= most)
                        .ok_or(Reason::Exhausted)?,
                );
            }
        }
        if input.assets_test() == 0 {
            self.reserved = reserved;
        }
        Ok(())
    }
}
