//! iWARP: RDMAP, DDP and MPA over a TCP connection that a driver has opened and handed over.
//!
//! The [`Engine`] owns the connections. It pulls work from the card, and gives completions and
//! events back, through the card's [`Adapter`]. Requests have the same form as InfiniBand's.

mod burst;
mod connection;
mod fpdu;
mod placement;
mod receiver;
mod requests;
mod sender;
mod statistics;

use std::net::SocketAddr;

use bytes::Bytes;
use rustc_hash::FxHashMap;

pub use burst::{Burst, Control, Data, Flow};
pub use connection::{Offload, TcpState};
pub use fpdu::{Fpdus, Header, Opcode};
pub use statistics::{Statistics, Totals};

use crate::ib::{ReceiveRequest, SendRequest, Status};
use crate::keys::{KeyError, Keys};
use crate::trace::Readings;
use crate::{Context, backlog};
use connection::{Active, Connection};

/// The card's side of the transport: it translates between its own formats and these.
pub trait Adapter {
    fn keys(&mut self) -> &mut Keys;
    fn statistics(&mut self) -> &mut Statistics;
    fn transmit(&mut self, cx: &mut Context, burst: Burst);
    fn next_send(&mut self, cx: &mut Context, qp: u32) -> Option<SendRequest>;
    fn next_receive(&mut self, cx: &mut Context, qp: u32) -> Option<ReceiveRequest>;
    /// Carries out a local operation. Every earlier request of the QP has completed.
    fn execute(&mut self, cx: &mut Context, qp: u32, request: &SendRequest) -> Result<(), Failure>;
    /// Called for each request that succeeds, signalled or not. Failures come as events.
    fn complete_send(&mut self, cx: &mut Context, qp: u32, request: &SendRequest);
    fn complete_receive(
        &mut self,
        cx: &mut Context,
        qp: u32,
        request: &ReceiveRequest,
        message: Received,
    );
    fn raise(&mut self, cx: &mut Context, qp: u32, report: Report);
    /// Gives the driver a frame to reassemble, which comes back through [`Engine::take_reassembled`].
    /// The first partial FPDU had the sequence number `since`. `false` if there is no room.
    fn divert(&mut self, cx: &mut Context, qp: u32, since: u32, frame: &[u8]) -> bool;
}

/// A send that has consumed a receive request.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub length: u32,
    pub solicited: bool,
    pub invalidated: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Failure {
    Key(KeyError),
    /// A request that the card could not make sense of, or that a rule has failed.
    Request(Status),
    /// The card's own code.
    Card(u16),
    ReadsForbidden,
    TooManyReads,
    NoBuffer,
    TooLong,
    TooShort,
    Crc,
    DdpVersion,
    RdmapVersion,
    Opcode,
    Queue,
    Msn,
    Offset,
    RetriesExceeded,
}

impl From<KeyError> for Failure {
    fn from(error: KeyError) -> Self {
        Self::Key(error)
    }
}

/// What was being done when a failure came.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Source {
    SendQueue,
    ReceiveQueue,
    /// Placing a write or the response to a read.
    Placing,
    /// Answering a read.
    Responding,
    Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Event {
    FinReceived,
    /// Both directions have ended in order.
    Closed,
    ResetReceived,
    ResetSent,
    TerminateReceived,
    TerminateSent,
    /// Half of the retries are spent.
    PeerIsSilent,
    /// No more work is done. It is for the driver to end the connection.
    Failed(Failure, Source),
}

pub struct Report<'a> {
    pub event: Event,
    pub tcp_state: TcpState,
    /// The one that caused it; empty if none did.
    pub fpdu: &'a [u8],
}

/// What a driver asks of a connection that it has handed over.
pub enum Order {
    /// The send queue may have new requests.
    Ring,
    /// Goes on with a request that the hook held.
    Resume(SendRequest),
    /// Sends a FIN after what has been started.
    Close,
    /// Drops what is unsent, and sends a Terminate with this content.
    Terminate(Bytes),
    /// Sends a reset.
    Abort,
    /// Ends the connection without a word.
    Forget,
    /// Ends its work for a fault that the card found itself.
    Fail(Failure),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Job {
    Send,
    Retransmit,
    AwaitBuffer,
    Divert,
}

/// A scheduled step of one connection, for [`Engine::run`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Task {
    qp: u32,
    job: Job,
}

