//! Work requests, completions and events, free of any card's format.

use super::route::{Path, Route};

use crate::hook::Failures;
use crate::keys::{Segment, Segments};

/// What the last packet of a message carries beside its data.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Extra {
    None,
    Immediate(u32),
    Invalidate(u32),
}

/// Memory of the peer's.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    pub(super) fn segment(self, length: u32) -> [Segment; 1] {
        [Segment {
            key: Some(self.key),
            address: self.address,
            length,
        }]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Atomic {
    CompareSwap {
        compare: u64,
        swap: u64,
    },
    FetchAdd(u64),
    /// Each is a value and a mask, of which only the mask's bits take part.
    MaskedCompareSwap {
        size: u8,
        compare: [u64; 2],
        swap: [u64; 2],
    },
    /// No carry leaves a bit of `boundaries`.
    MaskedFetchAdd {
        size: u8,
        add: u64,
        boundaries: u64,
    },
}

impl Atomic {
    /// That of its word: 4 or 8 bytes.
    #[inline]
    pub fn size(self) -> u32 {
        match self {
            Self::CompareSwap { .. } | Self::FetchAdd(_) => 8,
            Self::MaskedCompareSwap { size, .. } | Self::MaskedFetchAdd { size, .. } => size.into(),
        }
    }

    /// What it makes of a word.
    pub(super) fn apply(self, word: u64) -> u64 {
        match self {
            Self::CompareSwap { compare, swap } if word == compare => swap,
            Self::FetchAdd(add) => word.wrapping_add(add),
            Self::MaskedCompareSwap {
                compare: [compare, compared],
                swap: [swap, swapped],
                ..
            } if (word ^ compare) & compared == 0 => word & !swapped | swap & swapped,
            Self::MaskedFetchAdd {
                add, boundaries, ..
            } => (word & !boundaries).wrapping_add(add & !boundaries) ^ (word ^ add) & boundaries,
            _ => word,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Operation {
    Send(Extra),
    Write(Remote, Option<u32>),
    Read(Remote),
    Atomic(Remote, Atomic),
    /// Needs no packet, as binding or invalidating a key: see [`Adapter::execute`](super::Adapter::execute).
    Local,
    /// The card could not make sense of it. It fails in its turn.
    Malformed(Status),
}

impl Operation {
    /// Whether the peer answers with data, rather than with a mere acknowledgement.
    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..))
    }
}

/// Where a datagram goes, or a request of a dynamic connection.
#[derive(Clone, Copy, PartialEq, Default, Debug)]
pub struct Destination {
    pub path: Path,
    pub qp: u32,
    pub qkey: u32,
    /// In place of the QP's own.
    pub pkey: Option<u16>,
    /// For DC.
    pub access_key: u64,
}

/// A request holds keys and offsets. They are resolved train by train, and again on a retry.
#[derive(Clone, Debug)]
pub struct SendRequest {
    /// The card's own record of where the request came from.
    pub tag: u32,
    /// The opcode, as the card's driver names it.
    pub name: &'static str,
    pub operation: Operation,
    pub segments: Segments,
    pub signaled: bool,
    pub solicited: bool,
    /// Waits for earlier reads and atomics.
    pub fence: bool,
    /// For UD and DC.
    pub destination: Option<Destination>,
    /// For XRC: the peer's shared receive queue.
    pub xrc_queue: u32,
}

#[derive(Clone, Default, Debug)]
pub struct ReceiveRequest {
    /// The card's own record of where the request came from.
    pub tag: u32,
    /// The shared queue that it came from.
    pub shared: Option<u32>,
    pub pd: u32,
    pub segments: Segments,
    /// A one-packet send of at most this many bytes goes into [`Received::inline`] instead.
    pub inline_limit: u8,
    /// This many bytes of a send's first packet are for the card, and are neither placed nor counted.
    pub skipped: u8,
    /// A rule has decided that it fails.
    pub failure: Option<Status>,
}

/// A message that has consumed a receive request.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    /// An RDMA write with immediate data, rather than a send.
    pub is_write: bool,
    /// For UD this counts the 40 bytes of the routing header.
    pub length: u32,
    pub extra: Extra,
    pub solicited: bool,
    pub source_qp: u32,
    pub pkey: u16,
    /// Where the port's table has that P_Key.
    pub pkey_index: u16,
    pub route: &'a Route,
    pub inline: Option<&'a [u8]>,
}

macro_rules! statuses {
    ($($status:ident = $number:literal $name:literal,)*) => {
        /// Why a request failed. Rules use the names and numbers of `ib_wc_status`.
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub enum Status {
            $($status,)*
        }

        impl Status {
            pub const FAILURES: Failures = Failures { codes: &[$(($name, $number)),*], default: 2 };

            pub fn of_code(code: u64) -> Option<Self> {
                match code {
                    $($number => Some(Self::$status),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    LocalLength = 1 "LOC_LEN_ERR",
    LocalQpOperation = 2 "LOC_QP_OP_ERR",
    LocalProtection = 4 "LOC_PROT_ERR",
    Flushed = 5 "WR_FLUSH_ERR",
    WindowBind = 6 "MW_BIND_ERR",
    BadResponse = 7 "BAD_RESP_ERR",
    LocalAccess = 8 "LOC_ACCESS_ERR",
    RemoteInvalidRequest = 9 "REM_INV_REQ_ERR",
    RemoteAccess = 10 "REM_ACCESS_ERR",
    RemoteOperation = 11 "REM_OP_ERR",
    RetriesExceeded = 12 "RETRY_EXC_ERR",
    RnrRetriesExceeded = 13 "RNR_RETRY_EXC_ERR",
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum QpEvent {
    /// A packet came before the QP was ready to send.
    Established,
    SendQueueDrained,
    /// A QP in error will take no more from its shared receive queue.
    LastWqeReached,
    Fatal,
    InvalidRequest,
    AccessViolation,
    /// The alternate path has become the path.
    Migrated,
    /// The peer has moved to a path that is not the alternate one.
    MigrationRefused,
}
