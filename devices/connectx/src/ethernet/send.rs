//! Ethernet send queues.

use std::time::Duration;

use bytes::Bytes;
use firmware_model::clock::Time;
use firmware_model::contract::Id;
use firmware_model::ethernet::offload::{self, Checksums};
use firmware_model::ethernet::{
    ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_SERVICE_VLAN, EthernetHeader, Pace, SHORTEST_FRAME, VlanTag,
};
use firmware_model::hook::{Failures, Gated, Kind, Spoil, Step, Visitor, show};
use firmware_model::keys::{Access, Claim, Segments, total_length};
use firmware_model::layout::{self, Value};
use firmware_model::wire::Frame;
use firmware_model::{Context, ib};

use super::{CYCLIC_WQ, next_state, queried};
use crate::command::capabilities::LOG_LSO;
use crate::command::created;
use crate::defs::*;
use crate::queues::cq::Completion;
use crate::queues::page_list;
use crate::queues::wq::{SendQueue, Wqe};
use crate::{Hca, Job};

/// Where the inline header starts in the Ethernet segment.
const INLINE_HEADER: usize = 14;
/// An LSO's data, and generous room for its headers.
const LONGEST_SEND: u64 = (1 << LOG_LSO) + 1024;
/// With its headers repeated, an LSO makes no more frames than this.
const MOST_SEGMENTS: usize = 1 << 13;

/// A paced queue may catch up by this much, since the host's timers come late.
const PACING_SLACK: Duration = Duration::from_millis(1);

pub struct Sq {
    context: Wqc,
    queue: SendQueue,
    pace: Pace,
    held_by_hook: bool,
    /// When its rate limit lets it send again.
    not_before: Time,
    /// The latest WQE, if it has had no completion.
    unsignaled: Option<u16>,
    /// A WQE whose BlueFlame copy asks for one.
    signaled_copy: Option<u16>,
}

/// A WQE of an SQ, before it is carried out.
#[derive(Clone)]
pub struct PostedFrame {
    sqn: u32,
    wqe: Wqe,
    /// A rule has decided that it fails.
    failure: Option<ib::Status>,
}

impl PostedFrame {
    pub fn samples() -> [Box<dyn Step>; 3] {
        [WqeOpcode::NOP, WqeOpcode::SEND, WqeOpcode::LSO].map(|opcode| {
            let (ctrl, bytes) = (
                CtrlSeg::default().with_opcode(opcode),
                [0; CtrlSeg::SIZE + EthSeg::SIZE][..].into(),
            );
            Box::new(Self {
                sqn: 0,
                wqe: Wqe {
                    index: 0,
                    bytes,
                    ctrl,
                },
                failure: None,
            }) as _
        })
    }
}

impl Step for PostedFrame {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn name(&self) -> String {
        format!("{:?}", self.wqe.ctrl.opcode())
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "sqn", self.sqn.into());
        layout::visit(CtrlSeg::FIELDS, &mut self.wqe.ctrl.0, visitor);
        layout::visit(
            EthSeg::FIELDS,
            self.wqe.bytes.get_mut(CtrlSeg::SIZE..).unwrap_or_default(),
            visitor,
        );
    }

    fn failures(&self) -> Option<Failures> {
        Some(ib::Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        self.failure = how.status();
    }
}

impl Sq {
    fn wake(&mut self, cx: &mut Context, sqn: u32) {
        self.pace.wake(cx, Job::Send.on(sqn));
    }

    fn is_running(&self) -> bool {
        let flushes =
            self.context.state() == QueueState::ERR && self.context.sq_flush_in_error_en();
        (self.context.state() == QueueState::RDY || flushes) && !self.held_by_hook
    }

    fn completion(&self, cx: &Context, sqn: u32, index: u16, opcode: WqeOpcode) -> Completion {
        let cqe = Cqe::new(cx, CqeOpcode::REQ, sqn, self.context.user_index(), index);
        Completion {
            cqn: self.context.cqn(),
            cqe: cqe.with_wqe_opcode(opcode),
            ..Completion::default()
        }
    }

    /// The Ethernet segment, and where the frame's bytes are: first inline, then behind pointers.
    fn decode(&self, wqe: &Wqe) -> Option<(EthSeg, Segments)> {
        let eth = EthSeg(WqeReader::new(&wqe.bytes, CtrlSeg::SIZE).take()?);
        let inline_len = if eth.insert_vlan() {
            0
        } else {
            usize::from(eth.inline_hdr_sz())
        };
        let inline_at = CtrlSeg::SIZE + INLINE_HEADER;
        let mut segments = self
            .queue
            .inline_segments(wqe, inline_at, inline_len)?
            .collect();
        let pointers = WqeReader::new(
            &wqe.bytes,
            (inline_at + inline_len).next_multiple_of(WQE_DS),
        );
        pointers.data(&mut segments, |at, len| {
            self.queue.inline_segments(wqe, at, len)
        })?;
        Some((eth, segments))
    }
}

