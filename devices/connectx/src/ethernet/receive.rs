//! Ethernet receive queues.

use std::time::Duration;

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::backlog::Backlog;
use firmware_model::clock::Timer;
use firmware_model::ethernet::{ETHERTYPE_CUSTOMER_VLAN, Headers, offload};
use firmware_model::ib::{self, Adapter, Counter, ReceiveRequest};
use firmware_model::keys::{Access, Claim, KeyError};
use firmware_model::payload::Reader;

use super::{CYCLIC_WQ, next_state, queried};
use crate::command::created;
use crate::defs::*;
use crate::queues::cq::Completion;
use crate::queues::wq::{ReceiveFormat, ReceiveQueue};
use crate::{Hca, Job};

/// How often an RQ in error looks for receives to flush.
const FLUSH_POLL: Duration = Duration::from_millis(20);

pub struct Rq {
    context: Wqc,
    queue: ReceiveQueue,
    /// Frames, each with what its completion will say of it.
    backlog: Backlog<(Bytes, Cqe)>,
    flush: Timer,
}

/// What the card's parser reports of a frame.
fn parsed(frame: &[u8], headers: &Headers) -> Cqe {
    const TCP_ACK: u8 = 0x10;
    let cqe = Cqe::default()
        .with_opcode(CqeOpcode::RESP_SEND)
        .with_l2_ok(true);
    let (Some(ip), Some(verified)) = (&headers.ip, offload::verify(frame, headers)) else {
        return cqe;
    };
    let l4_type = match ip
        .transport
        .map(|transport| (transport.tcp_flags, transport.header_len))
    {
        None => 0,
        Some((Some(flags), _)) if flags & TCP_ACK == 0 => 1,
        Some((None, _)) => 2,
        Some((Some(_), header_len)) => 3 + u8::from(ip.payload.len() > header_len),
    };
    (cqe.with_l3_hdr_type(if ip.source.is_ipv4() { 2 } else { 1 })
        .with_l4_hdr_type(l4_type))
    .with_l3_ok(verified.ip_ok)
    .with_l4_ok(verified.transport_ok)
    .with_check_sum(verified.packet_sum)
}

impl Hca {
    pub(crate) fn create_rq(&mut self, context: Wqc, pages: &[u8]) -> Outcome {
        let wq = context.wq();
        require(
            wq.wq_type() == CYCLIC_WQ
                && context.rq_mem_rq_type() == 0
                && context.state() == QueueState::RST,
        )?;
        self.cqs.check(context.cqn())?;
        let queue = ReceiveQueue::of_wq(&wq, pages, ReceiveFormat::cyclic(wq.wq_signature()))?;
        created(self.ethernet.rqs.insert(Rq {
            context,
            queue,
            backlog: Backlog::default(),
            flush: Timer::default(),
        }))
    }

    pub(crate) fn modify_rq(&mut self, cx: &mut Context, input: &WqMailbox) -> Outcome {
        const VSD: u64 = 1 << 1;
        const COUNTER_SET_ID: u64 = 1 << 3;
        let rq = exists(self.ethernet.rqs.get_mut(input.number()))?;
        let state = next_state(rq.context.state(), input)?;
        let from = |bit| {
            if input.modify_bitmask() & bit == 0 {
                rq.context
            } else {
                input.ctx()
            }
        };
        rq.context = rq
            .context
            .with_rq_vsd(from(VSD).rq_vsd())
            .with_rq_counter_set_id(from(COUNTER_SET_ID).rq_counter_set_id());
        rq.enter(cx, input.number(), state);
        done()
    }

    pub(crate) fn query_rq(&self, rqn: u32) -> Outcome {
        exists(self.ethernet.rqs.get(rqn)).and_then(|rq| queried(&rq.context, rq.queue.consumer))
    }

    /// Steers a frame to its queues. `sender` is its transport domain, if this card sent it.
    pub(crate) fn receive_frame(&mut self, cx: &mut Context, frame: &Bytes, sender: Option<u32>) {
        let headers = Headers::parse(frame);
        for (tirn, flow_tag) in self.ethernet.steering.steer(&headers, frame.len()) {
            let Some(tir) = self.ethernet.tirs.get(tirn) else {
                continue;
            };
            let hears_own = if headers.destination.is_multicast() {
                tir.self_lb_multicast()
            } else {
                tir.self_lb_unicast()
            };
            if sender == Some(tir.transport_domain()) && !hears_own {
                continue;
            }
            let mut cqe = parsed(frame, &headers).with_qpn(flow_tag);
            let Some(rqn) = self.ethernet.pick_rq(tir, &headers, &mut cqe) else {
                continue;
            };
            let Some(rq) = self
                .ethernet
                .rqs
                .get_mut(rqn)
                .filter(|rq| rq.context.state() == QueueState::RDY)
            else {
                continue;
            };
            let stripped = headers
                .vlan
                .filter(|tag| tag.ethertype() == ETHERTYPE_CUSTOMER_VLAN && !rq.context.rq_vsd());
            let entry = match stripped {
                Some(tag) => (
                    offload::strip_vlan(frame).into(),
                    cqe.with_has_vlan(true).with_vlan_info(tag.control()),
                ),
                None => (frame.clone(), cqe),
            };
            rq.backlog.push(cx, entry, frame.len());
            self.drain_backlog(cx, rqn);
        }
    }

