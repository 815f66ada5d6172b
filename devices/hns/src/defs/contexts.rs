//! The contexts that mailboxes carry. Most fields are placed by their bit in the whole context.

use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

codes! {
    pub enum QpState: u8 {
        RST = 0,
        INIT = 1,
        RTR = 2,
        RTS = 3,
        ERR = 6,
    }

    pub enum ServiceType: u8 {
        RC = 0,
        UD = 3,
        XRC = 5,
    }

    pub enum MptState: u8 {
        VALID = 1,
        FREE = 2,
    }
}

little_endian_layout! {
    /// HIP08 has only the first half. A table's address, `_ba`, is in units of 8 bytes, and a
    /// page's size, `_pg_sz`, is its shift less 12.
    pub struct Qpc[512] {
        tst: ServiceType = 0:0, 3;
        sge_shift: u8 = 0:3, 5;
        wqe_sge_ba: u64 = 0:32, 61;
        sq_hop_num: u8 = 0:93, 2;
        wqe_sge_buf_pg_sz: u8 = 0:100, 4;
        pd: u32 = 0:104, 24;
        rq_hop_num: u8 = 0:128, 2;
        sge_hop_num: u8 = 0:130, 2;
        rqws: u8 = 0:132, 4;
        sq_shift: u8 = 0:136, 4;
        rq_shift: u8 = 0:140, 4;
        gmv_idx: u8 = 0:144;
        hoplimit: u8 = 0:160;
        tc: u8 = 0:168;
        vlan_id: u16 = 0:176, 12;
        mtu: u8 = 0:188, 4;
        fl: u32 = 0:192, 20;
        sl: u8 = 0:212, 3;
        lbi: bool = 0:218;
        at: u8 = 0:219, 5;
        dgid: [u8; 16] = 0:224;
        dmac: MacAddress = 0:352;
        udpspn: u16 = 0:400;
        dqpn: u32 = 0:416, 24;
        qp_st: QpState = 0:477, 3;
        qkey_xrcd: u32 = 0:480;
        /// The lowest bit says whether there is one.
        rq_db_record: u64 = 0:512;
        srqn: u32 = 0:576, 24;
        srq_en: bool = 0:600;
        rre: bool = 0:601;
        rwe: bool = 0:602;
        ate: bool = 0:603;
        rx_cqn: u32 = 0:608, 24;
        /// The receiving end.
        xrc_qp_type: bool = 0:632;
        min_rnr_time: u8 = 0:635, 5;
        rq_producer_idx: u16 = 0:640;
        rq_consumer_idx: u16 = 0:656;
        rx_req_epsn: u32 = 0:840, 24;
        rr_max: u8 = 0:1100, 3;
        sq_producer_idx: u16 = 0:1248;
        sq_consumer_idx: u16 = 0:1264;
        sq_vlan_en: bool = 0:1336;
        sq_cur_psn: u32 = 0:1352, 24;
        sr_max: u8 = 0:1661, 3;
        retry_num_init: u8 = 0:1688, 3;
        rnr_num_init: u8 = 0:1944, 3;
        tx_cqn: u32 = 0:1984, 24;
        /// Only the requests that ask for it are completed.
        sig_type: bool = 0:2008;
    }

    pub struct Cqc[64] {
        shift: u8 = 0:8, 5;
        ceqn: u16 = 0:15, 9;
        is_cqe_size_64: bool = 0:59;
        cqe_hop_num: u8 = 0:126, 2;
        cqe_bar_pg_sz: u8 = 0:184, 4;
        cqe_buf_pg_sz: u8 = 0:188, 4;
        cq_producer_idx: u32 = 0:192, 24;
        cq_consumer_idx: u32 = 0:224, 24;
        cqe_ba: u64 = 0:256, 61;
        db_record: u64 = 0:320;
        cq_max_cnt: u16 = 0:416;
        cq_period: u16 = 0:432;
    }

    pub struct Srqc[64] {
        wqe_hop_num: u8 = 0:2, 2;
        shift: u8 = 0:4, 4;
        limit_wl: u16 = 0:32;
        xrcd: u32 = 0:64, 24;
        producer_idx: u16 = 0:96;
        consumer_idx: u16 = 0:112;
        wqe_bt_ba: u64 = 0:128, 61;
        is_xrc: bool = 0:191;
        pd: u32 = 0:192, 24;
        rqws: u8 = 0:216, 4;
        idx_bt_ba: u64 = 0:224, 61;
        idx_hop_num: u8 = 0:342, 2;
        idx_ba_pg_sz: u8 = 0:344, 4;
        idx_buf_pg_sz: u8 = 0:348, 4;
        xrc_cqn: u32 = 0:416, 24;
        wqe_ba_pg_sz: u8 = 0:440, 4;
        wqe_buf_pg_sz: u8 = 0:444, 4;
        db_record_en: bool = 0:448;
    }

    pub struct Mpt[64] {
        st: MptState = 0:0, 2;
        pbl_hop_num: u8 = 0:2, 2;
        pbl_ba_pg_sz: u8 = 0:4, 4;
        pd: u32 = 0:8, 24;
        r_inv_en: bool = 0:33;
        bind_en: bool = 0:35;
        atomic_en: bool = 0:36;
        rr_en: bool = 0:37;
        rw_en: bool = 0:38;
        lw_en: bool = 0:39;
        /// For fast registration.
        fre: bool = 0:64;
        /// Its addresses are bus addresses.
        pa: bool = 0:65;
        is_window: bool = 0:68;
        /// A window of type 2.
        bqp: bool = 0:70;
        length: u64 = 0:128;
        lkey: u32 = 0:192;
        va: u64 = 0:224;
        pbl_ba: u64 = 0:320, 61;
        pbl_buf_pg_sz: u8 = 0:508, 4;
    }

    pub struct Eqc[64] {
        eqe_hop_num: u8 = 0:2, 2;
        eqe_ba_pg_sz: u8 = 0:32, 4;
        eqe_buf_pg_sz: u8 = 0:36, 4;
        eqe_ba: u64 = 0:128, 61;
        shift: u8 = 0:192;
        is_eqe_size_64: bool = 0:340;
    }

    // A mailbox command's input: the number of its object, and then the mailbox. In a mask, a
    // clear bit asks for the new context's bit.

    pub struct Tag[4] {
        tag: u32 = 0;
    }

    pub struct ModifyQp[1028] {
        tag: u32 = 0;
        qpc: Qpc = 4;
        mask: [u8; 512] = 516;
    }

    pub struct CreateCq[68] {
        tag: u32 = 0;
        cqc: Cqc = 4;
    }

    pub struct ModifyCq[132] {
        tag: u32 = 0;
        cqc: Cqc = 4;
        mask: [u8; 64] = 68;
    }

    pub struct CreateSrq[68] {
        tag: u32 = 0;
        srqc: Srqc = 4;
    }

    pub struct ModifySrq[132] {
        tag: u32 = 0;
        srqc: Srqc = 4;
        mask: [u8; 64] = 68;
    }

    pub struct CreateMpt[68] {
        tag: u32 = 0;
        mpt: Mpt = 4;
    }

    pub struct CreateEq[68] {
        tag: u32 = 0;
        eqc: Eqc = 4;
    }
}

/// A context with the changes that a mask lets through.
pub fn merged<const N: usize>(old: &[u8; N], new: &[u8; N], mask: &[u8; N]) -> [u8; N] {
    std::array::from_fn(|at| old[at] & mask[at] | new[at] & !mask[at])
}
