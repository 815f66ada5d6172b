//! Shared receive queues: RMPs; XRC SRQs, which also have a domain and a CQ; and XRQs, which have tags.

use firmware_model::Context;
use firmware_model::ib::ReceiveRequest;

use super::tags::Tags;
use super::wq::{ReceiveFormat, ReceiveQueue};
use crate::Hca;
use crate::command::capabilities::LOG_TAGS;
use crate::command::created;
use crate::defs::*;

pub struct Srq {
    /// Its `lwm` is zero unless the limit event is armed.
    pub wq: Wq,
    pub xrc: Option<XrcSrqc>,
    pub(super) tags: Option<Box<Tags>>,
    queue: ReceiveQueue,
    is_failed: bool,
}

impl Hca {
    pub(crate) fn create_rmp(&mut self, wq: Wq, pages: &[u8]) -> Outcome {
        self.create_srq(wq, pages, None)
    }

    pub(crate) fn create_xrq(&mut self, context: Xrqc, pages: &[u8]) -> Outcome {
        const TAG_MATCHING: u8 = 1;
        require(context.topology() == TAG_MATCHING && context.log_matching_list_sz() <= LOG_TAGS)?;
        self.cqs.check(context.cqn())?;
        self.create_srq(context.wq(), pages, Some(Box::new(Tags::new(context))))
    }

    fn create_srq(&mut self, wq: Wq, pages: &[u8], tags: Option<Box<Tags>>) -> Outcome {
        exists(self.pds.get(wq.pd()))?;
        let queue = ReceiveQueue::of_wq(&wq, pages, ReceiveFormat::Link)?;
        created(self.srqs.insert(Srq {
            wq,
            xrc: None,
            tags,
            queue,
            is_failed: false,
        }))
    }

    pub(crate) fn create_xrc_srq(&mut self, context: XrcSrqc, pages: &[u8]) -> Outcome {
        exists(self.xrcds.get(context.xrcd()))?;
        exists(self.pds.get(context.pd()))?;
        self.cqs.check(context.cqn())?;
        let buffer = super::page_list(pages, context.log_page_size(), context.page_offset());
        let (log_size, log_stride) = (context.log_xrc_srq_size(), context.log_rq_stride() + 4);
        let queue = ReceiveQueue::new(
            buffer,
            log_size,
            log_stride,
            context.dbr_addr(),
            ReceiveFormat::Link,
        )?;
        let wq = Wq::default().with_pd(context.pd()).with_lwm(context.lwm());
        created(self.srqs.insert(Srq {
            wq,
            xrc: Some(context),
            tags: None,
            queue,
            is_failed: false,
        }))
    }

    pub(crate) fn modify_rmp(&mut self, input: &RmpMailbox) -> Outcome {
        require(input.modify_lwm() && input.state() == QueueState::RDY)?;
        self.arm_srq(input.rmpn(), input.wq().lwm())
    }

    pub(crate) fn arm_srq(&mut self, srqn: u32, limit: u16) -> Outcome {
        exists(self.srqs.get_mut(srqn))?.wq.set_lwm(limit);
        done()
    }

    pub(crate) fn query_rmp(&self, srqn: u32) -> Outcome {
        let srq = exists(self.srqs.get(srqn))?;
        let state = if srq.is_failed {
            QueueState::ERR
        } else {
            QueueState::RDY
        };
        Ok(RmpMailbox::default()
            .with_state(state)
            .with_wq(srq.wq.with_hw_counter(srq.queue.consumer.into()))
            .into())
    }

    pub(crate) fn query_xrc_srq(&self, srqn: u32) -> Outcome {
        let srq = exists(self.srqs.get(srqn))?;
        Ok(XrcSrqMailbox::default()
            .with_xrc_srqc(exists(srq.xrc)?.with_lwm(srq.wq.lwm()))
            .into())
    }

    pub(crate) fn query_xrq(&self, srqn: u32) -> Outcome {
        let srq = exists(self.srqs.get(srqn))?;
        let context = exists(srq.tags.as_ref())?.context.with_wq(srq.wq);
        Ok(XrqMailbox::default()
            .with_xrqc(context.with_is_failed(srq.is_failed))
            .into())
    }

    pub(super) fn next_shared_receive(
        &mut self,
        cx: &mut Context,
        srqn: u32,
    ) -> Option<ReceiveRequest> {
        let srq = self.srqs.get_mut(srqn).filter(|srq| !srq.is_failed)?;
        let event = |event_type| Eqe::of_type(event_type).with_number(srqn);
        let Ok(next) = srq.queue.next(cx.memory) else {
            srq.is_failed = true;
            self.eqs.raise(cx, event(EventType::SRQ_CATAS_ERROR));
            return None;
        };
        let (index, segments) = next?;
        if srq.wq.lwm() > 0
            && srq
                .queue
                .posted(cx.memory)
                .is_ok_and(|posted| posted < srq.wq.lwm())
        {
            srq.wq.set_lwm(0);
            self.eqs.raise(cx, event(EventType::SRQ_RQ_LIMIT));
        }
        Some(ReceiveRequest {
            tag: index.into(),
            shared: Some(srqn),
            pd: srq.wq.pd(),
            segments,
            ..ReceiveRequest::default()
        })
    }
}
