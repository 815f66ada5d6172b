//! The DC transport: an initiator connects to whichever target its next request names.
//!
//! It takes no round trip. Each request says which connection it belongs to, and a target has a
//! hidden reliable QP for each initiator, which starts afresh with each new connection.

use super::packet::{Service, Train};
use super::qp::{Active, Attributes, QueuePair, ReceiveQueue, State};
use super::{Adapter, Counter, Destination, Engine, port};
use crate::Context;

/// A serial number up to this far below the latest is a late packet's. Any other is a new connection's.
const STALE_FOR: u32 = 1 << 24;
/// Past this many, a card forgets the initiator that connected longest ago.
const MOST_RESPONDERS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Connection {
    pub access_key: u64,
    /// Higher for each later connection of an initiator.
    pub serial: u32,
    pub first_psn: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    target: u32,
    initiator: u32,
    initiator_port: u128,
}

impl Attributes {
    /// Also true of its hidden QPs.
    pub(super) fn is_dc_target(&self) -> bool {
        self.service == Service::Dc && self.receive_queue != ReceiveQueue::None
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    /// Whether an initiator can start a request for `to` now. It has one connection at a time.
    pub(super) fn connect(&mut self, to: &Option<Destination>) -> bool {
        let requester = &self.qp.requester;
        if let Some(latest) = requester.started.back() {
            return latest.request.destination == *to;
        }
        self.qp.connection = Connection {
            access_key: to.map_or(0, |to| to.access_key),
            // It rises with every step of the lab, whatever is reset meanwhile.
            serial: self.cx.lab.gate.position as u32,
            first_psn: requester.next_psn(),
        };
        true
    }
}

impl Engine {
    /// The hidden QP that takes a request for `target`, unless the request is stale or not allowed.
    pub(super) fn responder_for(
        &mut self,
        cx: &mut Context,
        adapter: &mut impl Adapter,
        target: u32,
        train: &Train,
    ) -> Option<u32> {
        let found = self.qps.get(target).filter(|it| it.target.is_none())?;
        let (own, connection) = (found.attributes, train.header.connection);
        if !own.is_dc_target() || found.state != State::ReadyToReceive {
            return None;
        } else if connection.access_key != own.access_key {
            Counter::BadQkeys.increment(cx, adapter.counters(own.counter_set));
            cx.misuse(format_args!(
                "DCT {target:#x} drops a request with a wrong access key"
            ));
            return None;
        }
        let pair = Pair {
            target,
            initiator: train.header.source_qp,
            initiator_port: train.route.source(),
        };
        let (number, is_new) = match self.responders.get(&pair) {
            Some(&number) => (number, false),
            None => (self.add_responder(pair)?, true),
        };
        let qp = self.qps.get_mut(number)?;
        let age = qp.connection.serial.wrapping_sub(connection.serial);
        if is_new || age > STALE_FOR {
            qp.attributes = Attributes {
                path: port::way_back(cx, adapter, &train.route, own.path)?,
                remote_qp: pair.initiator,
                ..own
            };
            (qp.state, qp.connection) = (State::ReadyToReceive, connection);
            qp.responder.start_over(connection.first_psn);
        }
        (qp.connection == connection).then_some(number)
    }

    fn add_responder(&mut self, pair: Pair) -> Option<u32> {
        if self.responders.len() >= MOST_RESPONDERS {
            let serial = |number| self.qps.get(number).map(|qp| qp.connection.serial);
            let (&oldest, _) = self.responders.iter().min_by_key(|it| serial(*it.1))?;
            self.qps.remove(self.responders.remove(&oldest)?);
        }
        let mut qp = Box::<QueuePair>::default();
        qp.target = Some(pair.target);
        let number = self.qps.insert(qp)?;
        self.responders.insert(pair, number);
        Some(number)
    }

    /// Ends all connections to a target.
    pub fn disconnect(&mut self, target: u32) {
        for (_, number) in self.responders.extract_if(|pair, _| pair.target == target) {
            self.qps.remove(number);
        }
    }
}
