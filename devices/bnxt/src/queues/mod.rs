//! The RoCE side: queue pairs, completion queues, keys and addresses.

mod adapter;
mod addresses;
pub mod cq;
mod cqe;
mod keys;
mod qp;
mod srq;
mod wqe;

use firmware_model::Context;
use firmware_model::ib::Counters;
use firmware_model::keys::Keys;
use firmware_model::table::Table;
use rustc_hash::FxHashMap;

pub use wqe::request_samples;

use crate::command::limits::{AHS, CQS, GIDS, KEYS, SRQS};
use crate::defs::*;
use crate::events::{Notice, NoticeRings};

/// The doorbell page of the kernel.
const PRIVILEGED_PAGE: u32 = 0;
const WQE_SIZE: usize = 128;

pub struct Roce {
    pub is_on: bool,
    /// The ring for its events.
    pub creq: u16,
    /// By the numbers that the engine gave them.
    qps: FxHashMap<u32, qp::Qp>,
    pub cqs: Table<cq::Cq>,
    pub srqs: Table<srq::Srq>,
    pub keys: Keys,
    pub ahs: Table<CreateAhIn>,
    has_gid: [bool; GIDS],
    pub counters: Counters,
    /// Send requests that have failed, by cause.
    pub failures: RoceStatsOut,
    pub congestion: QueryCcOut,
}

impl Default for Roce {
    fn default() -> Self {
        Self {
            is_on: false,
            creq: NO_RING,
            qps: FxHashMap::default(),
            cqs: Table::new(CQS),
            srqs: Table::new(SRQS),
            keys: Keys::new(KEYS),
            ahs: Table::new(AHS),
            has_gid: [false; GIDS],
            counters: Counters::default(),
            failures: RoceStatsOut::default(),
            congestion: QueryCcOut::default(),
        }
    }
}

/// Sends a CQ's or an SRQ's notifications, each once the kernel has answered the one before.
struct Notifier {
    notice: Notice,
    is_enabled: bool,
    is_due: bool,
    sent: u16,
}

impl Notifier {
    fn new(
        notices: &NoticeRings,
        ring: u16,
        kind: NoticeType,
        handle: u64,
    ) -> Result<Self, Refusal> {
        notices.check(ring)?;
        Ok(Self {
            notice: Notice::about(ring, kind, handle),
            is_enabled: false,
            is_due: false,
            sent: 0,
        })
    }

    fn notify(&mut self, cx: &mut Context, notices: &mut NoticeRings) {
        self.is_due = true;
        self.flush(cx, notices);
    }

    fn enable(&mut self, cx: &mut Context, notices: &mut NoticeRings) {
        self.is_enabled = true;
        self.flush(cx, notices);
    }

    fn flush(&mut self, cx: &mut Context, notices: &mut NoticeRings) {
        if self.is_due && self.is_enabled {
            (self.is_due, self.is_enabled, self.sent) = (false, false, self.sent.wrapping_add(1));
            notices.post(cx, self.notice.clone());
        }
    }
}
