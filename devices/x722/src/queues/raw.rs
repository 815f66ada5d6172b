//! The QPs that carry whole frames: the ILQ for the driver's handshakes, and the IEQ for its
//! reassembly of FPDUs. Also the steering of what arrives.

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::ethernet::offload::{self, Checksums};
use firmware_model::ethernet::{EthernetHeader, Headers, SHORTEST_FRAME};
use firmware_model::iwarp::{Burst, Control, Flow, Order};
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::wire::Frame;

use super::Hca;
use super::qp::Qp;
use crate::defs::*;
use crate::{LONGEST_FRAME, X722};

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

impl Qp {
    fn take_frame(
        &mut self,
        memory: &GuestMemory,
    ) -> Result<Option<(u32, Wqe, Vec<u8>)>, DmaError> {
        let Some((slot, wqe)) = self.take_send(memory)? else {
            return Ok(None);
        };
        let mut frame = vec![0; wqe.fragment().length().min(LONGEST_FRAME.into()) as usize];
        memory.read(wqe.fragment().to(), &mut frame)?;
        Ok(Some((slot, wqe, frame)))
    }
}

impl Hca {
    /// `false` if there is no buffer for it.
    pub(super) fn receive_raw(&mut self, cx: &mut Context, qpn: u32, frame: &[u8]) -> bool {
        let Some(qp) = self.qps.get_mut(qpn).filter(|qp| qp.kind == QpType::UDA) else {
            return false;
        };
        let (slot, wqe) = (qp.rq.next, qp.rq.peek(cx.memory).ok().flatten());
        let buffer = wqe
            .map(|wqe| Wqe(wqe).fragment())
            .filter(|it| it.length() as usize >= frame.len());
        if buffer.is_none_or(|buffer| cx.memory.write(buffer.to(), frame).is_err()) {
            return false;
        }
        qp.rq.advance(1);
        let is_ipv6 = Headers::parse(frame)
            .ip
            .is_some_and(|ip| ip.source.is_ipv6());
        let (cqn, cqe) = qp.cqe(qpn, OpType::REC, slot);
        self.complete(
            cx,
            cqn,
            cqe.with_payldlen(frame.len() as u32)
                .with_invstag(is_ipv6.into()),
        );
        true
    }

    /// Whether the driver has had an event for a raw QP, and has not yet asked for the next.
    pub fn is_handling_frames(&self, qpn: u32) -> bool {
        let cq = self
            .qps
            .get(qpn)
            .and_then(|qp| self.cqs.get(qp.context.rxcqnum()));
        cq.is_some_and(|cq| !cq.arming.is_armed())
    }

    /// Sends a frame, or turns it back if it is for this card.
    #[inline]
    pub(super) fn send(&mut self, cx: &mut Context, frame: Frame, is_local: bool) {
        if is_local {
            cx.loop_back(frame);
        } else {
            self.port.transmit(cx, frame);
        }
    }

    #[inline]
    fn admits(&mut self, frame: &Frame) -> bool {
        let is_own = frame
            .addresses()
            .is_some_and(|(_, source)| self.addresses.is_local(source));
        is_own || self.port.receive(frame)
    }
}

impl X722 {
    /// Returns whether there is such a QP.
    #[inline]
    pub(crate) fn ring_qp(&mut self, cx: &mut Context, qpn: u32) -> bool {
        match self.hca.qps.get(qpn).map(|qp| (qp.kind, qp.sq.entries)) {
            Some((QpType::UDA, entries)) => {
                _ = (0..entries).try_for_each(|_| self.send_raw(cx, qpn))
            }
            Some(_) => self.order(cx, qpn, Order::Ring),
            None => return false,
        }
        true
    }

    /// `None` once there is nothing to send.
    fn send_raw(&mut self, cx: &mut Context, qpn: u32) -> Option<()> {
        let qp = self.hca.qps.get_mut(qpn)?;
        let taken = qp.take_frame(cx.memory);
        let complain =
            |error| cx.misuse(format_args!("cannot read a frame of QP {qpn:#x}: {error}"));
        let (slot, wqe, mut frame) = taken.map_err(complain).ok()??;
        let (cqn, cqe) = qp.cqe(qpn, OpType::SEND, slot);
        if self.hca.exception_qp == Some(qpn) {
            self.take_reassembled(cx, frame.into());
        } else {
            offload::insert_checksums(
                &mut frame,
                Checksums {
                    ip: true,
                    transport: true,
                },
            );
            frame.resize(frame.len().max(SHORTEST_FRAME), 0);
            let is_local = wqe.doloopback()
                || self
                    .hca
                    .addresses
                    .is_local(EthernetHeader::read(&frame).destination());
            self.hca.send(cx, Frame::Ethernet(frame.into()), is_local);
        }
        self.hca.complete(cx, cqn, cqe);
        Some(())
    }

    /// The request's length counts, since the driver does not correct that of an IPv6 header.
    fn take_reassembled(&mut self, cx: &mut Context, frame: Bytes) -> Option<()> {
        let headers = Headers::parse(&frame);
        let (flow, ip) = (Flow::of(&headers)?, headers.ip?);
        let fpdus = frame.slice(ip.payload.start + ip.transport?.header_len..);
        self.engine
            .take_reassembled(cx, &mut self.hca, (flow.destination, flow.source), fpdus);
        Some(())
    }

    pub(crate) fn receive_from_wire(&mut self, cx: &mut Context, frame: Frame) {
        match frame {
            _ if !self.hca.admits(&frame) => {}
            Frame::Burst(burst) => match self
                .engine
                .owner(&burst.flow, burst.control == Control::Fin)
            {
                Some(qpn) => self.engine.receive(cx, &mut self.hca, qpn, burst),
                None => burst.cut().for_each(|frame| self.steer(cx, frame)),
            },
            Frame::Train(train) => train.cut().for_each(|frame| self.steer(cx, frame)),
            Frame::Ethernet(frame) | Frame::InfiniBand(frame) => self.steer(cx, frame),
        }
    }

    /// TCP goes to the QP that has its connection, or to the one that is opening it, or to the LAN.
    fn steer(&mut self, cx: &mut Context, frame: Bytes) {
        let headers = Headers::parse(&frame);
        let flags = headers.ip.as_ref().and_then(|ip| ip.transport?.tcp_flags);
        let Some((flow, flags)) = Flow::of(&headers).zip(flags) else {
            return self.receive_frame(cx, frame, &headers);
        };
        let owner = self.engine.owner(&flow, flags & FIN != 0);
        let opener = self
            .hca
            .addresses
            .raw_qp_for(&flow, flags & (SYN | ACK) == SYN);
        let Some(qpn) = owner.or(opener) else {
            return self.receive_frame(cx, frame, &headers);
        };
        match Burst::decode(&frame, &headers) {
            Some(burst) if owner.is_some() => self.engine.receive(cx, &mut self.hca, qpn, burst),
            Some(_) => _ = self.hca.receive_raw(cx, qpn, &frame),
            None => {}
        }
    }
}
