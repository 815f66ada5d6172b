//! Shared receive queues. The driver posts the numbers of requests, in a ring of their own.

use firmware_model::contract::Id;
use firmware_model::ib::ReceiveRequest;
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::ring::Ring;
use firmware_model::{Context, ib};

use super::buffer::{self, Indexes};
use super::{Hca, wqe};
use crate::defs::*;
use crate::events::Event;

pub struct Srq {
    pub context: Srqc,
    requests: Ring,
    numbers: Ring,
    indexes: Indexes,
}

impl Srq {
    #[inline]
    fn take(
        &mut self,
        memory: &GuestMemory,
        srqn: u32,
    ) -> Result<Option<ReceiveRequest>, DmaError> {
        let Some(index) = self.indexes.take() else {
            return Ok(None);
        };
        let tag = u32::from_le_bytes(memory.read_array(self.numbers.address(index.into(), 0))?);
        Ok(Some(ReceiveRequest {
            tag,
            shared: Some(srqn),
            pd: self.context.pd(),
            segments: wqe::receive_segments(memory, &self.requests, tag)?,
            ..ReceiveRequest::default()
        }))
    }
}

impl Hca {
    pub fn create_srq(&mut self, cx: &mut Context, srqn: u32, context: Srqc) -> Outcome {
        if context.db_record_en() {
            return Err(Refusal::unadvertised("doorbell records for SRQs"));
        }
        let table = buffer::table(
            context.wqe_bt_ba(),
            context.wqe_hop_num(),
            context.wqe_ba_pg_sz(),
            context.wqe_buf_pg_sz(),
        );
        let requests = buffer::ring(
            cx.memory,
            table,
            context.shift(),
            wqe::receive_stride(context.rqws())?,
        )?;
        let table = buffer::table(
            context.idx_bt_ba(),
            context.idx_hop_num(),
            context.idx_ba_pg_sz(),
            context.idx_buf_pg_sz(),
        );
        let numbers = buffer::ring(cx.memory, table, context.shift(), 2)?;
        let pages: Vec<_> = requests.pages().chain(numbers.pages()).collect();
        self.srqs.remove(srqn);
        require(self.srqs.insert_at(
            srqn,
            Srq {
                context,
                requests,
                numbers,
                indexes: Indexes::default(),
            },
        ))?;
        let cq = context.is_xrc().then(|| Id::new("CQ", context.xrc_cqn()));
        cx.created(Id::new("SRQ", srqn), "CREATE_SRQ", cq.as_slice(), pages);
        done()
    }

    pub fn modify_srq(&mut self, input: ModifySrq) -> Outcome {
        let context = &mut exists(self.srqs.get_mut(input.tag()))?.context;
        context.set_limit_wl(Srqc(merged(&context.0, &input.srqc().0, &input.mask())).limit_wl());
        done()
    }

    pub fn query_srq(&self, srqn: u32) -> Outcome {
        let Srq {
            context, indexes, ..
        } = exists(self.srqs.get(srqn))?;
        Ok(context
            .with_producer_idx(indexes.producer)
            .with_consumer_idx(indexes.consumer)
            .into())
    }

    pub fn destroy_srq(&mut self, cx: &mut Context, srqn: u32) -> Outcome {
        exists(self.srqs.remove(srqn))?;
        cx.destroyed(Id::new("SRQ", srqn));
        done()
    }

    /// Returns whether there is such a queue.
    #[inline]
    pub fn ring_srq(&mut self, cx: &mut Context, doorbell: Doorbell) -> bool {
        let id = Id::new("SRQ", doorbell.tag());
        let ring = |srq: &mut Srq| srq.indexes.ring(cx, id, doorbell.pi(), srq.context.shift());
        self.srqs.get_mut(doorbell.tag()).map(ring).is_some()
    }

    #[inline]
    pub(super) fn next_shared_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        srqn: u32,
    ) -> Option<ReceiveRequest> {
        let srq = self.srqs.get_mut(srqn)?;
        let request = ib::or_fail(cx, qpn, srq.take(cx.memory, srqn))?;
        if srq.indexes.posted() < srq.context.limit_wl() {
            srq.context.set_limit_wl(0);
            self.events
                .post(cx, Event::about(EventType::SRQ_LIMIT_REACH, srqn));
        }
        Some(request)
    }
}
