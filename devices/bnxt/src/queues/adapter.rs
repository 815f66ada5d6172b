//! The card as the transport engine sees it.
//!
//! The card writes no completion for a flushed request. It writes at most one error for each queue,
//! then a terminal entry, and the driver makes up the rest.

use firmware_model::Context;
use firmware_model::ib::roce::RocePort;
use firmware_model::ib::{
    self, Adapter, Counters, QpEvent, ReceiveRequest, Received, SendRequest, Status,
};
use firmware_model::keys::Keys;

use super::cq::Completion;
use super::wqe::{self, Fetched};
use crate::Hca;
use crate::defs::*;
use crate::events::Notice;

impl RoceStatsOut {
    fn count(&mut self, status: Status) {
        match status {
            Status::RetriesExceeded | Status::RnrRetriesExceeded => {
                self.set_max_retry_exceeded(self.max_retry_exceeded() + 1)
            }
            Status::BadResponse => self.set_bad_resp_err(self.bad_resp_err() + 1),
            Status::LocalQpOperation => self.set_local_qp_op_err(self.local_qp_op_err() + 1),
            Status::LocalProtection => {
                self.set_local_protection_err(self.local_protection_err() + 1)
            }
            Status::WindowBind => self.set_mem_mgmt_op_err(self.mem_mgmt_op_err() + 1),
            Status::RemoteInvalidRequest => {
                self.set_remote_invalid_req_err(self.remote_invalid_req_err() + 1)
            }
            Status::RemoteAccess => self.set_remote_access_err(self.remote_access_err() + 1),
            Status::RemoteOperation => self.set_remote_op_err(self.remote_op_err() + 1),
            Status::LocalLength | Status::LocalAccess | Status::Flushed => {}
        }
    }
}

impl Hca {
    /// Completes the send requests before `next` that no completion has covered, if there are any.
    #[inline]
    fn report_sends(&mut self, cx: &mut Context, qpn: u32, next: u32, result: Result<(), Status>) {
        let Some(qp) = self.roce.qps.get_mut(&qpn) else {
            return;
        };
        if std::mem::replace(&mut qp.progress.reported, next) != next {
            let (cq, cqe) = (
                qp.request.scq_cid(),
                Cqe::of_send(qp.request.qp_handle(), next),
            );
            let cqe = result.map_or_else(|status| cqe.failed(status), |()| cqe);
            self.complete(
                cx,
                Completion {
                    cq,
                    qpn,
                    cqe,
                    ..Completion::default()
                },
            );
        }
    }
}

impl Adapter for Hca {
    #[inline]
    fn keys(&mut self) -> &mut Keys {
        &mut self.roce.keys
    }

    #[inline]
    fn roce_port(&mut self) -> Option<&mut RocePort> {
        Some(&mut self.port)
    }

    #[inline]
    fn counters(&mut self, _: u8) -> Option<&mut Counters> {
        Some(&mut self.roce.counters)
    }

    #[inline]
    fn next_send(&mut self, cx: &mut Context, qpn: u32) -> Option<SendRequest> {
        let qp = self
            .roce
            .qps
            .get_mut(&qpn)
            .filter(|qp| !qp.progress.has_stopped)?;
        let sq = qp.sq.as_mut()?;
        let (index, entry) = ib::or_fail(cx, qpn, sq.take(cx.memory))?;
        if qp.request.qp_type() == QpType::QP1 {
            wqe::check_header_buffer(cx, &mut qp.progress.header_buffer, sq.slots.entries, &entry);
        }
        let (address, request) = (sq.slots.address(index), qp.request);
        Some(self.send_request(
            cx,
            &Fetched {
                qpn,
                qp: &request,
                index,
                address,
                entry: &entry,
            },
        ))
    }

