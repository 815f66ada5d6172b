//! The InfiniBand transports (RC, UC, UD, XRC and DC), written once for every card that has them.
//!
//! The [`Engine`] owns the queue pairs. It pulls work from the card, and gives completions and
//! events back, through the card's [`Adapter`].

mod acknowledgement;
mod adapter;
mod codec;
mod counters;
mod dynamic;
mod groups;
pub mod infiniband;
mod migration;
mod packet;
mod paging;
mod placement;
mod port;
mod qp;
mod requester;
mod responder;
mod responses;
pub mod roce;
mod route;
mod steps;
mod work;

use std::fmt::Display;
use std::ops::Range;

pub use adapter::Adapter;
pub use counters::{Counter, Counters};
pub use groups::Groups;
pub use migration::Migration;
pub use packet::{Aeth, Body, Header, Nak, Service, Train};
pub use paging::{PageFault, Side};
pub use port::ROCE_PKEYS;
pub use qp::{Attributes, QueuePair, ReceiveQueue, State, Transition};
pub use route::{DecodeError, Gid, Path, Route};
pub use steps::{Posted, request_samples};
pub use work::*;

use crate::Context;
use crate::table::Table;
use crate::trace::{Reading, Readings, readings, text};
use qp::Active;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Job {
    Ring,
    Send,
    AckTimeout,
    Respond,
    Backlog,
    FlushReceives,
    Fatal,
    Error,
}

/// A scheduled step of one QP, for [`Engine::run`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Task {
    qp: u32,
    job: Job,
}

impl Task {
    #[inline]
    pub fn side(self) -> Side {
        match self.job {
            Job::Send | Job::AckTimeout => Side::Requester,
            _ => Side::Responder,
        }
    }
}

/// Ends a QP for a fault that the card found itself, such as an overrun completion queue.
pub fn fail_later(cx: &mut Context, qp: u32) {
    run_later(cx, qp, Job::Fatal);
}

/// Ends a QP whose completion a rule has failed. That completion says why, so there is no event.
pub fn flush_later(cx: &mut Context, qp: u32) {
    run_later(cx, qp, Job::Error);
}

/// Tells a QP of a send request that the card has made by itself.
pub fn ring_later(cx: &mut Context, qp: u32) {
    run_later(cx, qp, Job::Ring);
}

fn run_later(cx: &mut Context, qp: u32, job: Job) {
    cx.schedule(cx.now(), crate::clock::Task::Transport(Task { qp, job }));
}

/// Fails a QP whose ring or record is out of the card's reach.
#[inline]
pub fn or_fail<T>(
    cx: &mut Context,
    qp: u32,
    fetched: Result<Option<T>, impl Display>,
) -> Option<T> {
    fetched.unwrap_or_else(|error| {
        cx.misuse(format_args!("cannot read a queue of QP {qp:#x}: {error}"));
        fail_later(cx, qp);
        None
    })
}

/// The QP numbers of subnet management and of general services on the wire.
pub const SMI_QP: u32 = 0;
pub const GSI_QP: u32 = 1;
const MULTICAST_QP: u32 = 0xff_ffff;

/// One card's queue pairs.
pub struct Engine {
    qps: Table<Box<QueuePair>>,
    /// The QPs that take packets for [`SMI_QP`] and [`GSI_QP`].
    special: [Option<u32>; 2],
    /// For each DC target and initiator, the hidden QP that responds to it.
    responders: FxHashMap<dynamic::Pair, u32>,
}

impl Engine {
    pub fn new(numbers: Range<u32>) -> Self {
        Self {
            qps: Table::new(numbers),
            special: [None; 2],
            responders: FxHashMap::default(),
        }
    }

    /// Makes a QP in the reset state, with `number` if the driver picks those. Returns its number,
    /// or `None` if that number, that special role or the whole table is taken.
    pub fn create(&mut self, number: Option<u32>, attributes: Attributes) -> Option<u32> {
        let role = attributes
            .special
            .map(|role| &mut self.special[role as usize]);
        if role.as_ref().is_some_and(|holder| holder.is_some()) {
            return None;
        }
        let qp = Box::new(QueuePair::new(attributes));
        let number = match number {
            Some(number) => self.qps.insert_at(number, qp).then_some(number),
            None => self.qps.insert(qp),
        };
        if let Some(holder) = role {
            *holder = number;
        }
        number
    }