    pub(crate) fn poll_rq(&mut self, cx: &mut Context, rqn: u32) {
        let task = Job::Receive.on(rqn);
        let Some(rq) = self.ethernet.rqs.get_mut(rqn) else {
            return;
        };
        let (has_backlog, must_flush) = (rq.backlog.is_due(cx, task), rq.flush.expired(cx, task));
        if must_flush {
            rq.flush.start(cx, FLUSH_POLL, task);
            for _ in 0..rq.queue.posted(cx.memory).unwrap_or(0) {
                self.fill_receive(cx, rqn, Err(ib::Status::Flushed));
            }
        } else if has_backlog {
            self.drain_backlog(cx, rqn);
        }
    }

    fn drain_backlog(&mut self, cx: &mut Context, rqn: u32) {
        while let Some(rq) = self
            .ethernet
            .rqs
            .get_mut(rqn)
            .filter(|rq| rq.backlog.front().is_some())
        {
            let has_buffer = rq.queue.posted(cx.memory).is_ok_and(|posted| posted > 0);
            if rq.backlog.must_wait(cx, has_buffer, Job::Receive.on(rqn)) {
                return;
            }
            let counter_set = rq.context.rq_counter_set_id();
            if rq
                .backlog
                .pop()
                .and_then(|entry| self.fill_receive(cx, rqn, Ok(entry)))
                .is_none()
            {
                Counter::OutOfBuffer.increment(cx, self.counters(counter_set));
            }
        }
    }

    /// Completes the next receive with a frame or an error. `None` if there is none.
    fn fill_receive(
        &mut self,
        cx: &mut Context,
        rqn: u32,
        entry: Result<(Bytes, Cqe), ib::Status>,
    ) -> Option<()> {
        let rq = self.ethernet.rqs.get_mut(rqn)?;
        let (index, segments) = rq.queue.next(cx.memory).ok()??;
        let pd = rq.context.wq().pd();
        let request = ReceiveRequest {
            tag: index.into(),
            pd,
            segments,
            ..ReceiveRequest::default()
        }
        .admit(cx, rqn)?;
        let claim = Claim {
            pd: Some(pd),
            qp: rqn,
            access: Access::LOCAL_WRITE,
        };
        let placed = request.failure.map_or(entry, Err).and_then(|(frame, cqe)| {
            match self.keys.scatter(
                cx.memory,
                claim,
                &request.segments,
                0,
                Reader::of_bytes(&frame),
            ) {
                Ok(()) => Ok(cqe
                    .with_byte_cnt(frame.len() as u32)
                    .with_timestamp(crate::ticks(cx.now()))),
                Err(KeyError::TooShort) => Err(ib::Status::LocalLength),
                Err(_) => Err(ib::Status::LocalProtection),
            }
        });
        let cqe = placed.unwrap_or_else(|status| {
            if status != ib::Status::Flushed {
                rq.enter(cx, rqn, QueueState::ERR);
            }
            Cqe::default()
                .with_opcode(CqeOpcode::RESP_SEND)
                .with_qpn(rqn)
                .failed(status)
        });
        let cqe = cqe
            .with_user_index(rq.context.user_index())
            .with_wqe_counter(index);
        self.cqs.post(
            cx,
            &mut self.eqs,
            Completion {
                cqn: rq.context.cqn(),
                cqe,
                ..Completion::default()
            },
        );
        Some(())
    }
}

impl Rq {
    fn enter(&mut self, cx: &mut Context, rqn: u32, state: QueueState) {
        self.context.set_state(state);
        self.flush.stop();
        if state != QueueState::RDY {
            self.backlog.clear();
        }
        if state == QueueState::RST {
            self.queue.rewind();
        } else if state == QueueState::ERR && self.context.rq_flush_in_error_en() {
            self.flush.start(cx, Duration::ZERO, Job::Receive.on(rqn));
        }
    }
}
