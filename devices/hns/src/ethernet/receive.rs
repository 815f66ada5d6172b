//! Receiving frames into the ring's buffers.

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::ethernet::{ETHERTYPE_CUSTOMER_VLAN, Headers, MacAddress, offload};
use firmware_model::memory::{DmaError, GuestMemory};

use super::Ethernet;
use crate::defs::*;
use crate::{Hns, Job};

/// What the card's parser reports of a frame.
fn parsed(frame: &[u8], headers: &Headers) -> RxResult {
    const UNKNOWN: u8 = 0xf;
    let result = RxResult::default().with_dmac_type(match headers.destination {
        MacAddress::BROADCAST => 2,
        address => address.is_multicast().into(),
    });
    let (Some(ip), Some(verified)) = (&headers.ip, offload::verify(frame, headers)) else {
        return result.with_l3_id(UNKNOWN).with_l4_id(UNKNOWN);
    };
    result
        .with_l3l4p(true)
        .with_l3_id(ip.source.is_ipv6().into())
        .with_l4_id(
            ip.transport
                .map_or(UNKNOWN, |it| it.tcp_flags.is_some().into()),
        )
        .with_l3_error(!verified.ip_ok)
        .with_l4_error(ip.transport.is_some() && !verified.transport_ok)
}

impl Hns {
    pub(crate) fn receive_frame(&mut self, cx: &mut Context, mut frame: Bytes) {
        let (ethernet, headers) = (&mut self.ethernet, Headers::parse(&frame));
        if !ethernet.is_enabled || !self.filters.pass(&headers) {
            return;
        }
        let mut result = parsed(&frame, &headers);
        let tag = headers
            .vlan
            .filter(|tag| tag.ethertype() == ETHERTYPE_CUSTOMER_VLAN);
        if let Some(tag) = tag.filter(|_| ethernet.strips_tags) {
            frame = offload::strip_vlan(&frame).into();
            result = result
                .with_stripped_inner_tag(true)
                .with_vlan_tag(tag.control());
        }
        let len = frame.len();
        ethernet.backlog.push(cx, (frame, result), len);
        ethernet.drain_backlog(cx);
    }
}

impl Ethernet {
    fn buffer_size(&self) -> usize {
        512 << self.buffer_size_code
    }

    pub fn poll_receiver(&mut self, cx: &mut Context) {
        if self.backlog.is_due(cx, Job::Receive.on(0)) {
            self.drain_backlog(cx);
        }
    }

    pub(super) fn drain_backlog(&mut self, cx: &mut Context) {
        while let Some((frame, _)) = self.backlog.front()
            && let needed = frame.len().div_ceil(self.buffer_size()) as u32
            && let has_room = self.filled + needed <= self.rx.entries()
            && !self.backlog.must_wait(cx, has_room, Job::Receive.on(0))
        {
            if let Some((frame, result)) = self.backlog.pop().filter(|_| has_room) {
                match self.fill(cx.memory, &frame, result) {
                    Ok(()) => self.vector.raise(cx),
                    Err(error) => cx.misuse(format_args!("cannot fill a receive buffer: {error}")),
                }
            }
        }
    }

    fn fill(
        &mut self,
        memory: &GuestMemory,
        frame: &[u8],
        result: RxResult,
    ) -> Result<(), DmaError> {
        let result = result.with_pkt_len(frame.len() as u16).with_vld(true);
        let mut parts = frame.chunks(self.buffer_size());
        while let Some(part) = parts.next() {
            let descriptor = self.rx.address(0);
            let buffer: [u8; 8] = memory.read_array(descriptor)?;
            memory.write(u64::from_le_bytes(buffer), part)?;
            let result = result
                .with_size(part.len() as u16)
                .with_fe(parts.len() == 0);
            memory.write(descriptor.wrapping_add(buffer.len() as u64), &result.0)?;
            self.rx.advance();
            self.filled += 1;
        }
        self.received = self.received.wrapping_add(1);
        Ok(())
    }
}