    pub fn destroy(&mut self, number: u32) {
        if self
            .qps
            .remove(number)
            .is_some_and(|qp| qp.attributes.is_dc_target())
        {
            self.disconnect(number);
        }
        self.special = self
            .special
            .map(|holder| holder.filter(|&holder| holder != number));
    }

    pub fn get(&self, number: u32) -> Option<&QueuePair> {
        self.qps.get(number).map(|qp| &**qp)
    }

    pub fn inspect(&self, number: u32) -> Option<Readings> {
        let qp = self.get(number)?;
        let number = |value: u32| Reading::Number(value.into());
        Some(readings([
            (
                "service",
                text(format!("{:?}", qp.attributes.service).to_uppercase()),
            ),
            ("state", text(format_args!("{:?}", qp.state()))),
            ("remote_qpn", number(qp.attributes.remote_qp)),
            ("send_psn", number(qp.next_send_psn())),
            ("receive_psn", number(qp.next_receive_psn())),
        ]))
    }

    #[inline]
    fn with<A: Adapter>(
        &mut self,
        cx: &mut Context,
        adapter: &mut A,
        number: u32,
        act: impl FnOnce(&mut Active<A>),
    ) {
        if let Some(qp) = self.qps.get_mut(number) {
            act(&mut Active {
                cx,
                adapter,
                number,
                qp,
            });
        }
    }

    /// Gives a QP new attributes and a new state. The card has checked that the move is legal.
    pub fn modify(
        &mut self,
        cx: &mut Context,
        adapter: &mut impl Adapter,
        number: u32,
        attributes: Attributes,
        state: State,
    ) {
        self.with(cx, adapter, number, |qp| qp.modify(attributes, state));
    }

    /// Tells a QP that its send queue may have new requests.
    #[inline]
    pub fn ring(&mut self, cx: &mut Context, adapter: &mut impl Adapter, number: u32) {
        self.with(cx, adapter, number, |qp| qp.wake_sender());
    }

    /// Tells a QP that its receive queue has new requests.
    #[inline]
    pub fn ring_receive(&mut self, cx: &mut Context, adapter: &mut impl Adapter, number: u32) {
        self.with(cx, adapter, number, |qp| qp.look_for_receives());
    }

    #[inline]
    pub fn run(&mut self, cx: &mut Context, adapter: &mut impl Adapter, task: Task) {
        self.with(cx, adapter, task.qp, |qp| qp.run(task.job));
    }

    /// Goes on with a send request that the hook held.
    pub fn resume(&mut self, cx: &mut Context, adapter: &mut impl Adapter, posted: Posted) {
        self.with(cx, adapter, posted.qp, |qp| qp.resume(posted.request));
    }

    /// Takes a train from the wire, if it is for this card.
    #[inline]
    pub fn receive(&mut self, cx: &mut Context, adapter: &mut impl Adapter, train: &Train) {
        let wanted = train.header.destination_qp;
        if wanted == MULTICAST_QP {
            return self.receive_multicast(cx, adapter, train);
        }
        let number = self
            .special
            .get(wanted as usize)
            .map_or(Some(wanted), |&holder| holder);
        let mut number = number.filter(|_| port::is_destination(cx, adapter, train));
        if train.header.service == Service::Dc && train.header.body.is_request() {
            number = number.and_then(|target| self.responder_for(cx, adapter, target, train));
        }
        if let Some(number) = number {
            self.with(cx, adapter, number, |qp| qp.receive(train));
        }
    }

    fn receive_multicast(&mut self, cx: &mut Context, adapter: &mut impl Adapter, train: &Train) {
        let Some(group) = train.route.destination_gid() else {
            return;
        };
        let is_own = port::is_source(cx, adapter, &train.route);
        for member in adapter.members(group) {
            self.with(cx, adapter, member, |active| {
                let Attributes {
                    service,
                    block_multicast_loopback,
                    ..
                } = active.qp.attributes;
                let is_echo = is_own && train.header.source_qp == member;
                if service == Service::Ud && !(is_echo && block_multicast_loopback) {
                    active.receive(train);
                }
            });
        }
    }
}
