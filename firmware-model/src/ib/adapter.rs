//! What the transports need of a card.

use super::roce::RocePort;
use super::{Counters, Gid, PageFault, QpEvent, ReceiveRequest, Received, SendRequest, Status};
use crate::Context;
use crate::keys::Keys;
use crate::payload::Payload;

/// The card's side of the transports: it translates between its own formats and these.
pub trait Adapter {
    fn keys(&mut self) -> &mut Keys;
    /// `None` if the port is InfiniBand, whose state the lab's subnet holds.
    #[inline]
    fn roce_port(&mut self) -> Option<&mut RocePort> {
        None
    }
    /// The QPs that are attached to a multicast group.
    fn members(&self, _group: Gid) -> Vec<u32> {
        Vec::new()
    }
    /// `None` if the driver cannot read any.
    #[inline]
    fn counters(&mut self, _set: u8) -> Option<&mut Counters> {
        None
    }
    /// Takes the next request from a QP's send queue.
    fn next_send(&mut self, cx: &mut Context, qp: u32) -> Option<SendRequest>;
    /// Takes the next request from a QP's own receive queue, or from a shared one.
    fn next_receive(
        &mut self,
        cx: &mut Context,
        qp: u32,
        shared: Option<u32>,
    ) -> Option<ReceiveRequest>;
    /// The same for a send that starts with `message`, by which a card may pick the request.
    #[inline]
    fn receive_for(
        &mut self,
        cx: &mut Context,
        qp: u32,
        shared: Option<u32>,
        _message: &Payload,
    ) -> Option<ReceiveRequest> {
        self.next_receive(cx, qp, shared)
    }
    /// The protection domain of an XRC shared receive queue, if it is in `domain`.
    fn xrc_queue_pd(&mut self, _queue: u32, _domain: u32) -> Option<u32> {
        None
    }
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
    /// The QP has entered the error state, and the flush of its queues has begun.
    fn stopped(&mut self, _: &mut Context, _qp: u32) {}
    /// Asked at each fence. A card that puts the request back on its queue has that queue drain.
    fn takes_back(&mut self, _: &mut Context, _qp: u32, _: &SendRequest) -> bool {
        false
    }
    /// Asks the driver for pages, and says whether [`pages_came`](super::Engine::pages_came) will follow.
    fn page_fault(&mut self, _: &mut Context, _qp: u32, _: PageFault) -> bool {
        false
    }
}
