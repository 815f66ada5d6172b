//! What lies in rings: work requests, completions and events; and the doorbells for them
//! (`qp.h`, `cq.h`, `device.h`).

use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, layout};

/// A send queue is made of basic blocks of 64 bytes.
pub const LOG_WQE_BB: u8 = 6;
/// WQEs are made of segments of this many bytes, also called octwords.
pub const WQE_DS: usize = 16;
/// This key ends a scatter list.
pub const TERMINATE_SCATTER_LIST_LKEY: u32 = 0x100;
/// Stands for "none" in a 24-bit field.
pub const NONE_24: u32 = 0xff_ffff;

codes! {
    pub enum WqeOpcode: u8 {
        NOP = 0x00,
        SEND_INVAL = 0x01,
        RDMA_WRITE = 0x08,
        RDMA_WRITE_IMM = 0x09,
        SEND = 0x0a,
        SEND_IMM = 0x0b,
        LSO = 0x0e,
        RDMA_READ = 0x10,
        ATOMIC_CS = 0x11,
        ATOMIC_FA = 0x12,
        UMR = 0x25,
    }

    pub enum CqeOpcode: u8 {
        REQ = 0,
        RESP_WR_IMM = 1,
        RESP_SEND = 2,
        RESP_SEND_IMM = 3,
        RESP_SEND_INV = 4,
        RESIZE_CQ = 5,
        REQ_ERR = 13,
        RESP_ERR = 14,
    }

    pub enum Syndrome: u8 {
        LOCAL_LENGTH_ERR = 0x01,
        LOCAL_QP_OP_ERR = 0x02,
        LOCAL_PROT_ERR = 0x04,
        WR_FLUSH_ERR = 0x05,
        MW_BIND_ERR = 0x06,
        BAD_RESP_ERR = 0x10,
        LOCAL_ACCESS_ERR = 0x11,
        REMOTE_INVAL_REQ_ERR = 0x12,
        REMOTE_ACCESS_ERR = 0x13,
        REMOTE_OP_ERR = 0x14,
        TRANSPORT_RETRY_EXC_ERR = 0x15,
        RNR_RETRY_EXC_ERR = 0x16,
    }

    pub enum EventType: u8 {
        COMP = 0x00,
        COMM_EST = 0x02,
        SQ_DRAINED = 0x03,
        CQ_ERROR = 0x04,
        WQ_CATAS_ERROR = 0x05,
        PORT_CHANGE = 0x09,
        CMD = 0x0a,
        WQ_INVAL_REQ_ERROR = 0x10,
        WQ_ACCESS_ERROR = 0x11,
        SRQ_CATAS_ERROR = 0x12,
        SRQ_LAST_WQE = 0x13,
        SRQ_RQ_LIMIT = 0x14,
    }

    /// When a UMR fails because of its key's state.
    pub enum UmrCheck: u8 {
        FAIL_IF_NOT_FREE = 1,
        FAIL_IF_FREE = 2,
    }
}

