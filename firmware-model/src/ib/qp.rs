//! A queue pair: its attributes, its states and the moves between them.

use std::time::Duration;

use super::dynamic::Connection;
use super::packet::{Body, Header, Service, Train};
use super::requester::Requester;
use super::responder::Responder;
use super::route::Path;
use super::{Adapter, Counter, Job, Migration, QpEvent, SMI_QP, Task};
use crate::keys::{Access, Claim};
use crate::{Context, clock};

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum State {
    #[default]
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    /// Takes no new send request, and finishes those that it has started.
    Draining,
    Drained,
    /// An unreliable QP whose send queue has failed. It still receives.
    SendError,
    Error,
}

/// A move between states that a driver can ask for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Transition {
    ResetToInit,
    InitToInit,
    InitToRtr,
    RtrToRts,
    RtsToRts,
    RtsToDrain,
    DrainToDrain,
    DrainToRts,
    SendErrorToRts,
    ToError,
    ToReset,
}

impl Transition {
    /// The move that a driver means when it names only the state that it wants.
    pub fn between(from: State, to: State) -> Self {
        use State::*;
        match (from, to) {
            (_, Reset) => Self::ToReset,
            (_, Error) => Self::ToError,
            (Reset, Init) => Self::ResetToInit,
            (_, Init) => Self::InitToInit,
            (_, ReadyToReceive) => Self::InitToRtr,
            (ReadyToReceive, ReadyToSend) => Self::RtrToRts,
            (Draining | Drained, ReadyToSend) => Self::DrainToRts,
            (SendError, ReadyToSend) => Self::SendErrorToRts,
            (_, ReadyToSend) => Self::RtsToRts,
            (Draining | Drained, _) => Self::DrainToDrain,
            _ => Self::RtsToDrain,
        }
    }

