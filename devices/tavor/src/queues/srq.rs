//! Shared receive queues.

use firmware_model::Context;
use firmware_model::ib::ReceiveRequest;

use super::Buffer;
use super::receive::ReceiveQueue;
use crate::defs::*;
use crate::{Generation, Hca};

pub struct Srq {
    pub(super) queue: ReceiveQueue,
    context: Vec<u8>,
    /// Zero unless the limit event is armed.
    limit: u16,
    is_failed: bool,
}

impl Hca {
    pub(crate) fn create_srq(&mut self, srqn: u32, context: &[u8]) -> Outcome {
        let queue = match (
            self.generation,
            TavorSrqc::read(context),
            ArbelSrqc::read(context),
        ) {
            (Generation::Tavor, srqc, _) => ReceiveQueue::with_doorbells(
                Buffer {
                    key: srqc.lkey(),
                    pd: srqc.pd(),
                },
                srqc.uar(),
                Some(srqc.ds()),
            ),
            (Generation::Arbel, _, srqc) => {
                let buffer = Buffer {
                    key: srqc.lkey(),
                    pd: srqc.pd(),
                };
                ReceiveQueue::with_record(buffer, srqc.usrpage(), srqc.logstride(), srqc.db_index())
            }
        };
        let srq = Srq {
            queue,
            context: context.into(),
            limit: 0,
            is_failed: false,
        };
        if self.srqs.insert_at(srqn, srq) {
            done()
        } else {
            Err(Status::BAD_RES_STATE_ERR.into())
        }
    }

    pub(crate) fn destroy_srq(&mut self, srqn: u32) -> Outcome {
        self.query_srq(srqn)
            .inspect(|_| drop(self.srqs.remove(srqn)))
    }

    pub(crate) fn query_srq(&self, srqn: u32) -> Outcome {
        let Srq { context, limit, .. } = exists(self.srqs.get(srqn))?;
        Ok(match self.generation {
            Generation::Tavor => TavorSrqc::read(context).with_limit_watermark(*limit).into(),
            Generation::Arbel => ArbelSrqc::read(context).with_limit_watermark(*limit).into(),
        })
    }

    pub(crate) fn arm_srq(&mut self, srqn: u32, limit: u64) -> Outcome {
        exists(self.srqs.get_mut(srqn))?.limit =
            limit.try_into().map_err(|_| Status::BAD_PARAM_ERR)?;
        done()
    }

    pub(super) fn next_shared_receive(
        &mut self,
        cx: &mut Context,
        srqn: u32,
    ) -> Option<ReceiveRequest> {
        let srq = self.srqs.get_mut(srqn).filter(|srq| !srq.is_failed)?;
        let event = |event_type| Eqe::default().with_event_type(event_type).with_number(srqn);
        let Ok(request) = srq.queue.next(cx, &self.memory, Some(srqn)) else {
            srq.is_failed = true;
            self.raise_event(cx, event(EventType::SRQ_CATAS_ERROR));
            return None;
        };
        let request = request?;
        if srq.limit > 0
            && srq
                .queue
                .posted(cx, &self.memory)
                .is_ok_and(|posted| posted < srq.limit.into())
        {
            srq.limit = 0;
            self.raise_event(cx, event(EventType::SRQ_RQ_LIMIT));
        }
        Some(request)
    }
}