impl Hca {
    pub(crate) fn create_sq(&mut self, context: Wqc, pages: &[u8]) -> Outcome {
        let wq = context.wq();
        require(
            wq.wq_type() == CYCLIC_WQ
                && wq.log_wq_stride() == LOG_WQE_BB
                && context.state() == QueueState::RST,
        )?;
        self.cqs.check(context.cqn())?;
        let queue = SendQueue::new(
            page_list(pages, wq.log_wq_pg_sz(), wq.page_offset()),
            wq.log_wq_sz(),
            wq.dbr_addr(),
        )?;
        created(self.ethernet.sqs.insert(Sq {
            context,
            queue,
            pace: Pace::default(),
            held_by_hook: false,
            not_before: Time::ZERO,
            unsignaled: None,
            signaled_copy: None,
        }))
    }

    pub(crate) fn modify_sq(&mut self, cx: &mut Context, input: &WqMailbox) -> Outcome {
        const RATE_LIMIT_INDEX: u64 = 1 << 0;
        let sq = exists(self.ethernet.sqs.get_mut(input.number()))?;
        sq.context.set_state(next_state(sq.context.state(), input)?);
        if input.modify_bitmask() & RATE_LIMIT_INDEX != 0 {
            let index = input.ctx().sq_packet_pacing_rate_limit_index();
            sq.context.set_sq_packet_pacing_rate_limit_index(index);
            sq.not_before = Time::ZERO;
        }
        match sq.context.state() {
            QueueState::RST => (sq.queue.consumer, sq.held_by_hook) = (0, false),
            QueueState::ERR => sq.wake(cx, input.number()),
            _ if input.current_state() == QueueState::RDY => sq.wake(cx, input.number()),
            // The record may be stale until the next doorbell: the driver's recovery leaves it so.
            _ => sq.pace.stop(),
        }
        done()
    }

    pub(crate) fn query_sq(&self, sqn: u32) -> Outcome {
        exists(self.ethernet.sqs.get(sqn)).and_then(|sq| queried(&sq.context, sq.queue.consumer))
    }

    /// Returns whether the doorbell names a queue of this UAR.
    pub(crate) fn ring_sq(&mut self, cx: &mut Context, uar: u32, sqn: u32) -> bool {
        let sq = self
            .ethernet
            .sqs
            .get_mut(sqn)
            .filter(|sq| sq.context.wq().uar_page() == uar);
        sq.map(|sq| sq.wake(cx, sqn)).is_some()
    }

    /// A BlueFlame copy counts in place of the ring's WQE. They differ only in the driver's test for
    /// write combining, where the copy alone asks for a completion.
    pub(crate) fn take_blueflame(&mut self, cx: &mut Context, uar: u32, copy: CtrlSeg) {
        let (sqn, index) = (copy.qpn(), copy.wqe_index());
        // A QP may have the same number.
        if let Some(sq) = self.ethernet.sqs.get_mut(sqn)
            && sq.context.wq().uar_page() == uar
            && copy.opcode() == WqeOpcode::NOP
            && copy.cq_update()
        {
            if sq.unsignaled.take() == Some(index) {
                let completion = sq.completion(cx, sqn, index, copy.opcode());
                self.cqs.post(cx, &mut self.eqs, completion);
            } else if sq.queue.consumer == index {
                sq.signaled_copy = Some(index);
            }
        }
    }

    /// Carries out one WQE.
    pub(crate) fn run_sq(&mut self, cx: &mut Context, sqn: u32) {
        let Some(sq) = self.ethernet.sqs.get_mut(sqn) else {
            return;
        };
        let task = Job::Send.on(sqn);
        if !sq.pace.is_due(cx, task) || !sq.is_running() {
            return;
        } else if sq.not_before > cx.now() {
            return sq.pace.wake_in(cx, sq.not_before - cx.now(), task);
        }
        match sq.queue.next(cx, Id::new("SQ", sqn)) {
            Ok(Some(wqe)) => match cx.gate(PostedFrame {
                sqn,
                wqe,
                failure: None,
            }) {
                Gated::Passed(posted) => self.carry_out(cx, &posted),
                Gated::Dropped => sq.wake(cx, sqn),
                Gated::Held => sq.held_by_hook = true,
            },
            Ok(None) => {}
            Err(error) => {
                cx.misuse(format_args!("cannot read SQ {sqn:#x}: {error}"));
                sq.context.set_state(QueueState::ERR);
            }
        }
    }

