//! The contexts of the card's objects (`mlx5_ifc.h`, `qp.h`).

use firmware_model::ethernet::MacAddress;
use firmware_model::mellanox::QpState;
use firmware_model::{codes, layout};

codes! {
    pub enum ServiceType: u8 {
        RC = 0x0,
        UC = 0x1,
        UD = 0x2,
        XRC = 0x3,
        DCI = 0x5,
        QP0 = 0x7,
        QP1 = 0x8,
        REG_UMR = 0xc,
    }

    pub enum RqType: u8 {
        NON_ZERO_RQ = 0,
        SRQ_RQ = 1,
        ZERO_LEN_RQ = 3,
    }

    /// Of an SQ, an RQ or an RMP.
    pub enum QueueState: u8 {
        RST = 0,
        RDY = 1,
        ERR = 3,
    }

    pub enum AccessMode: u8 {
        PA = 0,
        MTT = 1,
        KLMS = 2,
        KSM = 3,
    }

    pub enum PathState: u8 {
        ARMED = 0,
        REARM = 1,
        MIGRATED = 3,
    }

    pub enum HashFunction: u8 {
        NONE = 0,
        INVERTED_XOR8 = 1,
        TOEPLITZ = 2,
    }

    pub enum DestinationType: u8 {
        FLOW_TABLE = 1,
        TIR = 2,
    }
}

/// The low bits of an MTT say what its page allows.
pub const MTT_READ: u64 = 1 << 0;
pub const MTT_PRESENT: u64 = MTT_READ | 1 << 1;

/// The bits of `opt_param_mask` that are this family's own.
pub const OPTPAR_DRAIN_SIGERR: u32 = 1 << 11;
pub const OPTPAR_PRI_PORT: u32 = 1 << 16;
pub const OPTPAR_COUNTER_SET_ID: u32 = 1 << 25;

