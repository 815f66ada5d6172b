//! The contexts of the cards' objects (`mthca_qp.c`, `mthca_cq.c`, `mthca_eq.c`, `mthca_srq.c`,
//! `mthca_mr.c`, `mthca_av.c`, `mthca_mcg.c`).

use firmware_model::mellanox::QpState;
use firmware_model::{codes, layout};

/// The bits of `opt_param_mask` that are this family's own.
pub const OPTPAR_PORT_NUM: u32 = 1 << 11;
pub const OPTPAR_RNR_RETRY: u32 = 1 << 15;

codes! {
    pub enum ServiceType: u8 {
        RC = 0,
        UC = 1,
        UD = 3,
        MLX = 7,
    }
}

layout! {
    /// `mthca_qp_path` and `mthca_av`, overlaid.
    pub struct AddressPath[0x100] {
        port: u8 = 0x06, 2;
        av_pd: u32 = 0x08, 24;
        pkey_index: u16 = 0x19, 7;
        rnr_retry: u8 = 0x20, 3;
        grh: bool = 0x28;
        mylmc: u8 = 0x29, 7;
        rlid: u16 = 0x30;
        ackto: u8 = 0x40, 5;
        mgid_index: u8 = 0x48;
        hop_limit: u8 = 0x58;
        sl: u8 = 0x60, 4;
        tclass: u8 = 0x64;
        flow_label: u32 = 0x6c, 20;
        rgid: [u8; 16] = 0x80;
    }

    pub struct Qpc[0x800] {
        state: QpState = 0x00, 4;
        st: ServiceType = 0x0d, 3;
        pm_state: u8 = 0x13, 2;
        mtu: u8 = 0x40, 3;
        log_msg_max: u8 = 0x43, 5;
        arbel_log_rq_stride: u8 = 0x4d, 3;
        arbel_log_sq_size: u8 = 0x51, 4;
        arbel_log_sq_stride: u8 = 0x55, 3;
        usr_page: u32 = 0x68, 24;
        remote_qpn: u32 = 0xa8, 24;
        pri_path: AddressPath = 0x100;
        alt_path: AddressPath = 0x200;
        pd: u32 = 0x328, 24;
        wqe_lkey: u32 = 0x360;
        log_sra_max: u8 = 0x388, 3;
        retry_count: u8 = 0x38d, 3;
        /// Every send completes.
        ssc: bool = 0x39c;
        next_send_psn: u32 = 0x3c8, 24;
        cqn_snd: u32 = 0x3e8, 24;
        arbel_snd_wqe_base: u32 = 0x400;
        log_rra_max: u8 = 0x488, 3;
        rre: bool = 0x490;
        rwe: bool = 0x491;
        rae: bool = 0x492;
        min_rnr_nak: u8 = 0x4a3, 5;
        next_rcv_psn: u32 = 0x4a8, 24;
        cqn_rcv: u32 = 0x4e8, 24;
        arbel_rcv_db_index: u32 = 0x520;
        qkey: u32 = 0x540;
        has_srq: bool = 0x567;
        srqn: u32 = 0x568, 24;
    }

    pub struct Cqc[0x200] {
        logsize: u8 = 0x63, 5;
        usrpage: u32 = 0x68, 24;
        comp_eqn: u32 = 0xa0;
        pd: u32 = 0xc8, 24;
        lkey: u32 = 0xe0;
        arbel_ci_db: u32 = 0x1a0;
    }

    pub struct Eqc[0x200] {
        armed: bool = 0x17;
        logsize: u8 = 0x63, 5;
        tavor_usrpage: u32 = 0x68, 24;
        tavor_pd: u32 = 0x88, 24;
        /// From 128 on, an MSI-X vector.
        intr: u8 = 0xb8;
        arbel_pd: u32 = 0xc8, 24;
        lkey: u32 = 0xe0;
    }

    pub struct TavorSrqc[0x100] {
        /// The size of a WQE in segments.
        ds: u8 = 0x3a, 6;
        pd: u32 = 0x48, 24;
        lkey: u32 = 0x60;
        uar: u32 = 0x88, 24;
        limit_watermark: u16 = 0xa0;
    }

    pub struct ArbelSrqc[0x180] {
        lkey: u32 = 0x20;
        db_index: u32 = 0x40;
        logstride: u8 = 0x60, 3;
        usrpage: u32 = 0x68, 24;
        pd: u32 = 0xc8, 24;
        limit_watermark: u16 = 0xe0;
    }

    pub struct Mpt[0x200] {
        atomic: bool = 0x11;
        remote_write: bool = 0x12;
        remote_read: bool = 0x13;
        local_write: bool = 0x14;
        local_read: bool = 0x15;
        physical: bool = 0x16;
        /// The page shift, less 12.
        page_size: u8 = 0x3b, 5;
        key: u32 = 0x40;
        pd: u32 = 0x68, 24;
        start: u64 = 0x80;
        length: u64 = 0xc0;
        mtt_seg: u64 = 0x160;
    }

    pub struct Mgm[0x800] {
        next_gid_index: u32 = 0x00, 26;
        gid: [u8; 16] = 0x80;
        /// Dwords with a QP number, and a top bit that says it is valid.
        qp: [u8; 224] = 0x100;
    }
}
