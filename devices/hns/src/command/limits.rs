//! What the card says that it is and has.

use firmware_model::Context;
use firmware_model::ethernet::MacAddress;

use crate::Revision;
use crate::defs::*;

pub const FIRMWARE_VERSION: u32 = 0x010a_0001;
pub const SPEED_MBITS: u32 = 25_000;
pub const LONGEST_FRAME: u16 = 9728;

/// The NIC has vector 0 and its queue's. RoCE's follow.
pub const QUEUE_VECTOR: u16 = 1;
pub const ABNORMAL_VECTOR: u16 = 2;
pub const CEQS: u16 = 4;
pub const VECTORS: u16 = ABNORMAL_VECTOR + 2 + CEQS;

pub const LOG_QPS: u8 = 14;
pub const LOG_CQS: u8 = 16;
pub const LOG_SRQS: u8 = 14;
pub const LOG_KEYS: u8 = 16;
pub const LOG_CQ_SIZE: u8 = 18;
pub const LOG_EQ_SIZE: u8 = 12;
const LOG_WQ_SIZE: u16 = 15;
const SGES: u16 = 32;
pub const HIP08_GIDS: usize = 32;
pub const LONGEST_MESSAGE: u32 = 1 << 31;

pub fn qpc_size(revision: Revision) -> usize {
    match revision {
        Revision::Hip08 => Qpc::SIZE / 2,
        Revision::Hip09 => Qpc::SIZE,
    }
}

pub fn nic_resources() -> Outcome {
    Ok(PfResources::default()
        .with_tqp_num(1)
        .with_buf_size(0x2000)
        .with_nic_vectors(ABNORMAL_VECTOR)
        .with_roce_vectors(VECTORS - ABNORMAL_VECTOR)
        .into())
}

pub fn configuration(mac: MacAddress) -> Outcome {
    const FIBRE: u8 = 1;
    const SPEED_25G: u8 = 2;
    Ok(Configuration::default()
        .with_tc_num(1)
        .with_tqp_desc_num(1024)
        .with_media_type(FIBRE)
        .with_rx_buf_len(2048)
        .with_mac_addr(mac)
        .with_default_speed(SPEED_25G)
        .with_rss_size(1)
        .with_speed_ability(1 << SPEED_25G)
        .into())
}

/// The provider tells the chips apart by this.
pub fn hardware_version(revision: Revision) -> Outcome {
    let version = match revision {
        Revision::Hip08 => 0x100,
        Revision::Hip09 => 0x130,
    };
    Ok(HardwareVersion::default()
        .with_vendor_id(0x19e5)
        .with_hw_version(version)
        .into())
}

pub fn roce_resources() -> Outcome {
    const TABLES: u16 = 64;
    Ok(Resources::default()
        .with_qpc_bt_num(TABLES)
        .with_srqc_bt_num(TABLES)
        .with_cqc_bt_num(TABLES)
        .with_mpt_bt_num(TABLES)
        .with_eqc_bt_num(TABLES)
        .with_smac_num(1)
        .with_sgid_num(HIP08_GIDS as u16)
        .with_qid_num(8)
        .with_gmv_bt_num(1)
        .into())
}

/// Every queue has one level of page table. Regions and event queues choose their own.
pub fn capabilities(cx: &Context, revision: Revision) -> Outcome {
    const MTU_4096: u8 = 5;
    let is_hip09 = revision == Revision::Hip09;
    Ok(Capabilities::default()
        .with_number_ports(1)
        .with_local_ca_ack_delay(15)
        .with_max_sq_sg(SGES)
        .with_max_rq_sg(SGES)
        .with_max_srq_sges(SGES)
        .with_max_sq_inline(if is_hip09 { 1024 } else { 32 })
        .with_num_aeq_vectors(1)
        .with_num_other_vectors(1)
        .with_max_sq_desc_sz(Wqe::SIZE as u8)
        .with_max_rq_desc_sz(Sge::SIZE as u8)
        .with_cqe_sz(Cqe::SIZE as u8)
        .with_mtpt_entry_sz(Mpt::SIZE as u8)
        .with_irrl_entry_sz(64)
        .with_trrl_entry_sz(48)
        .with_cqc_entry_sz(Cqc::SIZE as u8)
        .with_srqc_entry_sz(Srqc::SIZE as u8)
        .with_idx_entry_sz(4)
        .with_sccc_sz(32)
        .with_qpc_sz(qpc_size(revision) as u16)
        .with_max_mtu(MTU_4096)
        .with_min_cqes(64)
        .with_min_wqes(64)
        .with_page_size_cap(0x0fff_f000)
        .with_pkey_table_len(1)
        .with_phy_num_uars(1)
        .with_ctx_hop_num(1)
        .with_pbl_hop_num(1)
        .with_sqwqe_hop_num(1)
        .with_ex_sge_hop_num(1)
        .with_rqwqe_hop_num(1)
        .with_rereg_mr(true)
        .with_roce_v1_v2(true)
        .with_cq_record_db(true)
        .with_qp_record_db(true)
        .with_srq(true)
        .with_xrc(true)
        .with_mw(true)
        .with_atomic(true)
        .with_frmr(is_hip09)
        .with_direct_wqe(is_hip09 && cx.settings().direct_wqe)
        .with_num_pds(16)
        .with_num_xrcds(16)
        .with_num_uars(10)
        .with_num_qps(LOG_QPS)
        .with_num_cqs(LOG_CQS)
        .with_num_srqs(LOG_SRQS)
        .with_num_mrws(LOG_KEYS)
        .with_num_ceqs(CEQS)
        .with_max_gid(HIP08_GIDS as u16)
        .with_max_ord(128)
        .with_sq_depth(LOG_WQ_SIZE)
        .with_srq_depth(LOG_WQ_SIZE)
        .with_cq_depth(LOG_CQ_SIZE)
        .with_ceq_depth(LOG_EQ_SIZE)
        .with_aeq_depth(LOG_EQ_SIZE)
        .with_rsv_qps(8)
        .with_rsv_mrws(1)
        .with_chunk_size_shift(18)
        .into())
}