layout! {
    pub struct CtrlSeg[0x80] {
        wqe_index: u16 = 0x08;
        opcode: WqeOpcode = 0x18;
        qpn: u32 = 0x20, 24;
        ds: u8 = 0x38;
        fence_mode: u8 = 0x58, 3;
        cq_update: bool = 0x5c;
        solicited: bool = 0x5e;
        /// Immediate data, the key to invalidate, or a UMR's key.
        imm: u32 = 0x60;
    }

    pub struct XrcSeg[0x80] {
        xrc_srqn: u32 = 0x08, 24;
    }

    /// A datagram's address vector.
    pub struct Av[0x180] {
        qkey: u32 = 0x00;
        dqp: u32 = 0x48, 24;
        eth_prio: u8 = 0x64, 3;
        udp_sport: u16 = 0x70;
        rmac: MacAddress = 0xa0;
        tclass: u8 = 0xd0;
        hop_limit: u8 = 0xd8;
        src_addr_index: u8 = 0xe4;
        flow_label: u32 = 0xec, 20;
        rgid: [u8; 16] = 0x100;
    }

    pub struct RaddrSeg[0x80] {
        raddr: u64 = 0x00;
        rkey: u32 = 0x40;
    }

    pub struct AtomicSeg[0x80] {
        swap_add: u64 = 0x00;
        compare: u64 = 0x40;
    }

    /// A pointer to data, the header of inline data, or a KLM entry.
    pub struct DataSeg[0x80] {
        is_inline: bool = 0x00;
        byte_count: u32 = 0x01, 31;
        /// In a KLM entry, the count has the whole word.
        klm_byte_count: u32 = 0x00;
        lkey: u32 = 0x20;
        addr: u64 = 0x40;
    }

    pub struct EthSeg[0x80] {
        l4_csum: bool = 0x20;
        l3_csum: bool = 0x21;
        mss: u16 = 0x32, 14;
        insert_vlan: bool = 0x60;
        /// With `insert_vlan`, these two take the place of the inline header.
        svlan: bool = 0x6f;
        vlan_tci: u16 = 0x70;
        inline_hdr_sz: u16 = 0x66, 10;
    }

    pub struct UmrCtrlSeg[0x180] {
        is_inline: bool = 0x00;
        check_free: UmrCheck = 0x01, 2;
        translation_offset_en: bool = 0x03;
        check_qpn: bool = 0x04;
        xlt_octowords: u16 = 0x20;
        xlt_offset: u16 = 0x30;
        // The mask: which fields of the key to change.
        free: bool = 0x62;
        a: bool = 0x6a;
        rw: bool = 0x6b;
        rr: bool = 0x6c;
        lw: bool = 0x6d;
        lr: bool = 0x6e;
        qpn: bool = 0x71;
        key: bool = 0x72;
        en_rinval: bool = 0x77;
        pd: bool = 0x78;
        start_addr: bool = 0x79;
        page_size: bool = 0x7e;
        length: bool = 0x7f;
        xlt_offset_47_16: u32 = 0x80;
    }

    pub struct SrqNextSeg[0x80] {
        next_wqe_index: u16 = 0x10;
    }

    pub struct Cqe[0x200] {
        rss_hash_result: u32 = 0x60;
        rss_l4_type: u8 = 0x80, 2;
        rss_ip_type: u8 = 0x84, 2;
        check_sum: u16 = 0xa0;
        grh: u8 = 0xc2, 2;
        roce_l3_type: u8 = 0xc6, 2;
        rqpn: u32 = 0xc8, 24;
        l4_ok: bool = 0xe5;
        l3_ok: bool = 0xe6;
        l2_ok: bool = 0xe7;
        l4_hdr_type: u8 = 0xe9, 3;
        l3_hdr_type: u8 = 0xec, 2;
        has_vlan: bool = 0xef;
        vlan_info: u16 = 0xf0;
        /// The driver's `srqn`.
        user_index: u32 = 0x108, 24;
        /// Immediate data, the invalidated key, or the P_Key.
        immediate: u32 = 0x120;
        byte_cnt: u32 = 0x160;
        timestamp: u64 = 0x180;
        /// In an error completion, in place of the timestamp.
        syndrome: Syndrome = 0x1b8;
        wqe_opcode: WqeOpcode = 0x1c0;
        /// For an Ethernet RQ, the flow tag.
        qpn: u32 = 0x1c8, 24;
        wqe_counter: u16 = 0x1e0;
        opcode: CqeOpcode = 0x1f8, 4;
        scatter_64: bool = 0x1fc;
        scatter_32: bool = 0x1fd;
        solicited: bool = 0x1fe;
        owner: bool = 0x1ff;
    }

    pub struct Eqe[0x200] {
        event_type: EventType = 0x08;
        sub_type: u8 = 0x18;
        cmd_vector: u32 = 0x100;
        error_cqn: u32 = 0x108, 24;
        port: u8 = 0x140, 4;
        cq_syndrome: u8 = 0x158;
        /// The CQ of a completion event, or the QP or SRQ of an error.
        number: u32 = 0x1c8, 24;
        owner: bool = 0x1ff;
    }

    pub struct CqDoorbell[0x40] {
        solicited_only: bool = 0x07;
        consumer_index: u32 = 0x08, 24;
        cqn: u32 = 0x28, 24;
    }

    pub struct EqDoorbell[0x20] {
        eqn: u8 = 0x00;
        consumer_index: u32 = 0x08, 24;
    }
}
