//! Translates WQEs for the transport engine, and its completions and events into CQEs and EQEs.

use std::mem::take;

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::ib::roce::{Encapsulation, RocePort};
use firmware_model::ib::{
    self, Adapter, Counters, Destination, Extra, Gid, Operation, PageFault, Path, QpEvent,
    ReceiveRequest, Received, Route, SendRequest, Side,
};
use firmware_model::keys::{Access, Claim, Keys, Segments, total_length};
use firmware_model::layout::zero_extended;
use firmware_model::payload::Payload;

use super::cq::Completion;
use super::tags;
use super::wq::{SendQueue, Wqe};
use crate::defs::*;
use crate::{Hca, LinkLayer};

/// Fence modes from this one up wait for earlier reads. The small fence, below it, waits only for
/// local operations, which the engine runs in order anyway.
const FENCE: u8 = 2;

#[inline]
fn send_request(sq: &SendQueue, wqe: &Wqe, service: ServiceType) -> SendRequest {
    let ctrl = &wqe.ctrl;
    let mut request = SendRequest {
        tag: u32::from(ctrl.opcode().0) << 16 | u32::from(wqe.index),
        name: ctrl.opcode().name().unwrap_or("UNKNOWN"),
        operation: Operation::Local,
        segments: Segments::new(),
        signaled: ctrl.cq_update(),
        solicited: ctrl.solicited(),
        fence: ctrl.fence_mode() >= FENCE,
        destination: None,
        xrc_queue: 0,
    };
    if decode(sq, wqe, service, &mut request).is_none() {
        request.operation = Operation::Malformed(ib::Status::LocalQpOperation);
    }
    request
}

/// Reads the segments that follow the control segment. `None` if they make no sense.
#[inline]
fn decode(
    sq: &SendQueue,
    wqe: &Wqe,
    service: ServiceType,
    request: &mut SendRequest,
) -> Option<()> {
    let mut reader = WqeReader::new(&wqe.bytes, 0);
    let ctrl = CtrlSeg(reader.take()?);
    match service {
        _ if matches!(
            ctrl.opcode(),
            WqeOpcode::NOP | WqeOpcode::UMR | WqeOpcode::SET_PSV | WqeOpcode::TAG_MATCHING
        ) =>
        {
            return Some(());
        }
        ServiceType::REG_UMR => return None,
        ServiceType::XRC => request.xrc_queue = XrcSeg(reader.take()?).xrc_srqn(),
        service if service.is_datagram() || service == ServiceType::DCI => {
            let mut av = Av::read(&reader.take::<WQE_DS>()?);
            if av.is_extended() {
                av.0[WQE_DS..].copy_from_slice(&reader.take::<{ Av::SIZE - WQE_DS }>()?);
            }
            request.destination = Some(destination(&av))
        }
        _ => {}
    }
    request.operation = match ctrl.opcode() {
        opcode @ (WqeOpcode::ATOMIC_MASKED_CS | WqeOpcode::ATOMIC_MASKED_FA) => {
            reader.masked_atomic(opcode, 4 << ctrl.opmod_size())?
        }
        opcode => reader.operation(opcode, ctrl.imm())?,
    };
    let may_be_inline = !request.operation.fetches();
    reader.data(&mut request.segments, |at, len| {
        sq.inline_segments(wqe, at, len).filter(|_| may_be_inline)
    })
}

impl ServiceType {
    #[inline]
    pub(super) fn is_datagram(self) -> bool {
        matches!(self, Self::UD | Self::QP0 | Self::QP1)
    }
}

fn destination(av: &Av) -> Destination {
    let path = Path {
        vlan_id: None,
        gid_index: av.src_addr_index(),
        destination_mac: av.rmac(),
        destination_gid: Gid(av.rgid()),
        priority: av.eth_prio(),
        traffic_class: av.tclass(),
        flow_label: av.flow_label(),
        hop_limit: av.hop_limit(),
        udp_source_port: av.rlid(),
        dlid: av.rlid(),
        source_path_bits: av.mlid(),
        service_level: av.sl(),
        has_grh: av.grh(),
    };
    Destination {
        path,
        qp: av.dqp(),
        qkey: av.qkey(),
        pkey: None,
        access_key: av.dc_key(),
    }
}

