//! What lies in rings: descriptors, work requests, completions and events; and the doorbells.

use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

use super::NetworkType;

codes! {
    /// The entries of completion rings, notification queues and the CREQ.
    pub enum NoticeType: u8 {
        TX_L2 = 0x00,
        RX_L2 = 0x11,
        RX_AGG = 0x12,
        HWRM_DONE = 0x20,
        HWRM_ASYNC_EVENT = 0x2e,
        CQ_NOTIFICATION = 0x30,
        SRQ_EVENT = 0x32,
        QP_ERROR_NOTIFICATION = 0x38,
        FUNC_EVENT = 0x3a,
    }

    pub enum EventId: u16 {
        LINK_STATUS_CHANGE = 0x00,
        LINK_SPEED_CHANGE = 0x02,
        PORT_CONN_NOT_ALLOWED = 0x04,
        LINK_SPEED_CFG_CHANGE = 0x06,
        PORT_PHY_CFG_CHANGE = 0x07,
        RESET_NOTIFY = 0x08,
        ERROR_RECOVERY = 0x09,
        RING_MONITOR_MSG = 0x0a,
        PF_DRVR_UNLOAD = 0x20,
        DEBUG_NOTIFICATION = 0x37,
        DEFERRED_RESPONSE = 0x40,
        ECHO_REQUEST = 0x42,
        PHC_UPDATE = 0x43,
        PPS_TIMESTAMP = 0x44,
        ERROR_REPORT = 0x45,
        DBG_BUF_PRODUCER = 0x4c,
    }

    /// Those of the responder's reasons that the model gives.
    pub enum ResponderError: u8 {
        NO_ERROR = 0x00,
        RES_OPCODE_ERROR = 0x04,
        RES_RX_INVALID_R_KEY = 0x06,
        RES_CMP_ERROR = 0x14,
    }

    pub enum WqeType: u8 {
        SEND = 0x0,
        SEND_W_IMMEAD = 0x1,
        SEND_W_INVALID = 0x2,
        WRITE_WQE = 0x4,
        WRITE_W_IMMEAD = 0x5,
        READ_WQE = 0x6,
        ATOMIC_CS = 0x8,
        ATOMIC_FA = 0xb,
        LOCAL_INVALID = 0xc,
        FR_PMR = 0xd,
        BIND = 0xe,
    }

    pub enum CqeType: u8 {
        REQ = 0x0,
        RES_RC = 0x1,
        RES_UD = 0x2,
        RES_RAWETH_QP1 = 0x3,
        TERMINAL = 0xe,
        CUT_OFF = 0xf,
    }

    pub enum DoorbellType: u8 {
        SQ = 0x0,
        RQ = 0x1,
        SRQ = 0x2,
        SRQ_ARM = 0x3,
        CQ = 0x4,
        CQ_ARMSE = 0x5,
        CQ_ARMALL = 0x6,
        CQ_ARMENA = 0x7,
        SRQ_ARMENA = 0x8,
        CQ_CUTOFF_ACK = 0x9,
        NQ = 0xa,
        NQ_ARM = 0xb,
        NQ_MASK = 0xe,
        NULL = 0xf,
    }

    pub enum DoorbellKey: u8 {
        TX = 0,
        RX = 1,
        CP = 2,
    }
}

