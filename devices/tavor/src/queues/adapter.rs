//! Gives the transport engine its requests, and turns its completions and events into CQEs and EQEs.

use firmware_model::Context;
use firmware_model::ib::{
    self, Adapter, Extra, Gid, QpEvent, ReceiveRequest, Received, Route, SendRequest,
};
use firmware_model::keys::{Keys, total_length};

use super::cq::Completion;
use super::send::{Decoder, Tag};
use crate::defs::*;
use crate::{Generation, Hca};

/// Fills in what a receive completion says of its message.
#[inline]
fn describe(cx: &Context, cqe: Cqe, received: &Received, is_datagram: bool) -> Cqe {
    let cqe = match received.extra {
        Extra::Immediate(data) if received.is_write => cqe
            .with_opcode(CqeOpcode::RDMA_WRITE_ONLY_WITH_IMMEDIATE)
            .with_immediate(data),
        Extra::Immediate(data) => cqe
            .with_opcode(CqeOpcode::SEND_ONLY_WITH_IMMEDIATE)
            .with_immediate(data),
        _ => cqe
            .with_opcode(CqeOpcode::SEND_ONLY)
            .with_pkey_index(received.pkey_index),
    };
    let Route::InfiniBand(route) = received.route else {
        return cqe;
    };
    (cqe.with_byte_cnt(received.length)
        .with_rqpn(received.source_qp))
    .with_rlid(route.slid)
    .with_sl(route.sl)
    .with_mlpath(route.path_bits(cx.ib_port()))
    .with_grh(is_datagram && route.global.is_some())
}

impl Adapter for Hca {
    #[inline]
    fn keys(&mut self) -> &mut Keys {
        &mut self.memory.keys
    }

    fn members(&self, group: Gid) -> Vec<u32> {
        self.multicast.members(group)
    }

    #[inline]
    fn next_send(&mut self, cx: &mut Context, qpn: u32) -> Option<SendRequest> {
        let qp = self.qps.get_mut(qpn)?;
        let next = qp.sq.next(&Decoder {
            cx,
            keys: &self.memory.keys,
            generation: self.generation,
            context: &qp.context,
        });
        ib::or_fail(cx, qpn, next)
    }

    #[inline]
    fn next_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        shared: Option<u32>,
    ) -> Option<ReceiveRequest> {
        if let Some(srqn) = shared {
            return self.next_shared_receive(cx, srqn);
        }
        let next = self.qps.get_mut(qpn)?.rq.next(cx, &self.memory, None);
        ib::or_fail(cx, qpn, next)
    }

    /// The only local operation is the NOP.
    fn execute(&mut self, _: &mut Context, _: u32, _: &SendRequest) -> Result<(), ib::Status> {
        Ok(())
    }

    #[inline]
    fn complete_send(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &SendRequest,
        result: Result<(), ib::Status>,
    ) {
        let Some(qp) = self.qps.get_mut(qpn) else {
            return;
        };
        let tag = Tag(request.tag);
        // From one error of Tavor's, the driver makes up the flushes for the rest of its chain.
        let follows_error = std::mem::replace(&mut qp.has_failed_send, result.is_err());
        if follows_error && !tag.starts_chain() && self.generation == Generation::Tavor {
            return;
        }
        let cqe = Cqe::default().with_my_qpn(qpn).with_wqe(tag.offset());
        let cqe = match result {
            Ok(()) => (cqe
                .with_is_send(true)
                .with_opcode(CqeOpcode(tag.opcode().0)))
            .with_byte_cnt(total_length(&request.segments) as u32),
            Err(status) => cqe
                .with_opcode(CqeOpcode::SEND_ERROR)
                .with_syndrome(status.into()),
        };
        let cqn = qp.context.cqn_snd();
        self.complete(
            cx,
            Completion {
                cqn,
                cqe,
                is_urgent: result.is_err(),
                spoiled: None,
            },
        );
    }

    #[inline]
    fn complete_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &ReceiveRequest,
        result: Result<Received, ib::Status>,
    ) {
        let Some(context) = self.qps.get(qpn).map(|qp| &qp.context) else {
            return;
        };
        let is_datagram = matches!(context.st(), ServiceType::UD | ServiceType::MLX);
        let cqe = Cqe::default().with_my_qpn(qpn).with_wqe(request.tag);
        let (cqe, is_urgent) = match result {
            Ok(received) => (
                describe(cx, cqe, &received, is_datagram),
                received.solicited,
            ),
            Err(status) => (
                cqe.with_opcode(CqeOpcode::RECEIVE_ERROR)
                    .with_syndrome(status.into()),
                true,
            ),
        };
        self.complete(
            cx,
            Completion {
                cqn: context.cqn_rcv(),
                cqe,
                is_urgent,
                spoiled: None,
            },
        );
    }

    fn raise(&mut self, cx: &mut Context, qpn: u32, event: QpEvent) {
        if event != QpEvent::SendQueueDrained
            || self.qps.get(qpn).is_some_and(|qp| qp.wants_drained_event)
        {
            self.raise_event(
                cx,
                Eqe::default()
                    .with_event_type(event.into())
                    .with_number(qpn),
            );
        }
    }
}
