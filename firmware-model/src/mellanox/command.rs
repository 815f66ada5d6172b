//! The statuses of commands, and their lists of addresses.

use crate::codes;
use crate::command::Reason;
use crate::hook::{Failures, Spoil};
use crate::layout::Value;

codes! {
    pub enum Status: u8 {
        OK = 0x0,
        INT_ERR = 0x1,
        BAD_OP_ERR = 0x2,
        BAD_PARAM_ERR = 0x3,
        BAD_SYS_STATE_ERR = 0x4,
        BAD_RES_ERR = 0x5,
        RES_BUSY = 0x6,
        DDR_MEM_ERR = 0x7,
        LIM_ERR = 0x8,
        BAD_RES_STATE_ERR = 0x9,
        IX_ERR = 0xa,
        NO_RES_ERR = 0xf,
        BAD_QP_STATE_ERR = 0x10,
        LAM_NOT_PRE = 0x22,
        BAD_PKT_ERR = 0x30,
        BAD_SIZE_OUTS_CQES_ERR = 0x40,
        BAD_INP_LEN_ERR = 0x50,
    }
}

impl Status {
    pub const FAILURES: Failures = Failures {
        codes: Self::CODES.split_at(1).1,
        default: Self::INT_ERR.0 as u64,
    };

    pub fn of_spoil(how: Spoil) -> Option<Self> {
        match how {
            Spoil::Fail(code) => Some(Self(code as u8)),
            _ => None,
        }
    }
}

impl From<Status> for Reason {
    fn from(status: Status) -> Self {
        Self::Status(status.0.into())
    }
}

impl From<Reason> for Status {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::UnknownCommand => Self::BAD_OP_ERR,
            Reason::BadParameter => Self::BAD_PARAM_ERR,
            Reason::NoSuchObject => Self::BAD_RES_ERR,
            Reason::BadQpState => Self::BAD_QP_STATE_ERR,
            Reason::Exhausted => Self::LIM_ERR,
            Reason::Status(code) => Self(code as u8),
        }
    }
}

/// A mailbox's list of addresses.
pub fn addresses(list: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    list.as_chunks()
        .0
        .iter()
        .map(|&address| u64::from_be_bytes(address))
}