/// Fills in what a receive completion says of its message.
#[inline]
pub(super) fn describe(
    cx: &Context,
    completion: &mut Completion,
    received: &Received,
    is_datagram: bool,
) {
    let (opcode, immediate) = match received.extra {
        Extra::Immediate(data) if received.is_write => (CqeOpcode::RESP_WR_IMM, data),
        Extra::Immediate(data) => (CqeOpcode::RESP_SEND_IMM, data),
        Extra::Invalidate(key) => (CqeOpcode::RESP_SEND_INV, key),
        Extra::None if is_datagram => (CqeOpcode::RESP_SEND, received.pkey.into()),
        Extra::None => (CqeOpcode::RESP_SEND, 0),
    };
    let cqe = &mut completion.cqe;
    *cqe = (cqe
        .with_opcode(opcode)
        .with_immediate(immediate)
        .with_byte_cnt(received.length))
    .with_solicited(received.solicited)
    .with_rqpn(received.source_qp);
    *cqe = match received.route {
        Route::InfiniBand(route) => (cqe.with_slid(route.slid).with_sl(route.sl))
            .with_ml_path(route.path_bits(cx.ib_port()))
            .with_grh((is_datagram && route.global.is_some()).into()),
        Route::Roce(route) => {
            let l3_type = match route.encapsulation {
                Encapsulation::V2Ipv6 if is_datagram => 1,
                Encapsulation::V2Ipv4 if is_datagram => 2,
                _ => 0,
            };
            (cqe.with_grh(is_datagram.into()).with_roce_l3_type(l3_type))
                .with_has_vlan(route.vlan.is_some())
                .with_vlan_info(route.vlan.map_or(0, |tag| tag.control()))
        }
    };
    match received.inline {
        // The data takes the place of the fields in the entry's first half.
        Some(data) if data.len() <= 32 => {
            cqe.0[..data.len()].copy_from_slice(data);
            cqe.set_scatter_32(true);
        }
        Some(data) => {
            completion.data = Some(zero_extended(data));
            cqe.set_scatter_64(true);
        }
        None => {}
    }
}

impl Adapter for Hca {
    #[inline]
    fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    #[inline]
    fn roce_port(&mut self) -> Option<&mut RocePort> {
        (self.link_layer == LinkLayer::Ethernet).then_some(&mut self.port.roce)
    }

    fn members(&self, group: Gid) -> Vec<u32> {
        self.groups.members(group)
    }

    #[inline]
    fn counters(&mut self, set: u8) -> Option<&mut Counters> {
        let assigned = self.counter_sets.get_mut(set.into());
        assigned.or(Some(&mut self.unassigned_counters))
    }

    #[inline]
    fn next_send(&mut self, cx: &mut Context, qpn: u32) -> Option<SendRequest> {
        let qp = self.qps.get_mut(&qpn)?;
        let Some(sq) = &mut qp.sq else {
            return qp.rendezvous.as_mut()?.next_request(cx, qpn);
        };
        let next = sq.next(cx, Id::new("QP", qpn));
        let wqe = ib::or_fail(cx, qpn, next)?;
        Some(send_request(sq, &wqe, qp.context.st()))
    }

