//! The control QP's commands, and the contexts that they name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use firmware_model::command::Reason;
use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

codes! {
    /// The minor code under the major code 0xffff. The driver knows none for a general failure.
    pub enum CqpStatus: u16 {
        OK = 0,
        FAILED = 0x8000,
        INVALID_STATE_TRANSITION = 0x8002,
        FLUSH_NO_WQE_PENDING = 0x8006,
        MODIFY_QP_BAD_CLOSE = 0x8007,
        LLP_CLOSED = 0x8009,
        RESET_NOT_SENT = 0x800a,
        FATAL = 0x8029,
    }

    pub enum QpState: u8 {
        IDLE = 1,
        RTS = 2,
        CLOSING = 3,
        TERMINATE = 5,
        ERROR = 6,
    }

    pub enum QpType: u8 {
        IWARP = 1,
        UDA = 2,
    }

    pub enum PageListSize: u8 {
        CONTIGUOUS = 0,
        LEVEL_1 = 1,
        LEVEL_2 = 3,
    }
}

impl From<Reason> for CqpStatus {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::BadQpState => Self::INVALID_STATE_TRANSITION,
            Reason::Status(status) => Self(status),
            _ => Self::FAILED,
        }
    }
}

/// Addresses are little-endian numbers.
pub fn ip_address(bytes: [u8; 16], is_ipv4: bool) -> IpAddr {
    match u128::from_le_bytes(bytes) {
        number if is_ipv4 => Ipv4Addr::from_bits(number as u32).into(),
        number => Ipv6Addr::from_bits(number).into(),
    }
}

pub fn mac_address(mut bytes: [u8; 6]) -> MacAddress {
    bytes.reverse();
    MacAddress(bytes)
}

little_endian_layout! {
    pub struct CqpContext[32] {
        sqsize: u8 = 1, 4;
        sqbase: u64 = 8;
        qpctx: u64 = 24;
    }

    pub struct CqpWqe[64] {
        opcode: u16 = 28, 6;
    }

    /// What a command that succeeds adds to its completion.
    pub struct Returned[8] {
        op_ret_val: u32 = 0;
        min_err_code: u16 = 4;
    }

    pub struct BufferCommand[64] {
        address: u64 = 32;
    }

    /// A command and its data, in an `UpdateSegments` or in the list that it names.
    pub struct SegmentEntry[16] {
        index: u16 = 0, 12;
        is_valid: bool = 7:7;
        data: u64 = 8;
    }

    pub struct UpdateSegments[64] {
        first: SegmentEntry = 0;
        /// Its low bits are a function's number.
        list: u64 = 16;
        entry_count: u8 = 24, 4;
        second: SegmentEntry = 32;
        third: SegmentEntry = 48;
    }

    pub struct EqCommand[64] {
        size: u32 = 16, 22;
        ceqid: u32 = 24, 10;
        vmap: bool = 29:7;
        address: u64 = 32;
        first_pm_pbl_idx: u32 = 48, 28;
    }

    pub struct CqCommand[64] {
        cqsize: u32 = 0, 21;
        cqctx: u64 = 8, 63;
        cqid: u32 = 24, 16;
        ceqid: u32 = 27, 7;
        chkoverflow: bool = 29:6;
        virtmap: bool = 29:7;
        enceqemask: bool = 30:0;
        avoidmemcnflct: bool = 31:5;
        address: u64 = 32;
        shadow: u64 = 40;
        first_pm_pbl_idx: u32 = 48, 28;
    }

    pub struct QpCommand[64] {
        qpctx: u64 = 16;
        qpid: u32 = 24, 24;
        toectxvalid: bool = 29:3;
        vq: bool = 29:5;
        qptype: QpType = 30, 3;
        dont_send_fin: bool = 31:0;
        dont_send_term: bool = 31:1;
        resetcon: bool = 31:2;
        nextiwstate: QpState = 31:4, 3;
        shadow: u64 = 40;
    }

    /// A ring has `4 << size` slots.
    pub struct QpContext[200] {
        ipv4: bool = 0:3;
        insertvlantag: bool = 0:5;
        rqwqesize: u8 = 1, 2;
        sqaddr: u64 = 8;
        rqaddr: u64 = 16;
        ttl: u8 = 24;
        rqsize: u8 = 25, 4;
        sqsize: u8 = 25:4, 4;
        srcmacaddridx: u8 = 26, 6;
        tos: u8 = 27;
        srcportnum: u16 = 28;
        destportnum: u16 = 30;
        destipaddr: [u8; 16] = 32;
        sndmss: u16 = 50, 14;
        vlantag: u16 = 52;
        arpidx: u16 = 54;
        rcvscale: u8 = 60, 4;
        sndscale: u8 = 61, 4;
        pdidx: u32 = 62, 16;
        sndnxt: u32 = 80;
        sndwnd: u32 = 84;
        rcvnxt: u32 = 88;
        rcvwnd: u32 = 92;
        rexmit_thresh: u8 = 134, 6;
        txcqnum: u32 = 136, 19;
        rxcqnum: u32 = 140, 19;
        /// In units of 256 bytes.
        q2addr: u64 = 145, 56;
        ordsize: u32 = 160, 8;
        irdsize: u8 = 162, 2;
        sndmarkers: bool = 162:6;
        priven: bool = 163:1;
        rcvmarkers: bool = 163:5;
        qpcompctx: u64 = 168;
        exception_lan_queue: u32 = 180, 12;
        local_ipaddr: [u8; 16] = 184;
    }

    pub struct FlushCommand[64] {
        aecode: u16 = 8;
        aesource: u8 = 10, 4;
        rqmnerr: u16 = 16;
        rqmjerr: u16 = 18;
        sqmnerr: u16 = 20;
        sqmjerr: u16 = 22;
        qpid: u32 = 24, 24;
        generate_ae: bool = 31:3;
        userflcode: bool = 31:4;
        flushsq: bool = 31:5;
        flushrq: bool = 31:6;
    }

    pub struct StagCommand[64] {
        va_fbo: u64 = 0;
        staglen: u64 = 8, 46;
        pdid: u32 = 14, 15;
        key: u8 = 16;
        idx: u32 = 17, 24;
        is_mw_type_1: bool = 29:2;
        mr: bool = 29:3;
        lpblsize: PageListSize = 29:4, 2;
        hpagesize: u8 = 29:6, 2;
        arights: u8 = 30, 5;
        vabasedto: bool = 31:3;
        pba: u64 = 32;
        first_pm_pbl_idx: u32 = 48, 28;
    }

    pub struct MacCommand[64] {
        tableidx: u8 = 24, 6;
        freeentry: bool = 31:6;
        mac: [u8; 6] = 32;
    }

    pub struct ArpCommand[64] {
        macaddr: [u8; 6] = 16;
        arpentryidx: u16 = 24, 12;
        entryvalid: bool = 29:2;
    }

    /// The destination is the local end.
    pub struct HashCommand[64] {
        dest_port: u16 = 8;
        src_port: u16 = 10;
        qpn: u32 = 12, 18;
        entrytype: u8 = 29:2, 3;
        ipv4valid: bool = 31:4;
        manage: u8 = 31:5, 2;
        src_ip: [u8; 16] = 32;
        dest_ip: [u8; 16] = 48;
    }
}