    /// The state that it leads to, or `None` if it cannot start from `state`.
    pub fn from(self, state: State) -> Option<State> {
        use State::*;
        Some(match (self, state) {
            (Self::ResetToInit, Reset) | (Self::InitToInit, Init) => Init,
            (Self::InitToRtr, Init) => ReadyToReceive,
            (Self::RtrToRts, ReadyToReceive)
            | (Self::RtsToRts, ReadyToSend)
            | (Self::DrainToRts, Draining | Drained)
            | (Self::SendErrorToRts, SendError) => ReadyToSend,
            (Self::RtsToDrain, ReadyToSend) => Draining,
            (Self::DrainToDrain, Draining | Drained) => state,
            (Self::ToError, _) => Error,
            (Self::ToReset, _) => Reset,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum ReceiveQueue {
    #[default]
    None,
    Own,
    Shared(u32),
    /// Each request names a shared queue in this XRC domain.
    XrcDomain(u32),
}

#[derive(Clone, Copy, Default, Debug)]
pub struct Attributes {
    pub service: Service,
    /// See [`Claim::pd`].
    pub pd: Option<u32>,
    pub receive_queue: ReceiveQueue,
    /// What peers may do.
    pub access: Access,
    pub path: Path,
    /// In bytes, and not zero once the QP is ready to receive.
    pub mtu: u32,
    pub longest_message: u32,
    pub remote_qp: u32,
    /// [`SMI_QP`] or [`GSI_QP`](super::GSI_QP), if the QP is one of those on the wire.
    pub special: Option<u32>,
    pub pkey_index: u16,
    pub qkey: u32,
    /// These two count when the QP becomes ready to send and to receive.
    pub send_psn: u32,
    pub receive_psn: u32,
    /// 4.096 µs times two to this power; zero waits for ever.
    pub ack_timeout: u8,
    pub retry_count: u8,
    /// Seven retries for ever.
    pub rnr_retry: u8,
    /// The code that its RNR NAKs carry.
    pub min_rnr_timer: u8,
    /// The most reads and atomics that it may have outstanding, and that its peer may.
    pub initiator_depth: u32,
    pub responder_depth: u32,
    pub block_multicast_loopback: bool,
    /// A datagram is placed as its whole RoCE frame, less any VLAN tag.
    pub receives_frames: bool,
    pub counter_set: u8,
    /// What a DC target demands of its initiators.
    pub access_key: u64,
    pub migration: Migration,
}

/// Connection state is apart from the attributes: the requester's and the responder's.
#[derive(Default)]
pub struct QueuePair {
    pub attributes: Attributes,
    pub(super) state: State,
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    /// For DC: the latest connection, and the target that a hidden QP acts for.
    pub(super) connection: Connection,
    pub(super) target: Option<u32>,
}

impl QueuePair {
    pub(super) fn new(attributes: Attributes) -> Self {
        Self {
            attributes,
            ..Self::default()
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn next_send_psn(&self) -> u32 {
        self.requester.next_psn()
    }

    pub fn next_receive_psn(&self) -> u32 {
        self.responder.expected_psn
    }
}

/// A QP while it takes a step, with all that it needs for it.
pub(super) struct Active<'a, 'lab, A> {
    pub cx: &'a mut Context<'lab>,
    pub adapter: &'a mut A,
    pub number: u32,
    pub qp: &'a mut QueuePair,
}

impl<A: Adapter> Active<'_, '_, A> {
    #[inline]
    pub fn task(&self, job: Job) -> clock::Task {
        clock::Task::Transport(Task {
            qp: self.number,
            job,
        })
    }

    /// The number by which the card knows it.
    #[inline]
    pub fn owner(&self) -> u32 {
        self.qp.target.unwrap_or(self.number)
    }

    #[inline]
    pub fn claim(&self, access: Access) -> Claim {
        Claim {
            pd: self.qp.attributes.pd,
            qp: self.owner(),
            access,
        }
    }

    #[inline]
    pub fn count(&mut self, counter: Counter) {
        let own = self.adapter.counters(self.qp.attributes.counter_set);
        counter.increment(self.cx, own);
    }

    /// Management datagrams flow by themselves, so they are not counted.
    #[inline]
    pub fn count_payload(&mut self, bytes: usize) {
        if self.qp.attributes.special.is_none() {
            self.cx.count_rdma(bytes);
        }
    }

    /// What befalls one connection of a DC target is no news of the target.
    pub fn raise(&mut self, event: QpEvent) {
        if !self.qp.attributes.is_dc_target() {
            self.adapter.raise(self.cx, self.number, event);
        }
    }

    /// The header of a whole message to the connected peer.
    #[inline]
    pub fn header(&self, body: Body, psn: u32) -> Header {
        let Attributes {
            service,
            pkey_index,
            remote_qp,
            ..
        } = self.qp.attributes;
        let pkey = self
            .pkeys()
            .get(usize::from(pkey_index))
            .copied()
            .unwrap_or(0);
        Header {
            migrated: matches!(self.qp.attributes.migration, Migration::Migrated),
            ..Header::new(service, body, pkey, remote_qp, psn)
        }
    }

    #[inline]
    pub fn run(&mut self, job: Job) {
        let task = self.task(job);
        let QueuePair {
            requester,
            responder,
            ..
        } = self.qp;
        match job {
            Job::Ring => self.wake_sender(),
            Job::Send if requester.step.expired(self.cx, task) => self.send(),
            Job::AckTimeout if requester.ack_timer.expired(self.cx, task) => self.time_out(),
            Job::Respond if responder.step.expired(self.cx, task) => self.respond(),
            Job::Backlog if responder.backlog.is_due(self.cx, task) => self.serve_backlog(),
            Job::FlushReceives if responder.flush_timer.expired(self.cx, task) => {
                self.flush_receives()
            }
            Job::Fatal | Job::Error if !matches!(self.qp.state, State::Reset | State::Error) => {
                if job == Job::Fatal {
                    self.raise(QpEvent::Fatal);
                }
                self.enter_error();
            }
            _ => {}
        }
    }

    pub fn modify(&mut self, attributes: Attributes, state: State) {
        self.qp.attributes = attributes;
        match (self.qp.state, state) {
            (_, State::Reset) => return *self.qp = QueuePair::new(attributes),
            (_, State::Error) => return self.enter_error(),
            (State::Init, State::ReadyToReceive) => {
                self.qp.responder.expected_psn = attributes.receive_psn
            }
            (State::ReadyToReceive, State::ReadyToSend) => {
                self.qp.requester.first_psn = attributes.send_psn
            }
            _ => {}
        }
        self.qp.state = state;
        self.wake_sender();
    }

    /// Stops all traffic and flushes both queues.
    pub fn enter_error(&mut self) {
        if std::mem::replace(&mut self.qp.state, State::Error) == State::Error {
            return;
        }
        self.flush_sends();
        self.stop_responding();
        self.adapter.stopped(self.cx, self.number);
        if matches!(self.qp.attributes.receive_queue, ReceiveQueue::Shared(_)) {
            self.raise(QpEvent::LastWqeReached);
        }
    }

    #[inline]
    pub fn receive(&mut self, train: &Train) {
        self.count_payload(train.payload.len());
        let (attributes, header) = (&self.qp.attributes, &train.header);
        if matches!(self.qp.state, State::Reset | State::Init | State::Error)
            || header.service != attributes.service
        {
            return;
        }
        // Subnet management must work before there are keys.
        let is_checked = attributes.special != Some(SMI_QP);
        if is_checked && self.pkey_index_of(header.pkey).is_none() {
            self.count_bad_key(Counter::BadPkeys);
        } else if is_checked && header.service == Service::Ud && header.qkey != attributes.qkey {
            self.count_bad_key(Counter::BadQkeys);
        } else if self.follow_peer(train) {
            if train.header.body.is_request() {
                self.receive_request(train);
            } else if train.header.service.is_reliable() {
                self.receive_response(train);
            }
        }
    }

    /// Runs `job` at once, or after `delay`.
    #[inline]
    pub fn wake(&mut self, job: Job, delay: Duration) {
        let task = self.task(job);
        let timer = match job {
            Job::AckTimeout => &mut self.qp.requester.ack_timer,
            Job::Respond => &mut self.qp.responder.step,
            Job::FlushReceives => &mut self.qp.responder.flush_timer,
            _ => &mut self.qp.requester.step,
        };
        timer.start(self.cx, delay, task);
    }

    #[inline]
    pub fn wake_sender(&mut self) {
        self.wake(Job::Send, Duration::ZERO);
    }
}
