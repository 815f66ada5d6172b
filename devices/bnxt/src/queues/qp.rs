//! Queue pairs: their commands and their doorbells.

use firmware_model::contract::Id;
use firmware_model::ib::{Attributes, GSI_QP, Gid, Path, ReceiveQueue, Service, State, Transition};
use firmware_model::keys::Access;
use firmware_model::memory::GuestMemory;
use firmware_model::{Context, merge};

use super::addresses::{port_index, udp_source_port};
use super::{PRIVILEGED_PAGE, WQE_SIZE};
use crate::command::limits::LONGEST_MESSAGE;
use crate::defs::*;
use crate::pages::{Slots, WorkQueue, queue_table};
use crate::{Chip, NetXtreme};

const STATES: [(QpState, State); 8] = [
    (QpState::RESET, State::Reset),
    (QpState::INIT, State::Init),
    (QpState::RTR, State::ReadyToReceive),
    (QpState::RTS, State::ReadyToSend),
    (QpState::SQD, State::Draining),
    (QpState::SQD, State::Drained),
    (QpState::SQE, State::SendError),
    (QpState::ERR, State::Error),
];

pub struct Qp {
    pub request: CreateQpIn,
    context: ModifyQpIn,
    pub sq: Option<WorkQueue<WQE_SIZE>>,
    pub rq: Option<WorkQueue<WQE_SIZE>>,
    pub progress: Progress,
}

/// How far the driver has been told of the send queue.
#[derive(Default)]
pub struct Progress {
    /// The index after the last request that a completion has covered.
    pub reported: u32,
    /// Where the headers of QP1's first send were.
    pub header_buffer: Option<u64>,
    pub first_flushed: Option<u32>,
    /// The terminal completions are written, and the queues are the driver's to flush.
    pub has_stopped: bool,
}

fn queue(
    memory: &GuestMemory,
    root: u64,
    levels: u8,
    size_code: u8,
    entries: u32,
) -> Result<WorkQueue<WQE_SIZE>, Refusal> {
    Ok(Slots::new(memory, queue_table(root, levels, size_code)?, entries)?.into())
}

impl Qp {
    fn send_queue(
        memory: &GuestMemory,
        request: &CreateQpIn,
        entries: u32,
    ) -> Result<WorkQueue<WQE_SIZE>, Refusal> {
        queue(
            memory,
            request.sq_pbl(),
            request.sq_lvl(),
            request.sq_pg_size(),
            entries,
        )
    }

    fn pages(&self) -> Vec<u64> {
        self.sq
            .iter()
            .chain(&self.rq)
            .flat_map(|queue| &queue.slots.pages)
            .copied()
            .collect()
    }

    fn attributes(&self, chip: Chip, qpn: u32) -> Attributes {
        let (request, context) = (&self.request, &self.context);
        let [second, third, atomic] = [1, 2, 3].map(|bit| context.access() >> bit & 1 == 1);
        let (read, write) = if chip == Chip::Bcm57414 {
            (second, third)
        } else {
            (third, second)
        };
        Attributes {
            service: if request.qp_type() == QpType::RC {
                Service::Rc
            } else {
                Service::Ud
            },
            pd: Some(request.pd_id()),
            receive_queue: match self.rq {
                Some(_) => ReceiveQueue::Own,
                None if request.srq_used() => ReceiveQueue::Shared(request.srq_cid()),
                None => ReceiveQueue::None,
            },
            access: Access::of_bits([false, false, read, write, atomic && chip == Chip::Bcm57508]),
            path: Path {
                gid_index: port_index(context.sgid_index(), context.network_type()),
                destination_gid: Gid(context.dgid()),
                destination_mac: context.dest_mac(),
                // The field holds the DSCP.
                traffic_class: context.traffic_class() << 2,
                flow_label: context.flow_label() & 0xf_ffff,
                hop_limit: context.hop_limit(),
                udp_source_port: udp_source_port(qpn),
                ..Path::default()
            },
            mtu: 256 << context.path_mtu().min(4),
            longest_message: LONGEST_MESSAGE,
            remote_qp: context.dest_qp_id(),
            special: matches!(request.qp_type(), QpType::QP1 | QpType::GSI).then_some(GSI_QP),
            qkey: context.qkey(),
            send_psn: context.sq_psn(),
            receive_psn: context.rq_psn(),
            ack_timeout: context.timeout() & 0x1f,
            retry_count: context.retry_cnt() & 7,
            rnr_retry: context.rnr_retry() & 7,
            min_rnr_timer: context.min_rnr_timer() & 0x1f,
            // The driver gives these as slots of the card's own queues.
            initiator_depth: context.max_rd_atomic().saturating_sub(1).into(),
            responder_depth: (context.max_dest_rd_atomic() / 2).saturating_sub(1).into(),
            receives_frames: request.qp_type() == QpType::QP1,
            ..Attributes::default()
        }
    }
}

