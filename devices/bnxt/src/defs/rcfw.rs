//! The commands of the RoCE firmware. Inputs start with a [`CmdqBase`].

use firmware_model::command::Reason;
use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

codes! {
    pub enum RcfwStatus: u16 {
        SUCCESS = 0,
        FAIL = 1,
        RESOURCES = 2,
        INVALID_CMD = 3,
        NOT_IMPLEMENTED = 4,
        INVALID_PARAMETER = 5,
        HARDWARE_ERROR = 6,
        INTERNAL_ERROR = 7,
    }

    pub enum QpType: u8 {
        QP1 = 1,
        RC = 2,
        UD = 4,
        RAW_ETHERTYPE = 6,
        GSI = 7,
    }

    pub enum QpState: u8 {
        RESET = 0,
        INIT = 1,
        RTR = 2,
        RTS = 3,
        SQD = 4,
        SQE = 5,
        ERR = 6,
    }

    pub enum NetworkType: u8 {
        ROCEV1 = 0,
        ROCEV2_IPV4 = 2,
        ROCEV2_IPV6 = 3,
    }

    pub enum MrwType: u8 {
        MR = 0,
        PMR = 1,
        MW_TYPE1 = 2,
        MW_TYPE2A = 3,
        MW_TYPE2B = 4,
    }
}

impl From<Reason> for RcfwStatus {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::UnknownCommand => Self::INVALID_CMD,
            Reason::BadParameter | Reason::NoSuchObject => Self::INVALID_PARAMETER,
            Reason::BadQpState => Self::FAIL,
            Reason::Exhausted => Self::RESOURCES,
            Reason::Status(code) => Self(code),
        }
    }
}

