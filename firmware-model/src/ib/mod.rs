//! The InfiniBand transports (RC, UC, UD and XRC), written once for every card that has them.
//!
//! The [`Engine`] owns the queue pairs. It pulls work from the card, and gives completions and
//! events back, through the card's [`Adapter`].

mod acknowledgement;
mod codec;
mod counters;
mod packet;
mod qp;
mod requester;
mod responder;
mod responses;
pub mod roce;
mod work;

use std::ops::Range;

use rustc_hash::FxHashMap;

pub use counters::{Counter, Counters};
pub use packet::{Aeth, Body, Header, Nak, Service, Train};
pub use qp::{Attributes, QueuePair, ReceiveQueue, State};
pub use work::*;

use crate::Context;
use crate::keys::Keys;
use crate::table::Table;
use qp::Active;
use roce::{Gid, RocePort};

/// The card's side of the transports: it translates between its own formats and these.
pub trait Adapter {
    fn keys(&mut self) -> &mut Keys;
    fn port(&mut self) -> &mut RocePort;
    fn counters(&mut self, set: u8) -> &mut Counters;
    /// Takes the next request from a QP's send queue.
    fn next_send(&mut self, cx: &mut Context, qp: u32) -> Option<SendRequest>;
    /// Takes the next request from a QP's own receive queue, or from a shared one.
    fn next_receive(
        &mut self,
        cx: &mut Context,
        qp: u32,
        shared: Option<u32>,
    ) -> Option<ReceiveRequest>;
    /// The protection domain of an XRC shared receive queue, if it is in `domain`.
    fn xrc_queue_pd(&mut self, queue: u32, domain: u32) -> Option<u32>;
    /// Carries out an [`Operation::Local`]. Every earlier request of the QP has completed.
    fn execute(&mut self, cx: &mut Context, qp: u32, request: &SendRequest) -> Result<(), Status>;
    /// Called for each signalled request and each failed one.
    fn complete_send(
        &mut self,
        cx: &mut Context,
        qp: u32,
        request: &SendRequest,
        result: Result<(), Status>,
    );
    fn complete_receive(
        &mut self,
        cx: &mut Context,
        qp: u32,
        request: &ReceiveRequest,
        result: Result<Received, Status>,
    );
    fn raise(&mut self, cx: &mut Context, qp: u32, event: QpEvent);
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Job {
    Send,
    AckTimeout,
    Respond,
    Backlog,
    FlushReceives,
    Fatal,
}

/// A scheduled step of one QP, for [`Engine::run`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Task {
    qp: u32,
    job: Job,
}

/// Ends a QP for a fault that the card found itself, such as an overrun completion queue.
pub fn fail_later(cx: &mut Context, qp: u32) {
    cx.schedule(
        cx.now(),
        crate::clock::Task::Transport(Task {
            qp,
            job: Job::Fatal,
        }),
    );
}

/// The QP number of the general services interface on the wire.
pub const GSI_QP: u32 = 1;
const MULTICAST_QP: u32 = 0xff_ffff;

/// One card's queue pairs.
pub struct Engine {
    qps: Table<Box<QueuePair>>,
    groups: FxHashMap<Gid, Vec<u32>>,
    /// The QP that takes packets for [`GSI_QP`].
    pub gsi: Option<u32>,
}

impl Engine {
    pub fn new(numbers: Range<u32>) -> Self {
        Self {
            qps: Table::new(numbers),
            groups: FxHashMap::default(),
            gsi: None,
        }
    }

    /// Makes a QP in the reset state, and returns its number, or `None` if all are taken.
    pub fn create(&mut self, attributes: Attributes) -> Option<u32> {
        self.qps.insert(Box::new(QueuePair::new(attributes)))
    }

    pub fn destroy(&mut self, number: u32) {
        self.qps.remove(number);
        self.gsi.take_if(|gsi| *gsi == number);
        self.groups.retain(|_, members| {
            members.retain(|&member| member != number);
            !members.is_empty()
        });
    }

    pub fn get(&self, number: u32) -> Option<&QueuePair> {
        self.qps.get(number).map(|qp| &**qp)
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
    pub fn receive(&mut self, cx: &mut Context, adapter: &mut impl Adapter, train: Train) {
        let Train { route, header, .. } = &train;
        if header.destination_qp == MULTICAST_QP {
            return self.receive_multicast(cx, adapter, &train);
        }
        let number = if header.destination_qp == GSI_QP {
            self.gsi
        } else {
            Some(header.destination_qp)
        };
        if let Some(number) = number.filter(|_| adapter.port().owns(route)) {
            self.with(cx, adapter, number, |qp| qp.receive(train));
        }
    }

    fn receive_multicast(&mut self, cx: &mut Context, adapter: &mut impl Adapter, train: &Train) {
        let is_own = adapter.port().has_mac(train.route.source_mac);
        let group = self.groups.get(&train.route.destination_gid.group());
        for member in group.cloned().unwrap_or_default() {
            self.with(cx, adapter, member, |active| {
                let Attributes {
                    service,
                    block_multicast_loopback,
                    ..
                } = active.qp.attributes;
                let is_echo = is_own && train.header.source_qp == member;
                if service == Service::Ud && !(is_echo && block_multicast_loopback) {
                    active.receive(train.clone());
                }
            });
        }
    }

    /// Adds a QP to a multicast group. `false` if that would pass a limit.
    pub fn attach(&mut self, group: Gid, qp: u32, most_groups: usize, most_members: usize) -> bool {
        let group = group.group();
        if self.groups.len() >= most_groups && !self.groups.contains_key(&group) {
            return false;
        }
        let members = self.groups.entry(group).or_default();
        if !members.contains(&qp) && members.len() < most_members {
            members.push(qp);
        }
        members.contains(&qp)
    }

    /// Takes a QP out of a multicast group. `false` if it was no member.
    pub fn detach(&mut self, group: Gid, qp: u32) -> bool {
        let Some(members) = self.groups.get_mut(&group.group()) else {
            return false;
        };
        let removed = members.extract_if(.., |member| *member == qp).count();
        if members.is_empty() {
            self.groups.remove(&group.group());
        }
        removed > 0
    }
}