    #[inline]
    fn next_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        shared: Option<u32>,
    ) -> Option<ReceiveRequest> {
        let qp = self.qps.get_mut(&qpn)?;
        let inline_limit = qp.context.cs_res().min(2) * 32;
        if let Some(srqn) = shared {
            return Some(ReceiveRequest {
                inline_limit,
                ..self.next_shared_receive(cx, srqn)?
            });
        }
        let (index, segments) = ib::or_fail(cx, qpn, qp.rq.as_mut()?.next(cx.memory))?;
        Some(ReceiveRequest {
            tag: index.into(),
            shared,
            pd: qp.context.pd(),
            segments,
            inline_limit,
            ..ReceiveRequest::default()
        })
    }

    #[inline]
    fn receive_for(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        shared: Option<u32>,
        message: &Payload,
    ) -> Option<ReceiveRequest> {
        match shared.filter(|&srqn| self.tags(srqn).is_some()) {
            Some(srqn) => self.next_tagged_receive(cx, srqn, message),
            None => self.next_receive(cx, qpn, shared),
        }
    }

    fn xrc_queue_pd(&mut self, srqn: u32, domain: u32) -> Option<u32> {
        self.srqs
            .get(srqn)?
            .xrc
            .filter(|context| context.xrcd() == domain)
            .map(|context| context.pd())
    }

    fn execute(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &SendRequest,
    ) -> Result<(), ib::Status> {
        const MALFORMED: ib::Status = ib::Status::LocalQpOperation;
        let qp = self.qps.get(&qpn).ok_or(MALFORMED)?;
        let sq = qp.sq.as_ref().ok_or(MALFORMED)?;
        let wqe = sq
            .read(cx.memory, request.tag as u16)
            .map_err(|_| MALFORMED)?;
        let claim = Claim {
            pd: qp.context.protection_domain(),
            qp: qpn,
            access: Access::LOCAL_READ,
        };
        match wqe.ctrl.opcode() {
            WqeOpcode::UMR => self.run_umr(cx, claim, &wqe),
            WqeOpcode::SET_PSV => {
                let segment = WqeReader::new(&wqe.bytes, CtrlSeg::SIZE).take();
                self.set_psv(claim.pd, SetPsvSeg(segment.ok_or(MALFORMED)?))
            }
            WqeOpcode::TAG_MATCHING => self.change_tags(cx, qpn, &wqe).ok_or(MALFORMED),
            _ => Ok(()),
        }
    }

    #[inline]
    fn complete_send(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &SendRequest,
        result: Result<(), ib::Status>,
    ) {
        self.report_bad_blocks(cx, Side::Requester);
        let Some(qp) = self.qps.get(&qpn).filter(|qp| qp.sq.is_some()) else {
            self.continue_rendezvous(cx, qpn, result.is_ok());
            return;
        };
        let context = &qp.context;
        let cqe = Cqe::new(
            cx,
            CqeOpcode::REQ,
            qpn,
            context.user_index(),
            request.tag as u16,
        )
        .with_wqe_opcode(WqeOpcode((request.tag >> 16) as u8));
        let cqe = match result {
            Ok(()) => cqe.with_byte_cnt(total_length(&request.segments) as u32),
            Err(status) => cqe.failed(status),
        };
        self.cqs.post(
            cx,
            &mut self.eqs,
            Completion {
                cqn: context.cqn_snd(),
                cqe,
                qp: Some(qpn),
                ..Completion::default()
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
        self.report_bad_blocks(cx, Side::Responder);
        if tags::is_tagged(request) {
            self.complete_match(cx, qpn, request, result);
            return;
        }
        let Some(context) = self.qps.get(&qpn).map(|qp| &qp.context) else {
            return;
        };
        let srq = request.shared.and_then(|srqn| self.srqs.get(srqn));
        let (cqn, user_index) = match srq.map(|srq| (&srq.xrc, &srq.tags)) {
            Some((Some(xrc), _)) if context.st() == ServiceType::XRC => {
                (xrc.cqn(), xrc.user_index())
            }
            Some((_, Some(tags))) => (tags.context.cqn(), tags.context.user_index()),
            _ => (context.cqn_rcv(), context.user_index()),
        };
        // Software that gave no index of its own finds the SRQ's number there.
        let user_index = if user_index == NONE_24 {
            request.shared.unwrap_or(0)
        } else {
            user_index
        };
        let cqe = Cqe::new(
            cx,
            CqeOpcode::RESP_SEND,
            qpn,
            user_index,
            request.tag as u16,
        );
        let cqe = tags::outcome_of(request).map_or(cqe, |op| cqe.with_is_tm(true).with_app_op(op));
        let mut completion = Completion {
            cqn,
            cqe,
            qp: Some(qpn),
            ..Completion::default()
        };
        match result {
            Ok(received) => describe(cx, &mut completion, &received, context.st().is_datagram()),
            Err(status) => completion.cqe = cqe.failed(status),
        }
        self.cqs.post(cx, &mut self.eqs, completion);
    }

    fn takes_back(&mut self, cx: &mut Context, qpn: u32, request: &SendRequest) -> bool {
        self.report_bad_blocks(cx, Side::Requester);
        if let Some(qp) = self.qps.get_mut(&qpn)
            && take(&mut qp.stops_at_fence)
            && let Some(sq) = &mut qp.sq
        {
            sq.consumer = request.tag as u16;
            return true;
        }
        false
    }

    fn page_fault(&mut self, cx: &mut Context, qpn: u32, fault: PageFault) -> bool {
        self.ask_for_pages(cx, qpn, fault)
    }

    fn raise(&mut self, cx: &mut Context, qpn: u32, event: QpEvent) {
        if let Some(qp) = self
            .qps
            .get_mut(&qpn)
            .filter(|_| event == QpEvent::Migrated)
        {
            qp.context = qp.context.migrated();
        }
        self.eqs
            .raise(cx, Eqe::of_type(event.into()).with_number(qpn));
    }
}
