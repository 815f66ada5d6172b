//! One connection: its state, and the ways in which it ends.

use bytes::Bytes;

use super::placement::Placement;
use super::receiver::Receiver;
use super::requests::Requests;
use super::sender::{Content, Origin, Sender};
use super::{Adapter, Event, Failure, Flow, Header, Job, Opcode, Order, Report, Source, Task};
use crate::ib::Counter;
use crate::keys::{Access, Claim};
use crate::trace::{Reading, Readings, readings, text};
use crate::{Context, clock};

/// The state of a connection as its driver hands it over.
#[derive(Clone, Copy, Debug)]
pub struct Offload {
    /// That of what the card sends.
    pub flow: Flow,
    /// At least [`Offload::LEAST_MSS`].
    pub mss: u16,
    pub send_next: u32,
    pub send_window: u32,
    pub send_scale: u8,
    pub receive_next: u32,
    pub receive_window: u32,
    pub receive_scale: u8,
    pub retries: u8,
    pub outbound_reads: u32,
    pub inbound_reads: u32,
    pub pd: u32,
}

impl Offload {
    /// A read request and a Terminate must each fit one FPDU.
    pub const LEAST_MSS: u16 = 128;
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum TcpState {
    Established,
    CloseWait,
    FinWait1,
    FinWait2,
    LastAck,
    Closed,
}

pub(super) struct Connection {
    pub offload: Offload,
    pub sender: Sender,
    pub requests: Requests,
    pub receiver: Receiver,
    pub placement: Placement,
    /// RDMAP has stopped, though TCP goes on.
    pub is_halted: bool,
    is_aborted: bool,
}

impl Connection {
    pub fn new(offload: Offload, reply: Option<Bytes>) -> Self {
        let (mut sender, requests) = (Sender::new(&offload), Requests::new(reply.is_some()));
        if let Some(reply) = reply.filter(|reply| !reply.is_empty()) {
            sender.push(Content::Unframed(reply));
        }
        Self {
            offload,
            sender,
            requests,
            receiver: Receiver::new(&offload),
            placement: Placement::default(),
            is_halted: false,
            is_aborted: false,
        }
    }

    #[inline]
    pub fn tcp_state(&self) -> TcpState {
        let (sender, has_ended) = (&self.sender, self.receiver.has_ended);
        match (sender.has_fin, sender.is_idle(), has_ended) {
            _ if self.is_aborted => TcpState::Closed,
            (false, _, false) => TcpState::Established,
            (false, _, true) => TcpState::CloseWait,
            (true, false, false) => TcpState::FinWait1,
            (true, true, false) => TcpState::FinWait2,
            (true, false, true) => TcpState::LastAck,
            (true, true, true) => TcpState::Closed,
        }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.tcp_state() == TcpState::Closed
    }

    pub fn inspect(&self) -> Readings {
        readings([
            ("tcp_state", text(format_args!("{:?}", self.tcp_state()))),
            ("local", text(self.offload.flow.source)),
            ("remote", text(self.offload.flow.destination)),
            (
                "send_next",
                Reading::Number(self.sender.next_sequence().into()),
            ),
            ("receive_next", Reading::Number(self.receiver.next.into())),
        ])
    }

    fn halt(&mut self) {
        if !std::mem::replace(&mut self.is_halted, true) {
            self.requests.abandon_beyond(self.sender.drop_unsent());
        }
    }

    pub fn flush_sends(&mut self) -> bool {
        self.halt();
        self.requests.clear()
    }

    pub fn flush_receive(&mut self) -> bool {
        self.halt();
        self.placement.receive.take().is_some()
    }
}

/// A connection, with all that it can reach during one step.
pub(super) struct Active<'a, 'lab, A> {
    pub cx: &'a mut Context<'lab>,
    pub adapter: &'a mut A,
    pub qp: u32,
    pub connection: &'a mut Connection,
}

impl<A: Adapter> Active<'_, '_, A> {
    pub fn count(&mut self, counter: Counter) {
        counter.increment(self.cx, None);
    }

    #[inline]
    pub fn task(&self, job: Job) -> clock::Task {
        clock::Task::Connection(Task { qp: self.qp, job })
    }

    #[inline]
    pub fn claim(&self, access: Access) -> Claim {
        Claim {
            pd: Some(self.connection.offload.pd),
            qp: self.qp,
            access,
        }
    }

    #[inline]
    pub fn run(&mut self, job: Job) {
        match job {
            _ if self.connection.is_closed() => {}
            Job::Send => self.send(),
            Job::Retransmit => self.retransmit(),
            Job::AwaitBuffer | Job::Divert => self.poll_receiver(job),
        }
    }

    #[inline]
    pub fn obey(&mut self, order: Order) {
        match order {
            _ if self.connection.is_closed() => return,
            Order::Ring => {}
            Order::Resume(request) => self.connection.requests.resume(request),
            Order::Close => self.connection.sender.push(Content::Fin),
            Order::Terminate(content) => {
                self.connection.halt();
                let header = Header::of(Opcode::TERMINATE).with_msn(1);
                self.connection
                    .sender
                    .push(Content::Fpdus(header, Origin::Card(content)));
                self.raise(Event::TerminateSent, &[]);
            }
            Order::Abort => {
                self.send_reset();
                return self.end(Some(Event::ResetSent));
            }
            Order::Forget => return self.end(None),
            Order::Fail(failure) => self.fail(failure, Source::Connection, &[]),
        }
        self.wake_sender();
    }

    pub fn raise(&mut self, event: Event, fpdu: &[u8]) {
        let tcp_state = self.connection.tcp_state();
        self.adapter.raise(
            self.cx,
            self.qp,
            Report {
                event,
                tcp_state,
                fpdu,
            },
        );
    }

    /// Stops RDMAP. Only the first cause is reported.
    #[cold]
    pub fn stop(&mut self, event: Event, fpdu: &[u8]) {
        if !self.connection.is_halted {
            self.connection.halt();
            self.raise(event, fpdu);
        }
    }

    #[cold]
    pub fn fail(&mut self, failure: Failure, source: Source, fpdu: &[u8]) {
        self.stop(Event::Failed(failure, source), fpdu);
    }

    /// Ends TCP too, at once.
    pub fn end(&mut self, event: Option<Event>) {
        self.connection.halt();
        self.connection.is_aborted = true;
        if let Some(event) = event {
            self.raise(event, &[]);
        }
    }

    /// To be called when one direction has ended.
    pub fn report_if_closed(&mut self) {
        if self.connection.is_closed() {
            self.raise(Event::Closed, &[]);
        }
    }

    pub fn is_aborted(&self) -> bool {
        self.connection.is_aborted
    }
}
