//! The cards' limits. The driver sizes most tables by its own profile, whatever the card reports.

use std::ops::Range;

use firmware_model::subnet::{self, Speed};

use crate::Generation;
use crate::defs::*;
use crate::registers::{self, LOG_UAR_MIB, LOG_UAR_SIZE};

pub const LOG_QPS: u8 = 18;
pub const LOG_CQS: u8 = 18;
pub const LOG_SRQS: u8 = 10;
pub const LOG_MPTS: u8 = 20;
pub const EQS: usize = 32;
/// Arbel counts WQEs in 16 bits.
pub const LOG_WQ_SIZE: u8 = 15;
pub const LOG_CQ_SIZE: u8 = 17;
pub const LOG_EQ_SIZE: u8 = 20;
pub const LOG_MULTICAST_ENTRIES: u8 = 16;
/// The largest size that six bits of segments can state.
pub const LONGEST_WQE: usize = 63 * WQE_DS;
/// The code for 2048 bytes.
pub const MAX_MTU: u8 = 4;
/// Tavor's own memory. Nothing lies behind it but the MTTs.
pub const DDR: Range<u64> = 0xd000_0000..0xd800_0000;
pub const ICM_SIZE: u64 = 4 << 30;
const LOG_GIDS: u8 = 5;
const LOG_PKEYS: u8 = 6;

pub fn describe_port(generation: Generation, guid: u64) -> subnet::Hca {
    let (description, speed) = match generation {
        Generation::Tavor => ("MT23108 InfiniHost vrnic", Speed::Sdr),
        Generation::Arbel => ("MT25208 InfiniHostEx vrnic", Speed::Ddr),
    };
    let identity = registers::identity(generation);
    let (device_id, revision) = (identity.device, identity.revision.into());
    subnet::Hca {
        guid,
        description,
        device_id,
        revision,
        mtu: 128 << MAX_MTU,
        speed,
        pkeys: 1 << LOG_PKEYS,
        gids: 1 << LOG_GIDS,
    }
}

pub fn device_limits() -> DevLim {
    const ONE_AND_FOUR_LANES: u8 = 0b11;
    let segments = ((LONGEST_WQE - NextSeg::SIZE - UdSeg::SIZE) / DataSeg::SIZE) as u8;
    DevLim::default()
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_srq(true)
        .with_atomic(true)
        .with_ud_multi(true)
        .with_ud_av_port_enforce(true)
        .with_bad_pkey_cntr(true)
        .with_bad_qkey_cntr(true)
        // Objects, and how many of the first are reserved.
        .with_log_max_qp(LOG_QPS)
        .with_log_rsvd_qp(4)
        .with_log_max_cq(LOG_CQS)
        .with_log_rsvd_cq(4)
        .with_log_max_srq(LOG_SRQS)
        .with_log_rsvd_srq(4)
        .with_log_max_eq(EQS.ilog2() as u8)
        .with_log_max_mpt(LOG_MPTS)
        .with_log_rsvd_mrw(9) // So that no key is the one that ends a scatter list.
        .with_log_rsvd_mtt(4)
        .with_log_max_pd(15)
        .with_rsvd_pd(1)
        .with_log_uar_mib(LOG_UAR_MIB)
        .with_rsvd_uar(1)
        .with_log_page_sz(LOG_UAR_SIZE)
        // Queues.
        .with_log_max_qp_sz(LOG_WQ_SIZE)
        .with_log_max_srq_sz(LOG_WQ_SIZE)
        .with_log_max_cq_sz(LOG_CQ_SIZE)
        .with_max_sg(segments)
        .with_max_sg_rq(segments)
        .with_max_desc_sz(LONGEST_WQE as u16)
        .with_max_desc_sz_rq(LONGEST_WQE as u16)
        .with_log_max_req_qp(7)
        .with_log_max_res_qp(7)
        .with_ack_delay(15)
        // The port.
        .with_num_ports(1)
        .with_max_mtu(MAX_MTU)
        .with_max_port_width(ONE_AND_FOUR_LANES)
        .with_max_vl(4)
        .with_log_max_gid(LOG_GIDS)
        .with_log_max_pkey(LOG_PKEYS)
        // The driver sets room aside for contexts of these sizes.
        .with_qpc_entry_sz(Qpc::SIZE as u16)
        .with_eqpc_entry_sz(32)
        .with_eqc_entry_sz(Eqc::SIZE as u16)
        .with_cqc_entry_sz(Cqc::SIZE as u16)
        .with_srq_entry_sz(TavorSrqc::SIZE as u16)
        .with_uar_entry_sz(32)
        .with_mpt_entry_sz(Mpt::SIZE as u16)
        .with_max_icm_sz(ICM_SIZE)
}
