//! The RoCE side: queue pairs, completion queues, keys and addresses.

mod adapter;
mod addresses;
pub mod buffer;
pub mod cq;
mod keys;
mod qp;
mod srq;
mod wqe;

use firmware_model::ethernet::{MacAddress, Port};
use firmware_model::ib::roce::RocePort;
use firmware_model::keys::Keys;
use firmware_model::table::Table;
use rustc_hash::FxHashMap;

pub use wqe::request_samples;

use crate::Revision;
use crate::command::limits::{HIP08_GIDS, LOG_CQS, LOG_KEYS, LOG_SRQS};
use crate::defs::*;
use crate::events::EventQueues;

/// The objects that commands make. To the transport engine, this is the card.
pub struct Hca {
    pub revision: Revision,
    pub is_on: bool,
    pub port: RocePort,
    /// HIP08 has these apart from each other.
    gids: [SgidEntry; HIP08_GIDS],
    mac: MacAddress,
    pub events: EventQueues,
    qps: FxHashMap<u32, Box<qp::Qp>>,
    pub cqs: Table<cq::Cq>,
    srqs: Table<srq::Srq>,
    pub keys: Keys,
    mpts: FxHashMap<u32, Mpt>,
    pub completions: u64,
}

impl Hca {
    pub fn new(revision: Revision, link: Port) -> Self {
        let mut port = RocePort::new(link);
        port.takes_any_vlan = revision == Revision::Hip08;
        Self {
            revision,
            is_on: false,
            port,
            gids: Default::default(),
            mac: MacAddress::default(),
            events: EventQueues::default(),
            qps: FxHashMap::default(),
            cqs: Table::new(0..1 << LOG_CQS),
            srqs: Table::new(0..1 << LOG_SRQS),
            keys: Keys::new(0..1 << LOG_KEYS),
            mpts: FxHashMap::default(),
            completions: 0,
        }
    }
}
