//! The RDMA engine's objects: queue pairs, completion queues, STags and addresses.

mod adapter;
mod addresses;
pub mod cq;
mod failures;
mod qp;
mod raw;
mod stags;
mod wqe;

use firmware_model::ethernet::Port;
use firmware_model::iwarp::Statistics;
use firmware_model::table::Table;

pub use wqe::request_samples;

use crate::LONGEST_FRAME;
use crate::command::cqp::resources::{CQS, QPS};
use crate::events::EventQueues;
use crate::hmc::PageLists;
use crate::interrupts::Interrupts;

/// To the transport engine, this is the card.
pub struct Hca {
    // The LAN shares these.
    pub port: Port,
    pub interrupts: Interrupts,

    pub statistics: Statistics,
    pub events: EventQueues,
    pub page_lists: PageLists,
    pub addresses: addresses::Addresses,
    pub stags: stags::Stags,
    pub cqs: Table<cq::Cq>,
    qps: Table<Box<qp::Qp>>,
    /// The raw QP that has been given partial FPDUs, and so sends whole ones back.
    exception_qp: Option<u32>,
}

impl Default for Hca {
    fn default() -> Self {
        Self {
            port: Port::new(LONGEST_FRAME),
            interrupts: Interrupts::default(),
            statistics: Statistics::default(),
            events: EventQueues::default(),
            page_lists: PageLists::default(),
            addresses: Default::default(),
            stags: Default::default(),
            cqs: Table::new(0..CQS),
            qps: Table::new(0..QPS),
            exception_qp: None,
        }
    }
}

impl Hca {
    /// Forgets all that the RDMA driver has made.
    pub fn clear(&mut self) {
        let Self {
            port,
            interrupts,
            statistics,
            events,
            ..
        } = std::mem::take(self);
        (self.port, self.interrupts, self.statistics, self.events) =
            (port, interrupts, statistics, events);
        self.events.clear();
    }
}
