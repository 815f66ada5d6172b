//! The commands and doorbells of queue pairs. A QP exists from its first transition to its reset.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::ib::{self, Attributes, Service, State, Transition};
use firmware_model::keys::Access;

use super::Buffer;
use super::receive::ReceiveQueue;
use super::send::SendQueue;
use crate::command::limits::MAX_MTU;
use crate::defs::*;
use crate::{Generation, Hca, InfiniHost};

const OVERFLOW: &str = "its doorbells announce more than any queue can hold";

pub struct Qp {
    pub(super) context: Qpc,
    pub(super) sq: SendQueue,
    pub(super) rq: ReceiveQueue,
    /// The last send to complete was an error.
    pub(super) has_failed_send: bool,
    pub(super) wants_drained_event: bool,
}

/// Each transition sends a whole context. Only its own fields and those in the mask count.
fn merge(mut qpc: Qpc, transition: Transition, new: &Qpc, mut mask: u32) -> Result<Qpc, Refusal> {
    match transition {
        Transition::InitToRtr => {
            require((1..=MAX_MTU).contains(&new.mtu()))?;
            qpc = (qpc.with_mtu(new.mtu()).with_log_msg_max(new.log_msg_max()))
                .with_remote_qpn(new.remote_qpn())
                .with_next_rcv_psn(new.next_rcv_psn());
        }
        Transition::RtrToRts => qpc.set_next_send_psn(new.next_send_psn()),
        Transition::ToError => mask = 0,
        _ => {}
    }
    let from = |bit: u32| if mask & bit == 0 { &qpc } else { new };
    // A new address must not wipe the fields that share its structure.
    let path = (from(optpar::PRIMARY_ADDR_PATH).pri_path())
        .with_port(from(OPTPAR_PORT_NUM).pri_path().port())
        .with_pkey_index(from(optpar::PKEY_INDEX).pri_path().pkey_index())
        .with_rnr_retry(from(OPTPAR_RNR_RETRY).pri_path().rnr_retry())
        .with_ackto(from(optpar::ACK_TIMEOUT).pri_path().ackto());
    Ok(qpc
        .with_pri_path(path)
        .with_alt_path(from(optpar::ALT_ADDR_PATH).alt_path())
        .with_rre(from(optpar::RRE).rre())
        .with_rae(from(optpar::RAE).rae())
        .with_rwe(from(optpar::RWE).rwe())
        .with_qkey(from(optpar::Q_KEY).qkey())
        .with_min_rnr_nak(from(optpar::RNR_TIMEOUT).min_rnr_nak())
        .with_log_sra_max(from(optpar::SRA_MAX).log_sra_max())
        .with_log_rra_max(from(optpar::RRA_MAX).log_rra_max())
        .with_pm_state(from(optpar::PM_STATE).pm_state())
        .with_retry_count(from(optpar::RETRY_COUNT).retry_count()))
}

impl Hca {
    pub(crate) fn name_special_qp(&mut self, hcr: &Hcr) -> Outcome {
        let role = self
            .special_qps
            .get_mut(usize::from(hcr.op_modifier()))
            .ok_or(Status::BAD_PARAM_ERR)?;
        *role = Some(hcr.qpn()).filter(|&qpn| qpn != 0);
        done()
    }

    fn attributes(&self, qpn: u32, qpc: &Qpc) -> Result<Attributes, Refusal> {
        let special = self
            .special_qps
            .iter()
            .position(|&holder| holder == Some(qpn))
            .map(|role| role as u32);
        let service = match qpc.st() {
            ServiceType::RC => Service::Rc,
            ServiceType::UC => Service::Uc,
            ServiceType::UD => Service::Ud,
            ServiceType::MLX if special.is_some() => Service::Ud,
            ServiceType::MLX => return Err(Status::BAD_PARAM_ERR.into()),
            other => return Err(Refusal::unadvertised(&format!("service type {other:?}"))),
        };
        let path = qpc.pri_path();
        Ok(Attributes {
            service,
            special,
            pd: Some(qpc.pd()),
            receive_queue: if qpc.has_srq() {
                ib::ReceiveQueue::Shared(qpc.srqn())
            } else {
                ib::ReceiveQueue::Own
            },
            access: Access::of_bits([false, false, qpc.rre(), qpc.rwe(), qpc.rae()]),
            path: path.path(),
            mtu: 128 << qpc.mtu(),
            // The sequence numbers of a message must not wrap, whatever its MTU.
            longest_message: (1 << qpc.log_msg_max()).min(128 << qpc.mtu().min(2) << 22),
            remote_qp: qpc.remote_qpn(),
            pkey_index: path.pkey_index(),
            qkey: qpc.qkey(),
            send_psn: qpc.next_send_psn(),
            receive_psn: qpc.next_rcv_psn(),
            ack_timeout: path.ackto(),
            retry_count: qpc.retry_count(),
            rnr_retry: path.rnr_retry(),
            min_rnr_timer: qpc.min_rnr_nak(),
            initiator_depth: 1 << qpc.log_sra_max(),
            responder_depth: 1 << qpc.log_rra_max(),
            ..Attributes::default()
        })
    }
}

