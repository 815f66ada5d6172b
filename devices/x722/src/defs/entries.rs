//! The entries of work, completion and event queues. Each has its valid bit last.

use firmware_model::{codes, little_endian_layout};

use super::{PageListSize, QpState};

/// The major code of a CQE that stands for all that is left in its queue.
pub const FLUSH_MAJOR_ERR: u16 = 1;

codes! {
    pub enum OpType: u8 {
        RDMA_WRITE = 0x00,
        RDMA_READ = 0x01,
        SEND = 0x03,
        SEND_INV = 0x04,
        SEND_SOL = 0x05,
        SEND_SOL_INV = 0x06,
        BIND_MW = 0x08,
        FAST_REG_NSMR = 0x09,
        INV_STAG = 0x0a,
        RDMA_READ_INV_STAG = 0x0b,
        NOP = 0x0c,
        REC = 0x3e,
    }

    /// The minor codes of a flush.
    pub enum FlushCode: u16 {
        GENERAL_ERR = 1,
        PROT_ERR = 2,
        REM_ACCESS_ERR = 3,
        LOC_QP_OP_ERR = 4,
        REM_OP_ERR = 5,
        LOC_LEN_ERR = 6,
        FATAL_ERR = 7,
        RETRY_EXC_ERR = 8,
        MW_BIND_ERR = 9,
        REM_INV_REQ_ERR = 10,
    }

    pub enum AeSource: u8 {
        RSVD = 0,
        RQ = 1,
        CQ = 2,
        SQ = 5,
        IN_RR_WR = 9,
        OUT_RR = 0xd,
    }

    pub enum AeCode: u16 {
        AMP_UNALLOCATED_STAG = 0x102,
        AMP_INVALID_STAG = 0x103,
        AMP_BAD_QP = 0x104,
        AMP_BAD_PD = 0x105,
        AMP_BAD_STAG_KEY = 0x106,
        AMP_BOUNDS_VIOLATION = 0x108,
        AMP_RIGHTS_VIOLATION = 0x109,
        AMP_FASTREG_VALID_STAG = 0x10c,
        AMP_FASTREG_MW_STAG = 0x10d,
        AMP_FASTREG_INVALID_LENGTH = 0x110,
        AMP_INVALIDATE_SHARED = 0x111,
        AMP_MWBIND_VALID_STAG = 0x114,
        AMP_MWBIND_OF_MR_STAG = 0x115,
        AMP_MWBIND_INVALID_RIGHTS = 0x118,
        AMP_MWBIND_INVALID_BOUNDS = 0x119,
        AMP_MWBIND_BIND_DISABLED = 0x11b,
        PRIV_OPERATION_DENIED = 0x11c,
        BAD_CLOSE = 0x201,
        RDMAP_ROE_BAD_LLP_CLOSE = 0x202,
        CQ_OPERATION_ERROR = 0x203,
        RDMA_READ_WHILE_ORD_ZERO = 0x205,
        IB_RREQ_AND_Q1_FULL = 0x207,
        WQE_UNEXPECTED_OPCODE = 0x20a,
        DDP_INVALID_MSN_GAP_IN_MSN = 0x301,
        DDP_UBE_DDP_MESSAGE_TOO_LONG_FOR_AVAILABLE_BUFFER = 0x303,
        DDP_UBE_INVALID_DDP_VERSION = 0x304,
        DDP_UBE_INVALID_MO = 0x305,
        DDP_UBE_INVALID_MSN_NO_BUFFER_AVAILABLE = 0x306,
        DDP_UBE_INVALID_QN = 0x307,
        RDMAP_ROE_INVALID_RDMAP_VERSION = 0x311,
        RDMAP_ROE_UNEXPECTED_OPCODE = 0x312,
        INVALID_ARP_ENTRY = 0x401,
        LLP_CLOSE_COMPLETE = 0x501,
        LLP_CONNECTION_RESET = 0x502,
        LLP_FIN_RECEIVED = 0x503,
        LLP_RECEIVED_MPA_CRC_ERROR = 0x505,
        LLP_SEGMENT_TOO_SMALL = 0x507,
        LLP_TERMINATE_RECEIVED = 0x509,
        LLP_TOO_MANY_RETRIES = 0x50a,
        LLP_DOUBT_REACHABILITY = 0x50c,
        RESET_SENT = 0x601,
        TERMINATE_SENT = 0x602,
        LCE_QP_CATASTROPHIC = 0x700,
        LCE_FUNCTION_CATASTROPHIC = 0x701,
        LCE_CQ_CATASTROPHIC = 0x702,
    }
}

little_endian_layout! {
    pub struct Fragment[16] {
        to: u64 = 0;
        length: u32 = 8;
        stag: u32 = 12;
    }

    /// The first slot of a request. Further fragments and inline data follow it.
    pub struct Wqe[32] {
        fragment: Fragment = 0;
        remto: u64 = 16;
        remstag: u32 = 24;
        opcode: OpType = 28, 6;
        addfragcnt: u8 = 28:6, 4;
        /// For a raw frame.
        doloopback: bool = 29:4;
        inlinedatalen: u8 = 30;
        inlinedataflag: bool = 31:1;
        streammode: bool = 31:2;
        readfence: bool = 31:4;
        localfence: bool = 31:5;
        sigcompl: bool = 31:6;
    }

    pub struct BindWqe[32] {
        va: u64 = 0;
        mr_stag: u32 = 8;
        mw_stag: u32 = 12;
        mwlen: u64 = 16;
        stagrights: u8 = 30, 5;
        vabasedto: bool = 30:5;
    }

    pub struct FastRegisterWqe[32] {
        va_fbo: u64 = 0;
        first_pm_pbl_idx_hi: u32 = 8, 12;
        pbl_page: u64 = 9:4, 52;
        staglen: u64 = 16, 41;
        first_pm_pbl_idx_lo: u32 = 22, 16;
        stagkey: u8 = 24;
        stagindex: u32 = 25, 24;
        lpblsize: PageListSize = 29:4, 2;
        hpagesize: u8 = 29:6, 2;
        stagrights: u8 = 30, 5;
        vabasedto: bool = 30:5;
    }

    pub struct Cqe[32] {
        payldlen: u32 = 0;
        qpctx: u64 = 8;
        /// Or a command's result, or whether a raw frame is IPv6.
        invstag: u32 = 16;
        qpid: u32 = 20, 24;
        minerr: u16 = 24;
        majerr: u16 = 26;
        wqeidx: u32 = 28, 15;
        stag: bool = 30:5;
        soevent: bool = 30:6;
        error: bool = 30:7;
        op: OpType = 31, 6;
        sq: bool = 31:6;
    }

    /// What the driver keeps for the card to read.
    pub struct CqShadow[40] {
        cqeidx: u32 = 0, 20;
        arm_next: bool = 33:6;
    }

    pub struct Aeqe[16] {
        compctx: u64 = 0;
        qpcqid: u32 = 8, 18;
        overflow: bool = 12:1;
        aecode: AeCode = 12:2, 12;
        aesrc: AeSource = 14:2, 4;
        iwstate: QpState = 14:6, 3;
        tcpstate: u8 = 15:1, 4;
        q2data: u8 = 15:5, 2;
    }
}