little_endian_layout! {
    pub struct CmdqInit[16] {
        cmdq_pbl: u64 = 0;
        cmdq_lvl: u8 = 8, 2;
        cmdq_size: u32 = 8:2, 14;
        creq_ring_id: u16 = 10;
        prod_idx: u32 = 12, 16;
        is_first: bool = 15:7;
    }

    /// Its sizes count slots of 16 bytes.
    pub struct CmdqBase[16] {
        opcode: u8 = 0;
        cmd_size: u8 = 1;
        cookie: u16 = 4;
        resp_size: u8 = 6;
        resp_addr: u64 = 8;
    }

    /// Comes before a command that has extensions after it.
    pub struct TlvHeader[16] {
        cmd_discr: u16 = 0;
        total_size: u8 = 8;
    }

    /// The input of a command that names one object.
    pub struct Cid[24] {
        cid: u32 = 16;
    }

    /// A reply without a side buffer is the CREQ entry itself.
    pub struct Xid[16] {
        xid: u32 = 4;
    }

    pub struct CreqReply[16] {
        kind: u8 = 0, 6;
        status: RcfwStatus = 1, 8;
        cookie: u16 = 2;
        event: u8 = 9;
    }

    pub struct QueryVersionOut[16] {
        fw_maj: u8 = 4;
        intf: [u8; 3] = 12;
    }

    pub struct QueryFuncOut[160] {
        max_mr_size: u64 = 8;
        max_qp: u32 = 16;
        max_qp_wr: u16 = 20;
        max_cq: u32 = 24;
        max_cqe: u32 = 28;
        max_pd: u32 = 32;
        max_sge: u8 = 36;
        max_srq_sge: u8 = 37;
        max_qp_rd_atom: u8 = 38;
        max_qp_init_rd_atom: u8 = 39;
        max_mr: u32 = 40;
        max_mw: u32 = 44;
        max_ah: u32 = 52;
        max_srq_wr: u32 = 60;
        max_pkeys: u32 = 64;
        max_inline_data: u32 = 68;
        l2_db_space_size: u8 = 73;
        max_srq: u16 = 74;
        max_gid: u32 = 76;
        max_dpi: u32 = 128;
    }

    pub struct RoceStatsOut[368] {
        to_retransmits: u64 = 16;
        seq_err_naks_rcvd: u64 = 24;
        max_retry_exceeded: u64 = 32;
        rnr_naks_rcvd: u64 = 40;
        missing_resp: u64 = 48;
        bad_resp_err: u64 = 64;
        local_qp_op_err: u64 = 72;
        local_protection_err: u64 = 80;
        mem_mgmt_op_err: u64 = 88;
        remote_invalid_req_err: u64 = 96;
        remote_access_err: u64 = 104;
        remote_op_err: u64 = 112;
        dup_req: u64 = 120;
        res_oos_drop_count: u64 = 328;
    }

    pub struct ModifyCcIn[56] {
        modify_mask: u32 = 16;
        enable_cc: u8 = 20;
        g: u8 = 21;
        num_phases_per_state: u8 = 22;
        pkts_per_phase: u8 = 23;
        init_cr: u16 = 24;
        init_tr: u16 = 26;
        tos_ecn: u8 = 28, 2;
        tos_dscp: u8 = 28:2, 6;
        alt_vlan_pcp: u8 = 29;
        alt_tos_dscp: u8 = 30;
        rtt: u16 = 32;
        tcp_cp: u16 = 34;
        cc_mode: u8 = 36;
        tx_queue: u8 = 37;
        inactivity_th: u16 = 38;
        time_per_phase: u8 = 40;
    }

    pub struct QueryCcOut[32] {
        enable_cc: u8 = 8;
        tos_ecn: u8 = 9, 2;
        tos_dscp: u8 = 9:2, 6;
        g: u8 = 10;
        num_phases_per_state: u8 = 11;
        init_cr: u16 = 12;
        init_tr: u16 = 14;
        alt_vlan_pcp: u8 = 16;
        alt_tos_dscp: u8 = 17;
        cc_mode: u8 = 18;
        tx_queue: u8 = 19;
        rtt: u16 = 20;
        tcp_cp: u16 = 22;
        inactivity_th: u16 = 24;
        pkts_per_phase: u8 = 26;
        time_per_phase: u8 = 27;
    }

    /// CREATE_QP1 has the same fields.
    pub struct CreateQpIn[80] {
        qp_handle: u64 = 16;
        srq_used: bool = 24:0;
        force_completion: bool = 24:1;
        variable_sized_wqe_enabled: bool = 24:4;
        qp_type: QpType = 28;
        sq_lvl: u8 = 29, 4;
        sq_pg_size: u8 = 29:4, 4;
        rq_lvl: u8 = 30, 4;
        rq_pg_size: u8 = 30:4, 4;
        dpi: u32 = 32;
        sq_size: u32 = 36;
        rq_size: u32 = 40;
        scq_cid: u32 = 48;
        rcq_cid: u32 = 52;
        srq_cid: u32 = 56;
        pd_id: u32 = 60;
        sq_pbl: u64 = 64;
        rq_pbl: u64 = 72;
    }

    pub struct ModifyQpIn[112] {
        modify_mask: u32 = 16;
        qp_cid: u32 = 20;
        new_state: QpState = 24, 4;
        network_type: NetworkType = 24:6, 2;
        access: u8 = 25;
        pkey: u16 = 26;
        qkey: u32 = 28;
        dgid: [u8; 16] = 32;
        flow_label: u32 = 48;
        sgid_index: u16 = 52;
        hop_limit: u8 = 54;
        traffic_class: u8 = 55;
        dest_mac: MacAddress = 56;
        path_mtu: u8 = 63:4, 4;
        timeout: u8 = 64;
        retry_cnt: u8 = 65;
        rnr_retry: u8 = 66;
        min_rnr_timer: u8 = 67;
        rq_psn: u32 = 68, 24;
        sq_psn: u32 = 72, 24;
        max_rd_atomic: u8 = 76;
        max_dest_rd_atomic: u8 = 77;
        /// In slots of 16 bytes.
        sq_size: u32 = 80;
        rq_size: u32 = 84;
        sq_sge: u16 = 88;
        rq_sge: u16 = 90;
        max_inline_data: u32 = 92;
        dest_qp_id: u32 = 96, 24;
    }

    pub struct QueryQpOut[104] {
        xid: u32 = 8;
        state: QpState = 12, 4;
        access: u8 = 13;
        qkey: u32 = 16;
        dgid: [u8; 16] = 24;
        flow_label: u32 = 40;
        sgid_index: u16 = 44;
        hop_limit: u8 = 46;
        traffic_class: u8 = 47;
        dest_mac: MacAddress = 48;
        path_mtu: u8 = 55:4, 4;
        timeout: u8 = 56;
        retry_cnt: u8 = 57;
        rnr_retry: u8 = 58;
        min_rnr_timer: u8 = 59;
        rq_psn: u32 = 60;
        sq_psn: u32 = 64;
        max_rd_atomic: u8 = 68;
        max_dest_rd_atomic: u8 = 69;
        sq_sge: u16 = 80;
        rq_sge: u16 = 82;
        max_inline_data: u32 = 84;
        dest_qp_id: u32 = 88;
    }

    pub struct CreateSrqIn[48] {
        srq_handle: u64 = 16;
        lvl: u8 = 24, 2;
        pg_size: u8 = 24:2, 3;
        eventq_id: u16 = 26, 12;
        srq_size: u16 = 28;
        dpi: u32 = 32;
        pd_id: u32 = 36;
        pbl: u64 = 40;
    }

    pub struct QuerySrqOut[32] {
        xid: u32 = 8;
        srq_limit: u16 = 12;
    }

    pub struct CreateCqIn[48] {
        cq_handle: u64 = 16;
        lvl: u8 = 24, 2;
        pg_size: u8 = 24:2, 3;
        cnq_id: u16 = 28, 12;
        dpi: u32 = 32;
        cq_size: u32 = 36;
        pbl: u64 = 40;
    }

    pub struct ResizeCqIn[40] {
        cq_cid: u32 = 16;
        lvl: u8 = 20, 2;
        pg_size: u8 = 20:2, 3;
        new_cq_size: u32 = 20:5, 24;
        new_pbl: u64 = 24;
    }

    pub struct DestroyCqOut[16] {
        xid: u32 = 4;
        total_cnq_events: u16 = 12;
    }

    pub struct AllocateMrwIn[32] {
        mrw_flags: MrwType = 24, 4;
        pd_id: u32 = 28;
    }

    pub struct DeallocateKeyIn[24] {
        key: u32 = 20;
    }

    pub struct RegisterMrIn[48] {
        lvl: u8 = 16, 2;
        log2_pg_size: u8 = 16:2, 5;
        access: u8 = 17;
        key: u32 = 20;
        pbl: u64 = 24;
        va: u64 = 32;
        mr_size: u64 = 40;
    }

    /// ADD_GID and MODIFY_GID.
    pub struct GidIn[48] {
        /// With its bytes reversed.
        gid: [u8; 16] = 16;
        /// With each pair of bytes swapped.
        src_mac: [u8; 6] = 32;
        vlan_id: u16 = 38, 12;
        vlan_en: bool = 39:7;
        /// Only in MODIFY_GID.
        gid_index: u16 = 42;
    }

    pub struct DeleteGidIn[24] {
        gid_index: u16 = 16;
    }

    pub struct CreateAhIn[64] {
        dgid: [u8; 16] = 24;
        network_type: NetworkType = 40;
        hop_limit: u8 = 41;
        sgid_index: u16 = 42;
        flow_label: u32 = 44, 20;
        pd_id: u32 = 48;
        dest_mac: MacAddress = 56;
        traffic_class: u8 = 62;
    }
}
