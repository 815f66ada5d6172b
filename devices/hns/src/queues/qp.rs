//! Queue pairs. One appears with its first `MODIFY_QPC`, and ends with a move to the reset state.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::ib::{Attributes, GSI_QP, Gid, Path, ReceiveQueue, Service, State, Transition};
use firmware_model::keys::Access;
use firmware_model::memory::GuestMemory;
use firmware_model::ring::{PageList, Ring};

use super::buffer::{self, Indexes, PAGE_SHIFT};
use super::wqe;
use crate::command::limits::LONGEST_MESSAGE;
use crate::defs::*;
use crate::{Hns, Revision};

const STATES: [(QpState, State); 5] = [
    (QpState::RST, State::Reset),
    (QpState::INIT, State::Init),
    (QpState::RTR, State::ReadyToReceive),
    (QpState::RTS, State::ReadyToSend),
    (QpState::ERR, State::Error),
];

/// The parts of a QP's buffer. The card learns where it is only at the move to RTR.
#[derive(Default)]
pub struct Rings {
    pub requests: Option<Ring>,
    /// SGEs and inline data for which a request has no room.
    pub extension: Option<Ring>,
    pub receives: Option<Ring>,
}

impl Rings {
    /// Also returns the buffer's pages.
    fn of(memory: &GuestMemory, context: &Qpc) -> Result<(Self, PageList), Refusal> {
        // The other fields of a part that is absent are not to be trusted.
        let receive_stride = wqe::receive_stride(context.rqws() * context.rq_hop_num().min(1))?;
        let parts = [
            (
                context.sq_hop_num(),
                context.sq_shift(),
                Wqe::SIZE.ilog2() as u8,
            ),
            (
                context.sge_hop_num(),
                context.sge_shift(),
                Sge::SIZE.ilog2() as u8,
            ),
            (context.rq_hop_num(), context.rq_shift(), receive_stride),
        ];
        if parts.iter().any(|&(hops, ..)| hops > 1) {
            return Err(Refusal::unadvertised("a deeper page table for a QP"));
        }
        // A part that is absent has no hops. The others are whole pages.
        let size = |(hops, shift, stride): (u8, u8, u8)| {
            u64::from(hops) << (shift + stride).max(PAGE_SHIFT)
        };
        let table = buffer::table(context.wqe_sge_ba(), 1, 0, context.wqe_sge_buf_pg_sz());
        let mut rest = buffer::page_list(memory, table, parts.map(size).iter().sum())?;
        let [requests, extension, receives] = parts.map(|part @ (hops, shift, stride)| {
            let ring = Ring::new(rest.clone(), shift, stride).filter(|_| hops > 0);
            rest.offset += size(part);
            ring
        });
        Ok((
            Self {
                requests,
                extension,
                receives,
            },
            rest,
        ))
    }
}

#[derive(Default)]
pub struct Qp {
    pub context: Qpc,
    pub rings: Rings,
    pub sq: Indexes,
    pub rq: Indexes,
}

impl Qpc {
    fn service(&self) -> Service {
        match self.tst() {
            ServiceType::UD => Service::Ud,
            ServiceType::XRC => Service::Xrc,
            _ => Service::Rc,
        }
    }

    fn receive_queue(&self) -> ReceiveQueue {
        match self.service() {
            Service::Xrc if self.xrc_qp_type() => ReceiveQueue::XrcDomain(self.qkey_xrcd()),
            Service::Xrc => ReceiveQueue::None,
            _ if self.srq_en() => ReceiveQueue::Shared(self.srqn()),
            _ => ReceiveQueue::Own,
        }
    }

    fn uses(&self) -> Vec<Id> {
        let [for_sends, for_receives] =
            [self.tx_cqn(), self.rx_cqn()].map(|cqn| Id::new("CQ", cqn));
        match self.receive_queue() {
            ReceiveQueue::XrcDomain(_) => vec![],
            ReceiveQueue::None => vec![for_sends],
            ReceiveQueue::Own => vec![for_sends, for_receives],
            ReceiveQueue::Shared(srqn) => vec![for_sends, for_receives, Id::new("SRQ", srqn)],
        }
    }

    fn attributes(&self, revision: Revision, qpn: u32) -> Attributes {
        // HIP08's clock ticks a thousand times as fast.
        let timeout_offset = if revision == Revision::Hip08 { 10 } else { 0 };
        Attributes {
            service: self.service(),
            pd: Some(self.pd()),
            receive_queue: self.receive_queue(),
            access: Access::of_bits([false, false, self.rre(), self.rwe(), self.ate()]),
            path: Path {
                gid_index: self.gmv_idx(),
                destination_gid: Gid(self.dgid()),
                destination_mac: self.dmac(),
                traffic_class: self.tc(),
                flow_label: self.fl(),
                hop_limit: self.hoplimit(),
                udp_source_port: self.udpspn(),
                vlan_id: self.sq_vlan_en().then(|| self.vlan_id()),
                priority: self.sl(),
                ..Path::default()
            },
            // A datagram QP is given none.
            mtu: match self.mtu() {
                code @ 1..=5 => 128 << code,
                _ => 4096,
            },
            longest_message: LONGEST_MESSAGE,
            remote_qp: self.dqpn(),
            special: (qpn == GSI_QP).then_some(GSI_QP),
            qkey: self.qkey_xrcd(),
            send_psn: self.sq_cur_psn(),
            receive_psn: self.rx_req_epsn(),
            ack_timeout: self.at().saturating_sub(timeout_offset),
            retry_count: self.retry_num_init(),
            rnr_retry: self.rnr_num_init(),
            min_rnr_timer: self.min_rnr_time(),
            initiator_depth: 1 << self.sr_max(),
            responder_depth: 1 << self.rr_max(),
            ..Attributes::default()
        }
    }
}

