//! The card as the transport engine sees it.

use firmware_model::Context;
use firmware_model::ib::roce::{Encapsulation, RocePort};
use firmware_model::ib::{
    self, Adapter, Extra, QpEvent, ReceiveRequest, Received, Route, SendRequest, Status,
};
use firmware_model::keys::{Keys, total_length};
use firmware_model::memory::{DmaError, GuestMemory};

use super::qp::Qp;
use super::{Hca, buffer, wqe};
use crate::defs::*;
use crate::events::Event;

impl Qp {
    #[inline]
    fn next_receive(&mut self, memory: &GuestMemory) -> Result<Option<ReceiveRequest>, DmaError> {
        if self.rq.posted() == 0
            && let Some(record) = buffer::record(self.context.rq_db_record())
        {
            let producer = buffer::read_record(memory, record)? as u16;
            self.rq.catch_up(producer, self.context.rq_shift());
        }
        let Some(tag) = self.rq.take().map(u32::from) else {
            return Ok(None);
        };
        let segments = self
            .rings
            .receives
            .as_ref()
            .map(|ring| wqe::receive_segments(memory, ring, tag));
        Ok(Some(ReceiveRequest {
            tag,
            pd: self.context.pd(),
            segments: segments.transpose()?.unwrap_or_default(),
            ..ReceiveRequest::default()
        }))
    }
}

#[inline]
fn with_message(cqe: Cqe, received: &Received, is_datagram: bool) -> Cqe {
    let (opcode, extra) = match received.extra {
        Extra::None => (ReceiveOpcode::RECV_SEND, 0),
        Extra::Immediate(data) if received.is_write => (ReceiveOpcode::RECV_RDMA_WRITE_IMM, data),
        Extra::Immediate(data) => (ReceiveOpcode::RECV_SEND_WITH_IMM, data),
        Extra::Invalidate(key) => (ReceiveOpcode::RECV_SEND_WITH_INV, key),
    };
    let cqe = cqe
        .with_opcode(opcode.0)
        .with_rkey_immtdata(extra)
        .with_byte_cnt(received.length)
        .with_rmt_qpn(received.source_qp);
    let (Route::Roce(route), true) = (received.route, is_datagram) else {
        return cqe;
    };
    let tag = route.vlan.unwrap_or_default();
    cqe.with_grh(true)
        .with_smac(route.source_mac)
        .with_vid_vld(route.vlan.is_some())
        .with_vid(tag.id())
        .with_sl(tag.priority())
        .with_port_type(match route.encapsulation {
            Encapsulation::V1 => 1,
            Encapsulation::V2Ipv4 => 2,
            Encapsulation::V2Ipv6 => 3,
        })
}

impl Adapter for Hca {
    #[inline]
    fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    #[inline]
    fn roce_port(&mut self) -> Option<&mut RocePort> {
        Some(&mut self.port)
    }

    #[inline]
    fn next_send(&mut self, cx: &mut Context, qpn: u32) -> Option<SendRequest> {
        let mut request = ib::or_fail(cx, qpn, self.qps.get_mut(&qpn)?.next_request(cx.memory))?;
        if let Some(destination) = &mut request.destination {
            self.widen_traffic_class(&mut destination.path);
        }
        Some(request)
    }

    #[inline]
    fn next_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        shared: Option<u32>,
    ) -> Option<ReceiveRequest> {
        match shared {
            Some(srqn) => self.next_shared_receive(cx, qpn, srqn),
            None => ib::or_fail(cx, qpn, self.qps.get_mut(&qpn)?.next_receive(cx.memory)),
        }
    }

    fn xrc_queue_pd(&mut self, queue: u32, domain: u32) -> Option<u32> {
        let context = &self.srqs.get(queue)?.context;
        (context.is_xrc() && context.xrcd() == domain).then(|| context.pd())
    }

    fn execute(&mut self, cx: &mut Context, qpn: u32, request: &SendRequest) -> Result<(), Status> {
        let (qp, (opcode, index)) = (
            self.qps.get(&qpn).ok_or(Status::LocalQpOperation)?,
            wqe::split_tag(request.tag),
        );
        let (_, wqe) = qp
            .read_request(cx.memory, index)
            .map_err(|_| Status::LocalQpOperation)?;
        let done = match (opcode, qp.context.pd()) {
            (WqeOpcode::BIND_MW, pd) => self.bind(qpn, pd, BindWqe(wqe.0)),
            (_, pd) => self.register_fast(cx.memory, pd, FastRegisterWqe(wqe.0)),
        };
        done.ok_or(Status::WindowBind)
    }

    #[inline]
    fn complete_send(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &SendRequest,
        result: Result<(), Status>,
    ) {
        let Some(qp) = self.qps.get(&qpn) else {
            return;
        };
        let (opcode, index) = wqe::split_tag(request.tag);
        let mut cqe = Cqe::default()
            .with_opcode(opcode.0)
            .with_wqe_idx(index)
            .with_lcl_qpn(qpn)
            .with_byte_cnt(total_length(&request.segments) as u32);
        if let Err(status) = result {
            cqe.set_status(status.into());
            // The driver knows no state in which only the send queue has failed.
            ib::flush_later(cx, qpn);
        }
        self.complete(cx, qp.context.tx_cqn(), cqe, false);
    }

    #[inline]
    fn complete_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &ReceiveRequest,
        result: Result<Received, Status>,
    ) {
        let Some(qp) = self.qps.get(&qpn) else {
            return;
        };
        let srq = request.shared.and_then(|srqn| self.srqs.get(srqn));
        let cqn = srq
            .filter(|srq| srq.context.is_xrc())
            .map_or(qp.context.rx_cqn(), |srq| srq.context.xrc_cqn());
        let cqe = Cqe::default()
            .with_is_receive(true)
            .with_wqe_idx(request.tag as u16)
            .with_xrc_srqn(request.shared.unwrap_or(0))
            .with_lcl_qpn(qpn)
            .with_portn(1);
        let cqe = match &result {
            Ok(received) => with_message(cqe, received, qp.context.tst() == ServiceType::UD),
            Err(status) => cqe
                .with_opcode(ReceiveOpcode::RECV_SEND.0)
                .with_status((*status).into()),
        };
        self.complete(cx, cqn, cqe, result.is_ok_and(|it| it.solicited));
    }

    fn raise(&mut self, cx: &mut Context, qpn: u32, event: QpEvent) {
        let kind = match event {
            QpEvent::Established => EventType::COMM_EST,
            QpEvent::SendQueueDrained => EventType::SQ_DRAINED,
            QpEvent::LastWqeReached => EventType::SRQ_LAST_WQE_REACH,
            QpEvent::Migrated | QpEvent::MigrationRefused => return,
            QpEvent::Fatal => EventType::WQ_CATAS_ERROR,
            QpEvent::InvalidRequest => EventType::INV_REQ_LOCAL_WQ_ERROR,
            QpEvent::AccessViolation => EventType::LOCAL_WQ_ACCESS_ERROR,
        };
        self.events.post(cx, Event::about(kind, qpn));
    }
}
