//! Doorbells, and the entries of queues and of Ethernet's rings.

use firmware_model::ethernet::MacAddress;
use firmware_model::ib::Status;
use firmware_model::{codes, little_endian_layout};

codes! {
    pub enum DoorbellCommand: u8 {
        SQ = 0,
        RQ = 1,
        SRQ = 2,
        CQ = 3,
        CQ_NOTIFY = 4,
    }

    pub enum WqeOpcode: u8 {
        SEND = 0x0,
        SEND_WITH_INV = 0x1,
        SEND_WITH_IMM = 0x2,
        RDMA_WRITE = 0x3,
        RDMA_WRITE_WITH_IMM = 0x4,
        RDMA_READ = 0x5,
        ATOM_CMP_AND_SWAP = 0x6,
        ATOM_FETCH_AND_ADD = 0x7,
        FAST_REG_PMR = 0xa,
        BIND_MW = 0xc,
    }

    pub enum ReceiveOpcode: u8 {
        RECV_RDMA_WRITE_IMM = 0,
        RECV_SEND = 1,
        RECV_SEND_WITH_IMM = 2,
        RECV_SEND_WITH_INV = 3,
    }

    pub enum CqeStatus: u8 {
        SUCCESS = 0x00,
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
        REMOTE_ABORT_ERR = 0x22,
        GENERAL_ERR = 0x23,
    }

    pub enum EventType: u8 {
        PATH_MIG = 0x01,
        PATH_MIG_FAILED = 0x02,
        COMM_EST = 0x03,
        SQ_DRAINED = 0x04,
        WQ_CATAS_ERROR = 0x05,
        INV_REQ_LOCAL_WQ_ERROR = 0x06,
        LOCAL_WQ_ACCESS_ERROR = 0x07,
        SRQ_LIMIT_REACH = 0x08,
        SRQ_LAST_WQE_REACH = 0x09,
        SRQ_CATAS_ERROR = 0x0a,
        CQ_ACCESS_ERROR = 0x0b,
        CQ_OVERFLOW = 0x0c,
        DB_OVERFLOW = 0x12,
        MB = 0x13,
        FLR = 0x15,
        XRCD_VIOLATION = 0x16,
        INVALID_XRCETH = 0x17,
    }
}

impl From<Status> for CqeStatus {
    fn from(status: Status) -> Self {
        match status {
            Status::LocalLength => Self::LOCAL_LENGTH_ERR,
            Status::LocalQpOperation => Self::LOCAL_QP_OP_ERR,
            Status::LocalProtection => Self::LOCAL_PROT_ERR,
            Status::Flushed => Self::WR_FLUSH_ERR,
            Status::WindowBind => Self::MW_BIND_ERR,
            Status::BadResponse => Self::BAD_RESP_ERR,
            Status::LocalAccess => Self::LOCAL_ACCESS_ERR,
            Status::RemoteInvalidRequest => Self::REMOTE_INVAL_REQ_ERR,
            Status::RemoteAccess => Self::REMOTE_ACCESS_ERR,
            Status::RemoteOperation => Self::REMOTE_OP_ERR,
            Status::RetriesExceeded => Self::TRANSPORT_RETRY_EXC_ERR,
            Status::RnrRetriesExceeded => Self::RNR_RETRY_EXC_ERR,
        }
    }
}