impl Hns {
    pub(crate) fn modify_qp(&mut self, cx: &mut Context, input: &ModifyQp) -> Outcome {
        let (qpn, mask) = (input.tag(), input.mask());
        let wanted = STATES.iter().find(|it| it.0 == input.qpc().qp_st());
        let wanted = wanted.ok_or(Reason::BadParameter)?.1;
        // A context that is written whole belongs to a new QP, whatever had its number before.
        if wanted == State::Reset || mask[..Qpc::SIZE / 2].iter().all(|&kept| kept == 0) {
            self.destroy_qp(cx, qpn);
        }
        if wanted == State::Reset {
            return done();
        }
        let old = self.hca.qps.get(&qpn).map(|qp| qp.context);
        let context = Qpc(merged(&old.unwrap_or_default().0, &input.qpc().0, &mask));
        let state = self.engine.get(qpn).map_or(State::Reset, |qp| qp.state());
        let next = next_state(qpn, Transition::between(state, wanted), state)?;
        let mut attributes = context.attributes(self.revision(), qpn);
        self.hca.widen_traffic_class(&mut attributes.path);
        if old.is_none() {
            self.create_qp(cx, qpn, &context, attributes)?;
        }
        let qp = self.hca.qps.entry(qpn).or_default();
        if next == State::ReadyToReceive && !context.lbi() {
            let (rings, buffer) = Rings::of(cx.memory, &context)?;
            cx.uses_memory(Id::new("QP", qpn), buffer.pages.iter().copied());
            qp.rings = rings;
        }
        qp.context = context;
        if next == State::Error {
            // The kernel posts to a failed QP by saying this again, with neither doorbell nor record.
            qp.sq
                .catch_up(context.sq_producer_idx(), context.sq_shift());
            qp.rq
                .catch_up(context.rq_producer_idx(), context.rq_shift());
        }
        self.engine.modify(cx, &mut self.hca, qpn, attributes, next);
        self.engine.ring(cx, &mut self.hca, qpn);
        self.engine.ring_receive(cx, &mut self.hca, qpn);
        done()
    }

    fn create_qp(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        context: &Qpc,
        attributes: Attributes,
    ) -> Result<(), Refusal> {
        if context.tst().name().is_none() {
            return Err(Refusal::unadvertised("UC and RD QPs"));
        }
        // The provider leaves the index of the QP's last life there.
        if let Some(record) = buffer::record(context.rq_db_record()) {
            require(cx.memory.write(record, &[0; 4]).is_ok())?;
        }
        self.engine
            .create(Some(qpn), attributes)
            .ok_or(Reason::Exhausted)?;
        cx.created(Id::new("QP", qpn), "MODIFY_QPC", &context.uses(), []);
        Ok(())
    }

    pub(super) fn destroy_qp(&mut self, cx: &mut Context, qpn: u32) {
        self.hca.qps.remove(&qpn);
        self.engine.destroy(qpn);
        cx.destroyed(Id::new("QP", qpn));
    }

    pub(crate) fn query_qp(&self, qpn: u32) -> Outcome {
        let Some((qp, live)) = self.hca.qps.get(&qpn).zip(self.engine.get(qpn)) else {
            return Ok(Qpc::default().into());
        };
        let state = STATES.iter().find(|it| it.1 == live.state());
        Ok(qp
            .context
            .with_qp_st(state.map_or(QpState::ERR, |it| it.0))
            .with_sq_cur_psn(live.next_send_psn())
            .with_rx_req_epsn(live.next_receive_psn())
            .with_sq_producer_idx(qp.sq.producer)
            .with_sq_consumer_idx(qp.sq.consumer)
            .with_rq_producer_idx(qp.rq.producer)
            .with_rq_consumer_idx(qp.rq.consumer)
            .into())
    }

    /// Returns whether there is such a QP.
    #[inline]
    pub(crate) fn ring_qp(&mut self, cx: &mut Context, doorbell: Doorbell) -> bool {
        let (qpn, producer) = (doorbell.tag(), doorbell.pi());
        let Some(qp) = self.hca.qps.get_mut(&qpn) else {
            return false;
        };
        if doorbell.cmd() == DoorbellCommand::RQ {
            qp.rq
                .ring(cx, Id::new("QP", qpn), producer, qp.context.rq_shift());
            self.engine.ring_receive(cx, &mut self.hca, qpn);
        } else if qp.context.lbi() {
            self.complete_reserved(cx, qpn, producer);
        } else {
            qp.sq
                .ring(cx, Id::new("QP", qpn), producer, qp.context.sq_shift());
            self.engine.ring(cx, &mut self.hca, qpn);
        }
        true
    }

    /// HIP08's driver flushes the card's pipelines with empty writes on QPs that loop back inside.
    /// It never says how long their queues are, so their requests cannot be read.
    fn complete_reserved(&mut self, cx: &mut Context, qpn: u32, producer: u16) {
        const LOG_ENTRIES: u8 = 7;
        while let Some(qp) = self.hca.qps.get_mut(&qpn)
            && qp.sq.catch_up(producer, LOG_ENTRIES)
            && let Some(index) = qp.sq.take()
        {
            let cqe = Cqe::default().with_opcode(WqeOpcode::RDMA_WRITE.0);
            let cqn = qp.context.tx_cqn();
            self.hca
                .complete(cx, cqn, cqe.with_lcl_qpn(qpn).with_wqe_idx(index), false);
        }
    }
}
