//! Translates WQEs for the transport engine, and its completions and events into CQEs and EQEs.

use firmware_model::Context;
use firmware_model::ib::roce::{Encapsulation, Gid, Path, RocePort};
use firmware_model::ib::{
    self, Adapter, Atomic, Counters, Destination, Extra, Operation, QpEvent, ReceiveRequest,
    Received, Remote, SendRequest,
};
use firmware_model::keys::{Access, Claim, Keys, Segments, total_length};
use firmware_model::layout::zero_extended;
use firmware_model::memory::DmaError;

use super::cq::Completion;
use super::mkey::run_umr;
use super::wq::{SendQueue, Wqe};
use crate::Hca;
use crate::defs::*;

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
    let at = &mut 0;
    let ctrl = CtrlSeg(wqe.take(at)?);
    match service {
        _ if matches!(ctrl.opcode(), WqeOpcode::NOP | WqeOpcode::UMR) => return Some(()),
        ServiceType::REG_UMR => return None,
        ServiceType::XRC => request.xrc_queue = XrcSeg(wqe.take(at)?).xrc_srqn(),
        ServiceType::UD | ServiceType::QP1 => {
            request.destination = Some(destination(&Av(wqe.take(at)?)))
        }
        _ => {}
    }
    let mut remote = || {
        wqe.take(at).map(RaddrSeg).map(|seg| Remote {
            address: seg.raddr(),
            key: seg.rkey(),
        })
    };
    request.operation = match ctrl.opcode() {
        WqeOpcode::SEND => Operation::Send(Extra::None),
        WqeOpcode::SEND_IMM => Operation::Send(Extra::Immediate(ctrl.imm())),
        WqeOpcode::SEND_INVAL => Operation::Send(Extra::Invalidate(ctrl.imm())),
        WqeOpcode::RDMA_WRITE => Operation::Write(remote()?, None),
        WqeOpcode::RDMA_WRITE_IMM => Operation::Write(remote()?, Some(ctrl.imm())),
        WqeOpcode::RDMA_READ => Operation::Read(remote()?),
        WqeOpcode::ATOMIC_FA => Operation::Atomic(
            remote()?,
            Atomic::FetchAdd(AtomicSeg(wqe.take(at)?).swap_add()),
        ),
        WqeOpcode::ATOMIC_CS => {
            let (remote, seg) = (remote()?, AtomicSeg(wqe.take(at)?));
            Operation::Atomic(
                remote,
                Atomic::CompareSwap {
                    compare: seg.compare(),
                    swap: seg.swap_add(),
                },
            )
        }
        _ => return None,
    };
    sq.data_segments(wqe, *at, &mut request.segments)?;
    let fetches = matches!(
        request.operation,
        Operation::Read(_) | Operation::Atomic(..)
    );
    (!fetches || request.segments.iter().all(|segment| segment.key.is_some())).then_some(())
}

fn destination(av: &Av) -> Destination {
    let path = Path {
        gid_index: av.src_addr_index(),
        destination_mac: av.rmac(),
        destination_gid: Gid(av.rgid()),
        priority: av.eth_prio(),
        traffic_class: av.tclass(),
        flow_label: av.flow_label(),
        hop_limit: av.hop_limit(),
        udp_source_port: av.udp_sport(),
    };
    Destination {
        path,
        qp: av.dqp(),
        qkey: av.qkey(),
    }
}