little_endian_layout! {
    pub struct Doorbell[8] {
        tag: u32 = 0, 24;
        cmd: DoorbellCommand = 3, 4;
        /// This is the start of a whole request, with its own place for the producer index.
        is_direct_wqe: bool = 0:31;
        wqe_index: u16 = 0:15;
        pi: u16 = 4;
        ci: u32 = 4, 24;
        solicited_only: bool = 7:0;
    }

    pub struct EqDoorbell[8] {
        eqn: u8 = 0;
        is_ceq: bool = 0:17;
        ci: u32 = 4, 24;
    }

    pub struct Sge[16] {
        length: u32 = 0;
        lkey: u32 = 4;
        addr: u64 = 8;
    }

    /// After its first 32 bytes come two SGEs, inline data, or an SGE and an atomic's operands.
    pub struct Wqe[64] {
        opcode: WqeOpcode = 0, 5;
        cqe: bool = 0:8;
        fence: bool = 0:9;
        so: bool = 0:10;
        se: bool = 0:11;
        inline: bool = 0:12;
        msg_len: u32 = 4;
        inv_key_or_immtdata: u32 = 8;
        xrc_srqn: u32 = 12, 24;
        sge_num: u8 = 15;
        msg_start_sge_idx: u32 = 16, 24;
        is_inline_extended: bool = 0:159;
        rkey: u32 = 20;
        va: u64 = 24;
        fetchadd_swap_data: u64 = 48;
        cmp_data: u64 = 56;
    }

    pub struct UdWqe[64] {
        /// Inline data may take the upper half of the length.
        inline_len: u16 = 4;
        udpspn: u16 = 22;
        qkey: u32 = 24;
        dqpn: u32 = 28, 24;
        vlan: u16 = 32, 12;
        hoplimit: u8 = 34;
        tclass: u8 = 35;
        flow_label: u32 = 36, 20;
        sl: u8 = 0:308, 3;
        vlan_en: bool = 0:318;
        dmac: MacAddress = 40;
        sgid_index: u8 = 46;
        dgid: [u8; 16] = 48;
    }

    pub struct FastRegisterWqe[64] {
        pbl_ba: u64 = 4;
        length: u64 = 12;
        key: u32 = 20;
        va: u64 = 24;
        pbl_buf_pg_sz: u8 = 36:4, 4;
        atomic: bool = 36:11;
        rr: bool = 36:12;
        rw: bool = 36:13;
        lw: bool = 36:14;
    }

    pub struct BindWqe[64] {
        new_rkey: u32 = 8;
        length: u64 = 12;
        region_key: u32 = 20;
        va: u64 = 24;
        is_type_2: bool = 32:0;
        ra_en: bool = 32:2;
        rr_en: bool = 32:3;
        rw_en: bool = 32:4;
    }

    /// HIP09's entries have 32 more bytes, which stay unused.
    pub struct Cqe[32] {
        opcode: u8 = 0, 5;
        is_receive: bool = 0:6;
        status: CqeStatus = 1;
        wqe_idx: u16 = 2;
        rkey_immtdata: u32 = 4;
        xrc_srqn: u32 = 8, 24;
        lcl_qpn: u32 = 12, 24;
        sub_status: u8 = 15;
        byte_cnt: u32 = 16;
        smac: MacAddress = 20;
        port_type: u8 = 0:208, 2;
        vid: u16 = 0:210, 12;
        vid_vld: bool = 0:222;
        rmt_qpn: u32 = 28, 24;
        sl: u8 = 0:248, 3;
        portn: u8 = 0:251, 3;
        grh: bool = 0:254;
    }

    pub struct Ceqe[4] {
        cqn: u32 = 0, 24;
    }

    pub struct Aeqe[16] {
        event_type: EventType = 0;
        sub_type: u8 = 1;
        queue_num: u32 = 4, 24;
        token: u16 = 12;
        status: u8 = 14;
    }

    /// The first descriptor of a frame has its offloads.
    pub struct TxDescriptor[32] {
        addr: u64 = 0;
        vlan_tag: u16 = 8;
        send_size: u16 = 10;
        is_ipv6: bool = 12:1;
        l4_type: u8 = 12:2, 2;
        l3cs: bool = 12:4;
        l4cs: bool = 12:5;
        vlan: bool = 12:6;
        tso: bool = 12:7;
        l2_len: u8 = 13;
        outer_vlan_tag: u16 = 16;
        ovlan: bool = 20:2;
        tunnel_type: u8 = 20:4, 4;
        /// The tunnel's headers, in units of 4 bytes.
        ol4_len: u8 = 23;
        fe: bool = 28:4;
        vld: bool = 28:8;
        mss: u16 = 30, 14;
    }

    /// What the card writes after a receive buffer's address.
    pub struct RxResult[24] {
        dmac_type: u8 = 0, 2;
        l3_id: u8 = 0:4, 4;
        l4_id: u8 = 0:8, 4;
        stripped_inner_tag: bool = 0:14;
        l3_error: bool = 0:17;
        l4_error: bool = 0:18;
        pkt_len: u16 = 4;
        size: u16 = 6;
        vlan_tag: u16 = 14;
        vld: bool = 20:4;
        fe: bool = 20:8;
        l3l4p: bool = 20:11;
    }
}