impl InfiniHost {
    fn create_qp(&mut self, qpn: u32, context: Qpc) -> Result<(), Refusal> {
        let hca = &mut self.hca;
        exists(
            hca.cqs
                .get(context.cqn_snd())
                .and(hca.cqs.get(context.cqn_rcv())),
        )?;
        if context.has_srq() {
            exists(hca.srqs.get(context.srqn()))?;
        }
        self.engine
            .create(Some(qpn), hca.attributes(qpn, &context)?)
            .ok_or(Status::LIM_ERR)?;
        let (buffer, uar) = (
            Buffer {
                key: context.wqe_lkey(),
                pd: context.pd(),
            },
            context.usr_page(),
        );
        let rq = match hca.generation {
            Generation::Tavor => ReceiveQueue::with_doorbells(buffer, uar, None),
            Generation::Arbel => ReceiveQueue::with_record(
                buffer,
                uar,
                context.arbel_log_rq_stride(),
                context.arbel_rcv_db_index(),
            ),
        };
        hca.qps.insert_at(
            qpn,
            Qp {
                context,
                sq: SendQueue::default(),
                rq,
                has_failed_send: false,
                wants_drained_event: false,
            },
        );
        Ok(())
    }

    pub(crate) fn destroy_qp(&mut self, qpn: u32) -> Outcome {
        self.hca.qps.remove(qpn);
        self.engine.destroy(qpn);
        done()
    }

    pub(crate) fn modify_qp(
        &mut self,
        cx: &mut Context,
        hcr: &Hcr,
        transition: Transition,
        input: &QpParam,
    ) -> Outcome {
        let qpn = hcr.qpn();
        let state = self
            .engine
            .get(qpn)
            .map_or(State::Reset, ib::QueuePair::state);
        let next = next_state(qpn, transition, state)?;
        if state == State::Reset {
            self.create_qp(qpn, input.context())?;
        }
        let qp = exists(self.hca.qps.get_mut(qpn))?;
        let context = merge(
            qp.context,
            transition,
            &input.context(),
            input.opt_param_mask(),
        )?;
        qp.context = context;
        qp.has_failed_send &= next == State::Error;
        if transition == Transition::RtsToDrain {
            qp.wants_drained_event = hcr.sqd_event();
        }
        let attributes = self.hca.attributes(qpn, &context)?;
        self.engine.modify(cx, &mut self.hca, qpn, attributes, next);
        done()
    }

    pub(crate) fn query_qp(&self, qpn: u32) -> Outcome {
        let (qp, live) = (
            exists(self.hca.qps.get(qpn))?,
            exists(self.engine.get(qpn))?,
        );
        let context = qp.context.with_state(live.state().into());
        let context = context
            .with_next_send_psn(live.next_send_psn())
            .with_next_rcv_psn(live.next_receive_psn());
        Ok(QpParam::default().with_context(context).into())
    }

    #[inline]
    pub(crate) fn ring_send(&mut self, cx: &mut Context, uar: u32, doorbell: SendDoorbell) -> bool {
        let qp = self
            .hca
            .qps
            .get_mut(doorbell.qpn())
            .filter(|qp| qp.context.usr_page() == uar);
        let Some(qp) = qp else { return false };
        if qp.sq.ring(self.hca.generation, &qp.context, doorbell) {
            self.engine.ring(cx, &mut self.hca, doorbell.qpn());
        } else {
            cx.violation(
                Check::QueueOverflow,
                Id::new("QP", doorbell.qpn()),
                OVERFLOW,
            );
        }
        true
    }

    /// QP and SRQ numbers overlap, so a size of zero says that this is an SRQ's.
    #[inline]
    pub(crate) fn ring_receive(
        &mut self,
        cx: &mut Context,
        uar: u32,
        doorbell: ReceiveDoorbell,
    ) -> bool {
        let (number, is_shared) = (doorbell.number(), doorbell.nds() == 0);
        let queue = match is_shared {
            true => self.hca.srqs.get_mut(number).map(|srq| &mut srq.queue),
            false => self.hca.qps.get_mut(number).map(|qp| &mut qp.rq),
        };
        let Some(queue) = queue.filter(|queue| queue.uar == uar) else {
            return false;
        };
        if !queue.ring(doorbell) {
            cx.violation(Check::QueueOverflow, doorbell.queue(), OVERFLOW);
        } else if !is_shared {
            self.engine.ring_receive(cx, &mut self.hca, number);
        }
        true
    }
}

impl ReceiveDoorbell {
    pub(crate) fn queue(self) -> Id {
        Id::new(if self.nds() == 0 { "SRQ" } else { "QP" }, self.number())
    }
}