/// Fills in what a receive completion says of its message.
#[inline]
fn describe(completion: &mut Completion, received: &Received, is_datagram: bool) {
    let (opcode, immediate) = match received.extra {
        Extra::Immediate(data) if received.is_write => (CqeOpcode::RESP_WR_IMM, data),
        Extra::Immediate(data) => (CqeOpcode::RESP_SEND_IMM, data),
        Extra::Invalidate(key) => (CqeOpcode::RESP_SEND_INV, key),
        Extra::None if is_datagram => (CqeOpcode::RESP_SEND, received.pkey.into()),
        Extra::None => (CqeOpcode::RESP_SEND, 0),
    };
    let l3_type = match received.route.encapsulation {
        Encapsulation::V1 => 0,
        Encapsulation::V2Ipv6 => 1,
        Encapsulation::V2Ipv4 => 2,
    };
    let cqe = &mut completion.cqe;
    *cqe = (cqe
        .with_opcode(opcode)
        .with_immediate(immediate)
        .with_byte_cnt(received.length))
    .with_solicited(received.solicited)
    .with_rqpn(received.source_qp)
    .with_grh(is_datagram.into())
    .with_roce_l3_type(if is_datagram { l3_type } else { 0 })
    .with_has_vlan(received.route.vlan.is_some())
    .with_vlan_info(received.route.vlan.map_or(0, |tag| tag.control()));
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

/// A QP whose ring or record is out of the card's reach fails.
#[inline]
fn or_fail<T>(cx: &mut Context, qpn: u32, fetched: Result<Option<T>, DmaError>) -> Option<T> {
    fetched.unwrap_or_else(|error| {
        cx.misuse(format_args!("cannot read a queue of QP {qpn:#x}: {error}"));
        ib::fail_later(cx, qpn);
        None
    })
}

impl Adapter for Hca {
    #[inline]
    fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    #[inline]
    fn port(&mut self) -> &mut RocePort {
        &mut self.port.roce
    }

    #[inline]
    fn counters(&mut self, set: u8) -> &mut Counters {
        self.counter_sets
            .get_mut(set.into())
            .unwrap_or(&mut self.unassigned_counters)
    }

    #[inline]
    fn next_send(&mut self, cx: &mut Context, qpn: u32) -> Option<SendRequest> {
        let qp = self.qps.get_mut(&qpn)?;
        let sq = qp.sq.as_mut()?;
        let wqe = or_fail(cx, qpn, sq.next(cx.memory))?;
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
        let (index, segments) = or_fail(cx, qpn, qp.rq.as_mut()?.next(cx.memory))?;
        Some(ReceiveRequest {
            tag: index.into(),
            shared,
            pd: qp.context.pd(),
            segments,
            inline_limit,
        })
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
        if wqe.ctrl.opcode() != WqeOpcode::UMR {
            return Ok(());
        }
        let claim = Claim {
            pd: qp.context.protection_domain(),
            qp: qpn,
            access: Access::LOCAL_READ,
        };
        run_umr(&mut self.keys, cx.memory, claim, sq, &wqe)
    }

    #[inline]
    fn complete_send(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &SendRequest,
        result: Result<(), ib::Status>,
    ) {
        let Some(context) = self.qps.get(&qpn).map(|qp| &qp.context) else {
            return;
        };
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
                data: None,
                qp: Some(qpn),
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
        let Some(context) = self.qps.get(&qpn).map(|qp| &qp.context) else {
            return;
        };
        let xrc = request
            .shared
            .filter(|_| context.st() == ServiceType::XRC)
            .and_then(|srqn| self.srqs.get(srqn)?.xrc);
        let (cqn, user_index) = xrc.map_or((context.cqn_rcv(), context.user_index()), |srq| {
            (srq.cqn(), srq.user_index())
        });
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
        let mut completion = Completion {
            cqn,
            cqe,
            data: None,
            qp: Some(qpn),
        };
        match result {
            Ok(received) => describe(
                &mut completion,
                &received,
                matches!(context.st(), ServiceType::UD | ServiceType::QP1),
            ),
            Err(status) => completion.cqe = cqe.failed(status),
        }
        self.cqs.post(cx, &mut self.eqs, completion);
    }

    fn raise(&mut self, cx: &mut Context, qpn: u32, event: QpEvent) {
        let event_type = match event {
            QpEvent::Established => EventType::COMM_EST,
            QpEvent::SendQueueDrained => EventType::SQ_DRAINED,
            QpEvent::LastWqeReached => EventType::SRQ_LAST_WQE,
            QpEvent::Fatal => EventType::WQ_CATAS_ERROR,
            QpEvent::InvalidRequest => EventType::WQ_INVAL_REQ_ERROR,
            QpEvent::AccessViolation => EventType::WQ_ACCESS_ERROR,
        };
        self.eqs.raise(
            cx,
            Eqe::default().with_event_type(event_type).with_number(qpn),
        );
    }
}
