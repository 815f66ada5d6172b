//! What lies in rings: work requests, completions and events; and the doorbells for them
//! (`qp.h`, `cq.h`, `device.h`).

use firmware_model::ethernet::MacAddress;
use firmware_model::mellanox::{CqFault, EventType, PortChange, Syndrome, WqeOpcode};
use firmware_model::{codes, layout};

use super::TmOp;

/// A send queue is made of basic blocks of 64 bytes.
pub const LOG_WQE_BB: u8 = 6;
/// Stands for "none" in a 24-bit field.
pub const NONE_24: u32 = 0xff_ffff;

codes! {
    pub enum CqeOpcode: u8 {
        REQ = 0,
        RESP_WR_IMM = 1,
        RESP_SEND = 2,
        RESP_SEND_IMM = 3,
        RESP_SEND_INV = 4,
        RESIZE_CQ = 5,
        NO_PACKET = 6,
        SIG_ERR = 12,
        REQ_ERR = 13,
        RESP_ERR = 14,
    }

    /// When a UMR fails because of its key's state.
    pub enum UmrCheck: u8 {
        FAIL_IF_NOT_FREE = 1,
        FAIL_IF_FREE = 2,
    }
}

layout! {
    pub struct CtrlSeg[0x80] {
        /// For a masked atomic, this plus two is the logarithm of its size.
        opmod_size: u8 = 0x05, 3;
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

    /// The address vector of a datagram or of a DC request.
    pub struct Av[0x180] {
        qkey: u32 = 0x00;
        dc_key: u64 = 0x00;
        /// Without this it ends after `rlid`.
        is_extended: bool = 0x40;
        dqp: u32 = 0x48, 24;
        eth_prio: u8 = 0x64, 3;
        sl: u8 = 0x64, 4;
        mlid: u8 = 0x69, 7;
        /// For RoCE, the UDP source port.
        rlid: u16 = 0x70;
        rmac: MacAddress = 0xa0;
        tclass: u8 = 0xd0;
        hop_limit: u8 = 0xd8;
        grh: bool = 0xe1;
        src_addr_index: u8 = 0xe4;
        flow_label: u32 = 0xec, 20;
        rgid: [u8; 16] = 0x100;
    }

    /// An entry of an indirect key.
    pub struct Klm[0x80] {
        bcount: u32 = 0x00;
        key: u32 = 0x20;
        va: u64 = 0x40;
    }

    /// Starts an interleaved key's list, where a KLM would be.
    pub struct RepeatBlock[0x80] {
        op: u32 = 0x20;
        num_ent: u16 = 0x70;
    }

    pub struct RepeatEntry[0x80] {
        stride: u16 = 0x00;
        byte_count: u16 = 0x10;
        memkey: u32 = 0x20;
        va: u64 = 0x40;
    }

    /// One side's T10-DIF settings.
    pub struct BsfInline[0x80] {
        valid: bool = 0x00;
        dif_apptag: u16 = 0x10;
        dif_reftag: u32 = 0x20;
        sig_type: u8 = 0x40;
        seed: bool = 0x4c;
        inc_reftag: bool = 0x69;
        appref_escape: bool = 0x6e;
        apptag_escape: bool = 0x6f;
    }

    /// A key's signature settings: the byte stream format.
    pub struct Bsf[0x200] {
        /// Both sides have the memory's block size.
        sbs: bool = 0x03;
        check_byte_mask: u8 = 0x08;
        copy_byte_mask: u8 = 0x10;
        /// In place of that, without `sbs`.
        wire_bs_selector: u8 = 0x10;
        mem_bs_selector: u8 = 0x18;
        w_bfs: u8 = 0x40;
        w_psv: u32 = 0x48, 24;
        m_bfs: u8 = 0x60;
        m_psv: u32 = 0x68, 24;
        w_inl: BsfInline = 0x100;
        m_inl: BsfInline = 0x180;
    }

    pub struct SetPsvSeg[0x80] {
        psv_index: u32 = 0x08, 24;
        transient_signature: u64 = 0x40;
    }

    /// The first 48 bytes of a `SIG_ERR` completion.
    pub struct SigErr[0x180] {
        expected_trans_sig: u32 = 0x80;
        actual_trans_sig: u32 = 0xa0;
        expected_reftag: u32 = 0xc0;
        actual_reftag: u32 = 0xe0;
        guard: bool = 0x102;
        apptag: bool = 0x103;
        reftag: bool = 0x104;
        is_in_memory: bool = 0x11f;
        mkey: u32 = 0x120;
        err_offset: u64 = 0x140;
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
        /// In its place, without `translation_offset_en`.
        bsf_octowords: u16 = 0x30;
        // The mask: which fields of the key to change.
        free: bool = 0x62;
        a: bool = 0x6a;
        rw: bool = 0x6b;
        rr: bool = 0x6c;
        lw: bool = 0x6d;
        lr: bool = 0x6e;
        qpn: bool = 0x71;
        key: bool = 0x72;
        bsf_en: bool = 0x73;
        en_sigerr: bool = 0x76;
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
        /// These two are for an operation on a list of tags.
        tm_success: bool = 0x00;
        hw_phase_cnt: u16 = 0x20;
        rss_hash_result: u32 = 0x60;
        rss_l4_type: u8 = 0x80, 2;
        rss_ip_type: u8 = 0x84, 2;
        ml_path: u8 = 0x89, 7;
        check_sum: u16 = 0xa0;
        slid: u16 = 0xb0;
        grh: u8 = 0xc2, 2;
        sl: u8 = 0xc4, 4;
        /// In place of `sl`.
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
        is_tm: bool = 0x147;
        app_op: TmOp = 0x148;
        app_info: u16 = 0x150;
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
        sub_type: PortChange = 0x18;
        cmd_vector: u32 = 0x100;
        error_cqn: u32 = 0x108, 24;
        /// Signed: the driver takes pages back if it is negative.
        num_pages: u32 = 0x120;
        module_status: u8 = 0x11c, 4;
        module_error_type: u8 = 0x134, 4;
        sensor_warning_lsb: u64 = 0x140;
        port: u8 = 0x140, 4;
        cq_syndrome: CqFault = 0x158;
        /// A page fault is in a peer's request, and not in a WQE.
        is_rdma_fault: bool = 0x1f;
        wqe_index: u16 = 0x130;
        r_key: u32 = 0x120;
        /// In a WQE's fault. The other kind has its token in `number`.
        token: u32 = 0x160;
        rdma_op_len: u32 = 0x160;
        rdma_va: u64 = 0x180;
        pftype: u8 = 0x1c0;
        /// 0 for a QP, 1 for an RQ, 2 for an SQ, 3 for an SRQ.
        queue_type: u8 = 0x1a0;
        /// The CQ of a completion event, or the QP or SRQ of an error.
        number: u32 = 0x1c8, 24;
        owner: bool = 0x1ff;
    }

    pub struct CqDoorbell[0x40] {
        solicited_only: bool = 0x07;
        consumer_index: u32 = 0x08, 24;
        reserved: u8 = 0x20;
        cqn: u32 = 0x28, 24;
    }

    pub struct EqDoorbell[0x20] {
        eqn: u8 = 0x00;
        consumer_index: u32 = 0x08, 24;
    }
}