    pub(crate) fn resume_sq(&mut self, cx: &mut Context, posted: &PostedFrame) {
        if self
            .ethernet
            .sqs
            .get_mut(posted.sqn)
            .is_some_and(|sq| std::mem::take(&mut sq.held_by_hook))
        {
            self.carry_out(cx, posted);
        }
    }

    fn carry_out(
        &mut self,
        cx: &mut Context,
        &PostedFrame {
            sqn,
            ref wqe,
            failure,
        }: &PostedFrame,
    ) {
        let result = failure.map_or_else(|| self.send_frames(cx, sqn, wqe), Err);
        let Some(sq) = self.ethernet.sqs.get_mut(sqn) else {
            return;
        };
        sq.wake(cx, sqn);
        let is_signaled = wqe.ctrl.cq_update() || sq.signaled_copy.take() == Some(wqe.index);
        sq.unsignaled = (result.is_ok() && !is_signaled).then_some(wqe.index);
        if sq.unsignaled.is_none() {
            let mut completion = sq.completion(cx, sqn, wqe.index, wqe.ctrl.opcode());
            if let Err(status) = result {
                sq.context.set_state(QueueState::ERR);
                completion.cqe = completion.cqe.failed(status);
            }
            self.cqs.post(cx, &mut self.eqs, completion);
        }
    }

    fn send_frames(&mut self, cx: &mut Context, sqn: u32, wqe: &Wqe) -> Result<(), ib::Status> {
        const MALFORMED: ib::Status = ib::Status::LocalQpOperation;
        let sq = self.ethernet.sqs.get_mut(sqn).ok_or(MALFORMED)?;
        match wqe.ctrl.opcode() {
            _ if sq.context.state() == QueueState::ERR => return Err(ib::Status::Flushed),
            WqeOpcode::NOP => return Ok(()),
            WqeOpcode::SEND | WqeOpcode::LSO => {}
            _ => return Err(MALFORMED),
        }
        let (eth, segments) = sq.decode(wqe).ok_or(MALFORMED)?;
        let len = total_length(&segments);
        if !(EthernetHeader::SIZE as u64..=LONGEST_SEND).contains(&len) {
            return Err(ib::Status::LocalLength);
        }
        let claim = Claim {
            pd: Some(sq.context.wq().pd()),
            qp: sqn,
            access: Access::LOCAL_READ,
        };
        let payload = self
            .keys
            .gather(cx.memory, claim, &segments, 0, len as usize);
        let mut frame = Vec::from(payload.map_err(|_| ib::Status::LocalProtection)?.to_bytes());
        sq.pace.sends(&frame);
        let limit = usize::from(sq.context.sq_packet_pacing_rate_limit_index());
        if let Some(&kbps @ 1..) = self.ethernet.rate_limits.get(limit) {
            let since = sq.not_before.max(cx.now().saturating_sub(PACING_SLACK));
            sq.not_before = since + Duration::from_nanos(len * 8_000_000 / u64::from(kbps));
        }
        let domain = self.ethernet.tises.get(sq.context.sq_tis_num_0()).copied();

        if eth.insert_vlan() {
            let ethertype = if eth.svlan() {
                ETHERTYPE_SERVICE_VLAN
            } else {
                ETHERTYPE_CUSTOMER_VLAN
            };
            offload::insert_vlan(
                &mut frame,
                VlanTag::default()
                    .with_ethertype(ethertype)
                    .with_control(eth.vlan_tci()),
            );
        }
        if wqe.ctrl.opcode() == WqeOpcode::LSO {
            let frames = offload::segment(&frame, eth.mss().into()).ok_or(MALFORMED)?;
            if frames.len() > MOST_SEGMENTS {
                return Err(ib::Status::LocalLength);
            }
            frames.for_each(|frame| self.transmit(cx, frame, domain));
        } else {
            offload::insert_checksums(
                &mut frame,
                Checksums {
                    ip: eth.l3_csum(),
                    transport: eth.l4_csum(),
                },
            );
            self.transmit(cx, frame, domain);
        }
        Ok(())
    }

    /// The card's other users hear its multicasts, and its frames to its own address.
    fn transmit(&mut self, cx: &mut Context, mut frame: Vec<u8>, domain: Option<u32>) {
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        let destination = EthernetHeader::read(&frame).destination();
        let frame = Bytes::from(frame);
        let is_local = self.port.is_own_address(destination);
        if is_local || destination.is_multicast() {
            self.receive_frame(cx, &frame, domain);
        }
        if !is_local {
            self.port.roce.link.transmit(cx, Frame::Ethernet(frame));
        }
    }
}