layout! {
    pub struct Eqc[0x200] {
        page_offset: u8 = 0x54, 6;
        log_eq_size: u8 = 0x63, 5;
        uar_page: u32 = 0x68, 24;
        intr: u16 = 0xb4, 12;
        log_page_size: u8 = 0xc3, 5;
        consumer_counter: u32 = 0x148, 24;
        producer_counter: u32 = 0x168, 24;
    }

    pub struct Cqc[0x200] {
        status: u8 = 0x0, 4;
        dbr_umem_valid: bool = 0x6;
        cqe_sz: u8 = 0x8, 3;
        /// Overruns are ignored.
        oi: bool = 0xe;
        dbr_umem_id: u32 = 0x20;
        page_offset: u8 = 0x54, 6;
        log_cq_size: u8 = 0x63, 5;
        uar_page: u32 = 0x68, 24;
        cq_period: u16 = 0x84, 12;
        cq_max_count: u16 = 0x90;
        c_eqn: u32 = 0xa0;
        log_page_size: u8 = 0xc3, 5;
        last_notified_index: u32 = 0x108, 24;
        producer_counter: u32 = 0x168, 24;
        dbr_addr: u64 = 0x1c0;
    }

    pub struct Mkc[0x200] {
        free: bool = 0x1;
        access_mode_4_2: u8 = 0x3, 3;
        umr_en: bool = 0x10;
        a: bool = 0x11;
        rw: bool = 0x12;
        rr: bool = 0x13;
        lw: bool = 0x14;
        lr: bool = 0x15;
        access_mode_1_0: AccessMode = 0x16, 2;
        qpn: u32 = 0x20, 24;
        mkey_7_0: u8 = 0x38;
        length64: bool = 0x60;
        bsf_en: bool = 0x61;
        en_rinval: bool = 0x67;
        pd: u32 = 0x68, 24;
        start_addr: u64 = 0x80;
        /// The driver's `len`.
        length: u64 = 0xc0;
        translations_octword_size: u32 = 0x1a0;
        log_page_size: u8 = 0x1da, 6;
    }

    /// An address path.
    pub struct Ads[0x160] {
        pkey_index: u16 = 0x10;
        grh: bool = 0x28;
        mlid: u8 = 0x29, 7;
        rlid: u16 = 0x30;
        ack_timeout: u8 = 0x40, 5;
        src_addr_index: u8 = 0x48;
        hop_limit: u8 = 0x58;
        tclass: u8 = 0x64;
        flow_label: u32 = 0x6c, 20;
        rgid_rip: [u8; 16] = 0x80;
        udp_sport: u16 = 0x110;
        eth_prio: u8 = 0x121, 3;
        sl: u8 = 0x124, 4;
        vhca_port_num: u8 = 0x128;
        rmac: MacAddress = 0x130;
    }

    pub struct Qpc[0x740] {
        state: QpState = 0x0, 4;
        st: ServiceType = 0x8;
        pm_state: PathState = 0x13, 2;
        offloads_rendezvous: bool = 0x1b;
        wq_signature: bool = 0x20;
        block_lb_mc: bool = 0x21;
        drain_sigerr: bool = 0x25;
        pd: u32 = 0x28, 24;
        mtu: u8 = 0x40, 3;
        log_msg_max: u8 = 0x43, 5;
        log_rq_size: u8 = 0x49, 4;
        log_rq_stride: u8 = 0x4d, 3;
        no_sq: bool = 0x50;
        log_sq_size: u8 = 0x51, 4;
        counter_set_id: u8 = 0x60;
        uar_page: u32 = 0x68, 24;
        user_index: u32 = 0x88, 24;
        log_page_size: u8 = 0xa3, 5;
        remote_qpn: u32 = 0xa8, 24;
        primary_address_path: Ads = 0xc0;
        secondary_address_path: Ads = 0x220;
        log_sra_max: u8 = 0x388, 3;
        retry_count: u8 = 0x38d, 3;
        rnr_retry: u8 = 0x390, 3;
        next_send_psn: u32 = 0x3c8, 24;
        cqn_snd: u32 = 0x3e8, 24;
        deth_sqpn: u32 = 0x408, 24;
        log_rra_max: u8 = 0x488, 3;
        rre: bool = 0x490;
        rwe: bool = 0x491;
        rae: bool = 0x492;
        page_offset: u8 = 0x494, 6;
        min_rnr_nak: u8 = 0x4a3, 5;
        next_rcv_psn: u32 = 0x4a8, 24;
        xrcd: u32 = 0x4c8, 24;
        cqn_rcv: u32 = 0x4e8, 24;
        dbr_addr: u64 = 0x500;
        q_key: u32 = 0x540;
        rq_type: RqType = 0x565, 3;
        srqn_rmpn_xrqn: u32 = 0x568, 24;
        hw_sq_wqebb_counter: u16 = 0x5a0;
        hw_rq_counter: u32 = 0x5c0;
        /// Scatter to CQE, in units of 32 bytes.
        cs_res: u8 = 0x638;
        dbr_umem_valid: bool = 0x683;
        dbr_umem_id: u32 = 0x720;
    }

    pub struct Dctc[0x200] {
        state: u8 = 0x4, 4;
        user_index: u32 = 0x28, 24;
        cqn: u32 = 0x48, 24;
        counter_set_id: u8 = 0x60;
        rre: bool = 0x6c;
        rwe: bool = 0x6d;
        rae: bool = 0x6e;
        cs_res: u8 = 0x88;
        min_rnr_nak: u8 = 0x93, 5;
        srqn_xrqn: u32 = 0xa8, 24;
        pd: u32 = 0xc8, 24;
        tclass: u8 = 0xe0;
        flow_label: u32 = 0xec, 20;
        dc_access_key: u64 = 0x100;
        mtu: u8 = 0x145, 3;
        pkey_index: u16 = 0x150;
        my_addr_index: u8 = 0x168;
        hop_limit: u8 = 0x178;
        eth_prio: u8 = 0x1b5, 3;
    }

    pub struct XrcSrqc[0x200] {
        log_xrc_srq_size: u8 = 0x4, 4;
        log_rq_stride: u8 = 0x25, 3;
        xrcd: u32 = 0x28, 24;
        page_offset: u8 = 0x40, 6;
        cqn: u32 = 0x48, 24;
        log_page_size: u8 = 0x82, 6;
        user_index: u32 = 0x88, 24;
        pd: u32 = 0xc8, 24;
        lwm: u16 = 0xe0;
        dbr_addr: u64 = 0x140;
    }

    pub struct Wq[0x600] {
        wq_type: u8 = 0x0, 4;
        wq_signature: bool = 0x4;
        page_offset: u8 = 0x2b, 5;
        lwm: u16 = 0x30;
        pd: u32 = 0x48, 24;
        uar_page: u32 = 0x68, 24;
        dbr_addr: u64 = 0x80;
        hw_counter: u32 = 0xc0;
        log_wq_stride: u8 = 0x10c, 4;
        log_wq_pg_sz: u8 = 0x113, 5;
        log_wq_sz: u8 = 0x11b, 5;
        dbr_umem_valid: bool = 0x120;
        wq_umem_valid: bool = 0x121;
        dbr_umem_id: u32 = 0x140;
        wq_umem_id: u32 = 0x160;
        wq_umem_offset: u64 = 0x180;
    }

    /// `sqc` and `rqc`, overlaid.
    pub struct Wqc[0x780] {
        sq_flush_in_error_en: bool = 0x3;
        /// VLAN stripping is disabled.
        rq_vsd: bool = 0x3;
        rq_mem_rq_type: u8 = 0x4, 4;
        state: QueueState = 0x8, 4;
        rq_flush_in_error_en: bool = 0xd;
        user_index: u32 = 0x28, 24;
        cqn: u32 = 0x48, 24;
        rq_counter_set_id: u8 = 0x60;
        sq_packet_pacing_rate_limit_index: u16 = 0xf0;
        sq_tis_num_0: u32 = 0x168, 24;
        wq: Wq = 0x180;
    }

    pub struct RxHash[0x180] {
        rx_hash_toeplitz_key: [u8; 40] = 0x0;
        l3_is_ipv6: bool = 0x140;
        l4_is_udp: bool = 0x141;
        l4_dport: bool = 0x15c;
        l4_sport: bool = 0x15d;
        dst_ip: bool = 0x15e;
        src_ip: bool = 0x15f;
    }

    pub struct Tirc[0x780] {
        is_indirect: bool = 0x23;
        inline_rqn: u32 = 0xe8, 24;
        rx_hash_symmetric: bool = 0x100;
        indirect_table: u32 = 0x108, 24;
        rx_hash_fn: HashFunction = 0x120, 4;
        /// The driver's `self_lb_block`, whose bits allow loopback within a transport domain.
        self_lb_multicast: bool = 0x126;
        self_lb_unicast: bool = 0x127;
        transport_domain: u32 = 0x128, 24;
        hash: RxHash = 0x140;
    }

    /// `fte_match_set_lyr_2_4`: a packet's headers, a rule's value or a group's mask.
    pub struct MatchSet[0x200] {
        smac: MacAddress = 0x0;
        ethertype: u16 = 0x30;
        dmac: MacAddress = 0x40;
        first_tci: u16 = 0x70;
        ip_protocol: u8 = 0x80;
        ip_dscp_ecn: u8 = 0x88;
        cvlan_tag: bool = 0x90;
        svlan_tag: bool = 0x91;
        frag: bool = 0x92;
        ip_version: u8 = 0x93, 4;
        tcp_flags: u16 = 0x97, 9;
        tcp_sport: u16 = 0xa0;
        tcp_dport: u16 = 0xb0;
        ttl_hoplimit: u8 = 0xd8;
        udp_sport: u16 = 0xe0;
        udp_dport: u16 = 0xf0;
        src_ip: [u8; 16] = 0x100;
        dst_ip: [u8; 16] = 0x180;
    }
}