/// One card's connections, by the numbers of their QPs.
#[derive(Default)]
pub struct Engine {
    connections: FxHashMap<u32, Box<Connection>>,
    /// By local and remote address.
    qps: FxHashMap<(SocketAddr, SocketAddr), u32>,
}

impl Engine {
    /// Takes over a connection. The passive side gives its MPA reply, which goes out unframed;
    /// it then sends nothing until an FPDU has come.
    pub fn connect(
        &mut self,
        cx: &mut Context,
        adapter: &mut impl Adapter,
        qp: u32,
        offload: Offload,
        reply: Option<Bytes>,
    ) {
        let mut connection = Box::new(Connection::new(offload, reply));
        // siw sends its reply before it listens for the first FPDU, and a busy host can stall it between the two.
        if !connection.requests.awaits_peer && cx.lab.wire.is_on_link(offload.flow.destination_mac)
        {
            connection.sender.not_before = cx.now() + backlog::GRACE;
        }
        self.destroy(qp);
        self.qps
            .insert((offload.flow.source, offload.flow.destination), qp);
        self.connections.insert(qp, connection);
        self.order(cx, adapter, qp, Order::Ring);
    }

    pub fn destroy(&mut self, qp: u32) {
        if self.connections.remove(&qp).is_some() {
            self.qps.retain(|_, &mut owner| owner != qp);
        }
    }

    pub fn inspect(&self, qp: u32) -> Option<Readings> {
        self.connections.get(&qp).map(|it| it.inspect())
    }

    #[inline]
    fn with<A: Adapter>(
        &mut self,
        cx: &mut Context,
        adapter: &mut A,
        qp: u32,
        act: impl FnOnce(&mut Active<A>),
    ) {
        if let Some(connection) = self.connections.get_mut(&qp) {
            act(&mut Active {
                cx,
                adapter,
                qp,
                connection,
            });
        }
    }

    #[inline]
    pub fn order(&mut self, cx: &mut Context, adapter: &mut impl Adapter, qp: u32, order: Order) {
        self.with(cx, adapter, qp, |it| it.obey(order));
    }

    #[inline]
    pub fn run(&mut self, cx: &mut Context, adapter: &mut impl Adapter, task: Task) {
        self.with(cx, adapter, task.qp, |it| it.run(task.job));
    }

    /// Drops a QP's unfinished sends, and says whether there were any.
    pub fn flush_sends(&mut self, qp: u32) -> bool {
        self.connections
            .get_mut(&qp)
            .is_some_and(|it| it.flush_sends())
    }

    /// Drops the receive request that a QP has begun to fill, and says whether there was one.
    pub fn flush_receive(&mut self, qp: u32) -> bool {
        self.connections
            .get_mut(&qp)
            .is_some_and(|it| it.flush_receive())
    }

    /// The QP that an arriving segment is for. Once closed it takes only a repeated FIN, since
    /// a new connection may have the same addresses.
    #[inline]
    pub fn owner(&self, flow: &Flow, is_fin: bool) -> Option<u32> {
        let qp = *self.qps.get(&(flow.destination, flow.source))?;
        (is_fin || !self.connections.get(&qp)?.is_closed()).then_some(qp)
    }

    #[inline]
    pub fn receive(&mut self, cx: &mut Context, adapter: &mut impl Adapter, qp: u32, burst: Burst) {
        self.with(cx, adapter, qp, |it| it.receive(burst));
    }

    /// Takes whole FPDUs, which the driver has made of what was diverted.
    pub fn take_reassembled(
        &mut self,
        cx: &mut Context,
        adapter: &mut impl Adapter,
        ends: (SocketAddr, SocketAddr),
        fpdus: Bytes,
    ) {
        if let Some(&qp) = self.qps.get(&ends) {
            self.with(cx, adapter, qp, |it| it.take_reassembled(fpdus));
        }
    }
}