    #[inline]
    fn next_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        shared: Option<u32>,
    ) -> Option<ReceiveRequest> {
        if let Some(srq) = shared {
            return self.next_shared_receive(cx, qpn, srq);
        }
        let qp = self
            .roce
            .qps
            .get_mut(&qpn)
            .filter(|qp| !qp.progress.has_stopped)?;
        let (_, entry) = ib::or_fail(cx, qpn, qp.rq.as_mut()?.take(cx.memory))?;
        Some(wqe::receive_request(
            &entry,
            qp.request.pd_id(),
            qp.request.dpi(),
        ))
    }

    fn execute(&mut self, cx: &mut Context, qpn: u32, request: &SendRequest) -> Result<(), Status> {
        let fetch = || {
            let qp = self.roce.qps.get(&qpn)?;
            let header = cx
                .memory
                .read_array(qp.sq.as_ref()?.slots.address(request.tag))
                .ok()?;
            Some((qp.request.pd_id(), Wqe(header)))
        };
        let (pd, wqe) = fetch().ok_or(Status::LocalQpOperation)?;
        let done = match wqe.wqe_type() {
            WqeType::FR_PMR => self
                .roce
                .register_fast(cx.memory, pd, FastRegisterWqe(wqe.0)),
            WqeType::LOCAL_INVALID => self.roce.invalidate(pd, wqe.inv_key_or_imm_data()),
            _ => {
                cx.gap("binding a memory window");
                None
            }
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
        let Some(qp) = self.roce.qps.get_mut(&qpn) else {
            return;
        };
        let next = qp
            .sq
            .as_ref()
            .map_or(0, |sq| sq.slots.after(request.tag, 1));
        match result {
            Ok(()) => {}
            Err(Status::Flushed) => {
                qp.progress.first_flushed.get_or_insert(request.tag);
                return;
            }
            Err(status) => {
                self.roce.failures.count(status);
                // The provider blames the oldest request that it knows to be outstanding.
                self.report_sends(cx, qpn, request.tag, Ok(()));
                // Unlike other cards, this one takes a datagram QP to the error state too.
                ib::flush_later(cx, qpn);
            }
        }
        self.report_sends(cx, qpn, next, result);
    }

    #[inline]
    fn complete_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &ReceiveRequest,
        result: Result<Received, Status>,
    ) {
        // The driver cannot know which request of a shared queue a QP had taken.
        let is_drivers = matches!(result, Err(Status::Flushed)) && request.shared.is_none();
        if let Some(qp) = self.roce.qps.get(&qpn).filter(|_| !is_drivers) {
            let is_solicited = result.is_ok_and(|received| received.solicited);
            let (cq, cqe) = (
                qp.request.rcq_cid(),
                Cqe::of_receive(&qp.request, request, result),
            );
            self.complete(
                cx,
                Completion {
                    cq,
                    qpn,
                    cqe,
                    is_solicited,
                    spoiled: None,
                },
            );
        }
    }

    fn raise(&mut self, cx: &mut Context, qpn: u32, event: QpEvent) {
        let reason = match event {
            QpEvent::Established
            | QpEvent::SendQueueDrained
            | QpEvent::Migrated
            | QpEvent::MigrationRefused => return,
            QpEvent::LastWqeReached => ResponderError::NO_ERROR,
            QpEvent::Fatal => ResponderError::RES_CMP_ERROR,
            QpEvent::InvalidRequest => ResponderError::RES_OPCODE_ERROR,
            QpEvent::AccessViolation => ResponderError::RES_RX_INVALID_R_KEY,
        };
        self.notices
            .post(cx, Notice::qp_error(self.roce.creq, qpn, reason));
    }

    fn stopped(&mut self, cx: &mut Context, qpn: u32) {
        let Some(qp) = self.roce.qps.get_mut(&qpn) else {
            return;
        };
        qp.progress.has_stopped = true;
        let [taken, next_receive] =
            [&qp.sq, &qp.rq].map(|queue| queue.as_ref().map_or(0, |it| it.consumer));
        let (request, next_send) = (qp.request, qp.progress.first_flushed.unwrap_or(taken));
        self.report_sends(cx, qpn, next_send, Ok(()));
        let cqe = Cqe::terminal(request.qp_handle(), next_send, next_receive);
        let other_cq = Some(request.rcq_cid()).filter(|&cq| cq != request.scq_cid());
        for cq in [request.scq_cid()].into_iter().chain(other_cq) {
            self.complete(
                cx,
                Completion {
                    cq,
                    qpn,
                    cqe,
                    ..Completion::default()
                },
            );
        }
    }
}