impl NetXtreme {
    pub(crate) fn create_qp(
        &mut self,
        cx: &mut Context,
        command: &'static str,
        request: CreateQpIn,
    ) -> Result<u32, Refusal> {
        let roce = &mut self.hca.roce;
        match request.qp_type() {
            _ if request.variable_sized_wqe_enabled() => {
                return Err(Refusal::unadvertised("variable-sized WQEs"));
            }
            QpType::RC | QpType::UD | QpType::QP1 | QpType::GSI => {}
            QpType::RAW_ETHERTYPE => return Err(Refusal::unadvertised("raw Ethernet QPs")),
            _ => return Err(Reason::BadParameter.into()),
        }
        let mut uses = Vec::new();
        for cq in [request.scq_cid(), request.rcq_cid()] {
            uses.push(exists(roce.cqs.get(cq)).map(|_| Id::new("CQ", cq))?);
        }
        if request.srq_used() {
            uses.push(
                exists(roce.srqs.get(request.srq_cid()))
                    .map(|_| Id::new("SRQ", request.srq_cid()))?,
            );
        }
        // Kernels differ in the unit of QP1's size here, so its ring waits for MODIFY_QP.
        let sq = (request.qp_type() != QpType::QP1)
            .then(|| Qp::send_queue(cx.memory, &request, request.sq_size()));
        let rq = (!request.srq_used() && request.rq_size() > 0).then(|| {
            queue(
                cx.memory,
                request.rq_pbl(),
                request.rq_lvl(),
                request.rq_pg_size(),
                request.rq_size(),
            )
        });
        // One slot for reads as requester and two as responder stand for none.
        let context = ModifyQpIn::default()
            .with_max_rd_atomic(1)
            .with_max_dest_rd_atomic(2);
        let qp = Qp {
            request,
            context,
            sq: sq.transpose()?,
            rq: rq.transpose()?,
            progress: Progress::default(),
        };
        let attributes = qp.attributes(self.hca.chip, 0);
        let qpn = self
            .engine
            .create(attributes.special, attributes)
            .ok_or(Reason::Exhausted)?;
        cx.created(Id::new("QP", qpn), command, &uses, qp.pages());
        roce.qps.insert(qpn, qp);
        Ok(qpn)
    }

    pub(crate) fn destroy_qp(&mut self, cx: &mut Context, qpn: u32) -> Outcome {
        exists(self.hca.roce.qps.remove(&qpn))?;
        self.engine.destroy(qpn);
        cx.destroyed(Id::new("QP", qpn));
        done()
    }

    pub(crate) fn modify_qp(&mut self, cx: &mut Context, input: &ModifyQpIn) -> Outcome {
        const STATE: u32 = 1 << 0;
        let qpn = input.qp_cid();
        let qp = exists(self.hca.roce.qps.get_mut(&qpn))?;
        let mut state = exists(self.engine.get(qpn))?.state();
        if input.modify_mask() & STATE != 0 {
            let wanted = STATES
                .iter()
                .find(|it| it.0 == input.new_state())
                .ok_or(Reason::BadParameter)?
                .1;
            state = next_state(qpn, Transition::between(state, wanted), state)?;
        }
        if qp.sq.is_none() {
            qp.sq = Some(Qp::send_queue(
                cx.memory,
                &qp.request,
                input.sq_size() / (WQE_SIZE / Sge::SIZE) as u32,
            )?);
            cx.uses_memory(Id::new("QP", qpn), qp.pages());
        }
        merge!(qp.context, input, input.modify_mask();
            2 access, 4 qkey, 5 dgid, 5 network_type, 6 flow_label, 7 sgid_index, 8 hop_limit,
            9 traffic_class, 10 dest_mac, 12 path_mtu, 13 timeout, 14 retry_cnt, 15 rnr_retry,
            16 rq_psn, 17 max_rd_atomic, 18 min_rnr_timer, 19 sq_psn, 20 max_dest_rd_atomic, 26 dest_qp_id);
        // The driver gives these each time, and reads them back.
        merge!(qp.context, input; sq_sge, rq_sge, max_inline_data);
        if state == State::Reset {
            qp.sq
                .iter_mut()
                .chain(&mut qp.rq)
                .for_each(WorkQueue::rewind);
            qp.progress = Progress::default();
        }
        let attributes = qp.attributes(self.hca.chip, qpn);
        self.engine
            .modify(cx, &mut self.hca, qpn, attributes, state);
        done()
    }

    pub(crate) fn query_qp(&self, qpn: u32) -> Outcome {
        let (context, live) = (
            &exists(self.hca.roce.qps.get(&qpn))?.context,
            exists(self.engine.get(qpn))?,
        );
        let state = STATES
            .iter()
            .find(|it| it.1 == live.state())
            .ok_or(Reason::BadQpState)?
            .0;
        let mut output = QueryQpOut::default().with_xid(qpn).with_state(state);
        merge!(output, context;
            access, qkey, dgid, flow_label, sgid_index, hop_limit, traffic_class,
            dest_mac, path_mtu, timeout, retry_cnt, rnr_retry, min_rnr_timer, max_rd_atomic,
            max_dest_rd_atomic, sq_sge, rq_sge, max_inline_data, dest_qp_id);
        Ok(output
            .with_sq_psn(live.next_send_psn())
            .with_rq_psn(live.next_receive_psn())
            .into())
    }

    /// Returns whether the doorbell names a queue that listens to this page.
    #[inline]
    pub(crate) fn ring_qp(&mut self, cx: &mut Context, page: u32, doorbell: Doorbell) -> bool {
        let (qpn, is_send) = (doorbell.xid(), doorbell.kind() == DoorbellType::SQ);
        let qp = self.hca.roce.qps.get_mut(&qpn);
        let Some(qp) = qp.filter(|qp| [PRIVILEGED_PAGE, qp.request.dpi()].contains(&page)) else {
            return false;
        };
        let Some(queue) = (if is_send { &mut qp.sq } else { &mut qp.rq }) else {
            return false;
        };
        if qp.progress.has_stopped {
            return true;
        }
        queue.ring(cx, Id::new("QP", qpn), doorbell.index());
        if is_send {
            self.engine.ring(cx, &mut self.hca, qpn);
        } else {
            self.engine.ring_receive(cx, &mut self.hca, qpn);
        }
        true
    }
}
