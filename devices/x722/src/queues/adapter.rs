//! The card as the transport engine sees it.

use firmware_model::Context;
use firmware_model::ib::{ReceiveRequest, SendRequest};
use firmware_model::iwarp::{self, Adapter, Burst, Failure, Received, Report, Statistics};
use firmware_model::keys::{KeyError, Keys, total_length};
use firmware_model::memory::DmaError;
use firmware_model::wire::Frame;

use super::{Hca, failures, wqe};
use crate::Job;
use crate::defs::*;
use crate::events::Event;

// Places in a QP's Q2 buffer.
const FIRST_PARTIAL_SEQUENCE: u64 = 64;
const BAD_FRAME: u64 = 72;
const BAD_FRAME_ROOM: usize = 184;

/// The driver finds the FPDU by the lengths in untagged IPv4 and TCP headers, and reads no more of them.
fn as_bad_frame(fpdu: &[u8]) -> Vec<u8> {
    let mut frame = vec![0; 54];
    (frame[14], frame[46]) = (0x45, 0x50);
    frame.extend(fpdu.iter().take(BAD_FRAME_ROOM - 54));
    frame
}

/// Fails a QP whose ring is out of the card's reach.
#[inline]
fn or_fail<T>(cx: &mut Context, qpn: u32, fetched: Result<Option<T>, DmaError>) -> Option<T> {
    fetched.unwrap_or_else(|error| {
        cx.misuse(format_args!("cannot read a queue of QP {qpn:#x}: {error}"));
        cx.schedule(cx.now(), Job::FailQp.on(qpn));
        None
    })
}

impl Adapter for Hca {
    #[inline]
    fn keys(&mut self) -> &mut Keys {
        &mut self.stags.keys
    }

    #[inline]
    fn statistics(&mut self) -> &mut Statistics {
        &mut self.statistics
    }

    #[inline]
    fn transmit(&mut self, cx: &mut Context, burst: Burst) {
        let is_local = burst.flow.destination_mac == burst.flow.source_mac;
        self.send(cx, Frame::Burst(burst), is_local);
    }

    #[inline]
    fn next_send(&mut self, cx: &mut Context, qpn: u32) -> Option<SendRequest> {
        or_fail(cx, qpn, self.qps.get_mut(qpn)?.next_send(cx.memory))
    }

    #[inline]
    fn next_receive(&mut self, cx: &mut Context, qpn: u32) -> Option<ReceiveRequest> {
        or_fail(cx, qpn, self.qps.get_mut(qpn)?.next_receive(cx.memory))
    }

    fn execute(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &SendRequest,
    ) -> Result<(), Failure> {
        let Some(qp) = self.qps.get(qpn) else {
            return Ok(());
        };
        let ((opcode, slot), pd) = (wqe::split_tag(request.tag), qp.context.pdidx());
        let wqe = cx
            .memory
            .read_array(qp.sq.address(slot))
            .map_err(KeyError::from)?;
        match opcode {
            OpType::BIND_MW => self.stags.bind(pd, qpn, BindWqe(wqe)),
            OpType::INV_STAG => self.stags.invalidate(pd, Wqe(wqe).fragment().stag()),
            OpType::FAST_REG_NSMR if qp.context.priven() => {
                self.stags
                    .register_fast(cx.memory, &self.page_lists, pd, FastRegisterWqe(wqe))
            }
            OpType::FAST_REG_NSMR => Err(Failure::Card(AeCode::PRIV_OPERATION_DENIED.0)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn complete_send(&mut self, cx: &mut Context, qpn: u32, request: &SendRequest) {
        let Some(qp) = self.qps.get(qpn) else { return };
        let (opcode, slot) = wqe::split_tag(request.tag);
        if opcode == OpType::RDMA_READ_INV_STAG
            && self
                .stags
                .invalidate(qp.context.pdidx(), request.segments[0].key.unwrap_or(0))
                .is_err()
        {
            cx.schedule(cx.now(), Job::FailQp.on(qpn));
        }
        if request.signaled {
            let (cqn, cqe) = qp.cqe(qpn, opcode, slot);
            self.complete(
                cx,
                cqn,
                cqe.with_payldlen(total_length(&request.segments) as u32),
            );
        }
    }

    #[inline]
    fn complete_receive(
        &mut self,
        cx: &mut Context,
        qpn: u32,
        request: &ReceiveRequest,
        message: Received,
    ) {
        let Some(qp) = self.qps.get(qpn) else { return };
        let (cqn, cqe) = qp.cqe(qpn, OpType::REC, request.tag);
        let cqe = cqe
            .with_payldlen(message.length)
            .with_soevent(message.solicited)
            .with_stag(message.invalidated.is_some())
            .with_invstag(message.invalidated.unwrap_or(0));
        self.complete(cx, cqn, cqe);
    }

    fn raise(&mut self, cx: &mut Context, qpn: u32, report: Report) {
        let Some(qp) = self.qps.get_mut(qpn) else {
            return;
        };
        qp.tcp_state = failures::tcp_state_code(report.tcp_state);
        if report.event == iwarp::Event::ResetReceived {
            qp.state = QpState::ERROR;
        }
        let has_frame = !report.fpdu.is_empty()
            && cx
                .memory
                .write(qp.q2() + BAD_FRAME, &as_bad_frame(report.fpdu))
                .is_ok();
        let (code, source) =
            failures::event_code(report.event, &self.stags.keys, qp.context.pdidx());
        let aeqe = qp.aeqe(qpn, code, source).with_q2data(has_frame.into());
        self.post_event(cx, Event::Asynchronous(aeqe));
    }

    fn divert(&mut self, cx: &mut Context, qpn: u32, since: u32, frame: &[u8]) -> bool {
        let Some(qp) = self.qps.get(qpn) else {
            return false;
        };
        let exception_qp = *self.exception_qp.insert(qp.context.exception_lan_queue());
        cx.memory
            .write(qp.q2() + FIRST_PARTIAL_SEQUENCE, &since.to_le_bytes())
            .is_ok()
            && self.receive_raw(cx, exception_qp, frame)
    }
}
