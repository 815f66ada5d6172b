//! Shared receive queues.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::ib::{self, ReceiveRequest};

use super::{Notifier, PRIVILEGED_PAGE, WQE_SIZE, wqe};
use crate::Hca;
use crate::defs::*;
use crate::pages::{Slots, WorkQueue, queue_table};

pub struct Srq {
    request: CreateSrqIn,
    queue: WorkQueue<WQE_SIZE>,
    /// It notifies once, when fewer requests than this are left.
    limit: u32,
    notifier: Notifier,
}

impl Hca {
    pub(crate) fn create_srq(
        &mut self,
        cx: &mut Context,
        request: CreateSrqIn,
    ) -> Result<u32, Refusal> {
        let table = queue_table(request.pbl(), request.lvl(), request.pg_size())?;
        let slots = Slots::new(cx.memory, table, request.srq_size().into())?;
        let pages = slots.pages.clone();
        let notifier = Notifier::new(
            &self.notices,
            request.eventq_id(),
            NoticeType::SRQ_EVENT,
            request.srq_handle(),
        )?;
        let id = self
            .roce
            .srqs
            .insert(Srq {
                request,
                queue: slots.into(),
                limit: 0,
                notifier,
            })
            .ok_or(Reason::Exhausted)?;
        cx.created(
            Id::new("SRQ", id),
            "CREATE_SRQ",
            &[Id::new("RING", request.eventq_id())],
            pages,
        );
        Ok(id)
    }

    pub(crate) fn query_srq(&self, id: u32) -> Outcome {
        let limit = exists(self.roce.srqs.get(id))?.limit;
        Ok(QuerySrqOut::default()
            .with_xid(id)
            .with_srq_limit(limit as u16)
            .into())
    }

    /// Returns whether the doorbell names a queue that listens to this page.
    pub(crate) fn ring_srq(&mut self, cx: &mut Context, page: u32, doorbell: Doorbell) -> bool {
        let srq = self.roce.srqs.get_mut(doorbell.xid());
        let Some(srq) = srq.filter(|srq| [PRIVILEGED_PAGE, srq.request.dpi()].contains(&page))
        else {
            return false;
        };
        match doorbell.kind() {
            DoorbellType::SRQ => {
                srq.queue
                    .ring(cx, Id::new("SRQ", doorbell.xid()), doorbell.index())
            }
            DoorbellType::SRQ_ARM => srq.limit = doorbell.index(),
            _ => srq.notifier.enable(cx, &mut self.notices),
        }
        true
    }

    #[inline]
    pub(super) fn next_shared_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        id: u32,
    ) -> Option<ReceiveRequest> {
        let srq = self.roce.srqs.get_mut(id)?;
        let (_, entry) = ib::or_fail(cx, qpn, srq.queue.take(cx.memory))?;
        if srq.queue.posted() < srq.limit {
            srq.limit = 0;
            srq.notifier.notify(cx, &mut self.notices);
        }
        Some(ReceiveRequest {
            shared: Some(id),
            ..wqe::receive_request(&entry, srq.request.pd_id(), srq.request.dpi())
        })
    }
}
