//! Tag matching's headers, requests and context (`tm_types.h`, `mlx5dv.h`, `mlx5_ifc.h`).

use firmware_model::{codes, layout};

use super::Wq;

/// Of the tag matching header alone.
pub const TMH_SIZE: usize = 16;

codes! {
    pub enum TmhOp: u8 {
        RNDV = 1,
        FIN = 2,
        EAGER = 3,
    }

    pub enum TmListOp: u8 {
        NOP = 0,
        APPEND = 1,
        REMOVE = 2,
    }

    /// What a completion reports.
    pub enum TmOp: u8 {
        CONSUMED = 0x1,
        EXPECTED = 0x2,
        UNEXPECTED = 0x3,
        NO_TAG = 0x4,
        APPEND = 0x5,
        REMOVE = 0x6,
        NOOP = 0x7,
        CONSUMED_MSG = 0xa,
        CONSUMED_MSG_SW_RDNV = 0xb,
        MSG_COMPLETION_CANCELED = 0xc,
    }
}

layout! {
    /// The start of a message: the tag matching header, then the rendezvous header if it has one.
    pub struct TmHeaders[0x100] {
        opcode: TmhOp = 0x00;
        tag: u64 = 0x40;
        va: u64 = 0x80;
        rkey: u32 = 0xc0;
        length: u32 = 0xe0;
    }

    pub struct TmSeg[0x100] {
        opcode: TmListOp = 0x00, 4;
        cqe_req: bool = 0x08;
        has_sw_cnt: bool = 0x09;
        /// The entry to remove, or the one that the append after this one will fill.
        index: u16 = 0x10;
        sw_cnt: u16 = 0x30;
        append_tag: u64 = 0x80;
        append_mask: u64 = 0xc0;
    }

    pub struct Xrqc[0xa00] {
        is_failed: bool = 0x3;
        topology: u8 = 0x14, 4;
        user_index: u32 = 0x28, 24;
        cqn: u32 = 0x48, 24;
        log_matching_list_sz: u8 = 0x100, 4;
        append_next_index: u16 = 0x110;
        /// How many unexpected messages software has seen, and how many have come.
        sw_phase_cnt: u16 = 0x120;
        hw_phase_cnt: u16 = 0x130;
        wq: Wq = 0x400;
    }

    pub struct XrqMailbox[0xa80] {
        xrqc: Xrqc = 0x80;
    }
}