little_endian_layout! {
    pub struct Doorbell[8] {
        index: u32 = 0, 24;
        xid: u32 = 4, 20;
        is_l2: bool = 7:0;
        kind: DoorbellType = 7:4, 4;
    }

    pub struct NarrowDoorbell[4] {
        index: u32 = 0, 24;
        idx_valid: bool = 3:2;
        irq_dis: bool = 3:3;
        key: DoorbellKey = 3:4, 4;
    }

    /// A buffer descriptor of any Ethernet ring. The flags count in a send's first.
    pub struct Bd[16] {
        is_long: bool = 0:4;
        no_cmpl: bool = 0:7;
        bd_cnt: u32 = 1, 5;
        length: u16 = 2;
        opaque: u32 = 4;
        haddr: u64 = 8;
    }

    /// Follows a long send descriptor.
    pub struct TxBdExt[16] {
        tcp_udp_chksum: bool = 0:0;
        ip_cksum: bool = 0:1;
        lso: bool = 0:5;
        mss: u16 = 4, 15;
        vlan_tci: u16 = 12;
        is_customer_vlan: bool = 14:0;
        inserts_vlan: bool = 15:4;
    }

    pub struct NoticeBase[16] {
        kind: NoticeType = 0, 6;
        valid: bool = 8:0;
    }

    /// Also an aggregation buffer's completion, which has a length.
    pub struct BufferCmp[16] {
        length: u16 = 2;
        opaque: u32 = 4;
    }

    /// Two entries.
    pub struct RxCmp[32] {
        itype: u8 = 1:4, 4;
        length: u16 = 2;
        opaque: u32 = 4;
        agg_bufs: u8 = 8:1, 5;
        ip_cs_calc: bool = 16:0;
        l4_cs_calc: bool = 16:1;
        meta_format_vlan: bool = 16:4;
        vlan_tci: u16 = 20;
        vlan_tpid: u16 = 22;
        buffer_error: u8 = 24:1, 3;
        ip_cs_error: bool = 24:4;
        l4_cs_error: bool = 24:5;
        crc_error: bool = 25:0;
    }

    pub struct HwrmDone[16] {
        sequence_id: u16 = 2;
    }

    pub struct AsyncEvent[16] {
        event_id: EventId = 2;
        event_data2: u32 = 4;
        timestamp_lo: u8 = 9;
        timestamp_hi: u16 = 10;
        event_data1: u32 = 12;
    }

    /// Tells of a CQ or an SRQ, by its handle.
    pub struct Notification[16] {
        event: u8 = 1;
        handle_low: u32 = 4;
        handle_high: u32 = 12;
    }

    pub struct QpError[16] {
        req_err_state_reason: u8 = 3;
        xid: u32 = 4;
        event: u8 = 9;
        res_err_state_reason: ResponderError = 11;
    }

    pub struct FuncEvent[16] {
        event: u8 = 9;
    }

    /// The header of a send or an RDMA request. Receive requests share `wqe_size`.
    pub struct Wqe[32] {
        wqe_type: WqeType = 0;
        signal_comp: bool = 1:0;
        fences: u8 = 1:1, 2;
        se: bool = 1:3;
        inline: bool = 1:4;
        /// In slots of 16 bytes, with the header's two.
        wqe_size: u8 = 2;
        inv_key_or_imm_data: u32 = 4;
        length: u32 = 8;
        q_key: u32 = 12;
        dst_qp: u32 = 16, 24;
        avid: u32 = 20, 20;
        remote_va: u64 = 16;
        remote_key: u32 = 24;
    }

    pub struct AtomicWqe[32] {
        remote_key: u32 = 4;
        remote_va: u64 = 8;
        swap_data: u64 = 16;
        cmp_data: u64 = 24;
    }

    pub struct FastRegisterWqe[32] {
        access_cntl: u8 = 2;
        /// Above 4 KiB.
        page_size_log: u8 = 3, 5;
        zero_based: bool = 3:5;
        l_key: u32 = 4;
        length: u64 = 8, 40;
        numlevels: u8 = 15:6, 2;
        pblptr: u64 = 16;
        va: u64 = 24;
    }

    pub struct ReceiveWqe[32] {
        wr_id: u32 = 8, 20;
    }

    pub struct Sge[16] {
        va_or_pa: u64 = 0;
        l_key: u32 = 8;
        size: u32 = 12;
    }

    pub struct Cqe[32] {
        toggle: bool = 24:0;
        cqe_type: CqeType = 24:1, 4;
        status: u8 = 25;
    }

    /// A send's completion, or a terminal one.
    pub struct RequesterCqe[32] {
        qp_handle: u64 = 0;
        sq_cons_idx: u16 = 8;
        rq_cons_idx: u16 = 10;
    }

    /// A datagram's completion has a VLAN tag in the upper half of its length.
    pub struct ResponderCqe[32] {
        length: u32 = 0;
        cfa_metadata: u16 = 2;
        imm_data_or_inv_r_key: u32 = 4;
        qp_handle: u64 = 8;
        src_mac: MacAddress = 16;
        src_qp_low: u16 = 22;
        srq: bool = 26:0;
        imm: bool = 26:1;
        inv: bool = 26:2;
        rdma: bool = 26:3;
        roce_ip_ver: NetworkType = 26:4, 2;
        meta_format_vlan: bool = 26:6;
        srq_or_rq_wr_id: u32 = 28, 20;
        src_qp_high: u8 = 31;
    }

    pub struct RawCqe[32] {
        length: u16 = 0, 14;
        itype: u8 = 2:6, 4;
        qp_handle: u64 = 8;
        ip_cs_calc: bool = 16:0;
        l4_cs_calc: bool = 16:1;
        meta_format_vlan: bool = 16:4;
        is_ipv6: bool = 17:0;
        vlan_tci: u16 = 20;
        vlan_tpid: u16 = 22;
        srq_or_rq_wr_id: u32 = 28, 20;
    }
}
