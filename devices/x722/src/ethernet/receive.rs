//! Receiving frames into the rings' buffers.

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::backlog::Backlog;
use firmware_model::ethernet::{ETHERTYPE_CUSTOMER_VLAN, Headers, Ip, offload};
use firmware_model::layout::zero_extended;
use firmware_model::memory::{DmaError, GuestMemory};

use super::{Ethernet, QUEUES, UNIT};
use crate::defs::*;
use crate::ring::Ring;
use crate::{Job, X722};

pub struct Receiver {
    ring: Ring,
    buffer_size: usize,
    longest_frame: usize,
    /// Frames, each with what its last descriptor will say of it.
    backlog: Backlog<(Bytes, RxResult)>,
}

impl Receiver {
    pub(super) fn new(context: RxContext) -> Option<Self> {
        let stride = RxResult::SIZE << u8::from(context.is_descriptor_32());
        Some(Self {
            ring: super::ring(context.base(), context.qlen(), stride)?,
            buffer_size: usize::from(context.dbuff().max(1)) * UNIT as usize,
            longest_frame: context.rxmax().into(),
            backlog: Backlog::default(),
        })
    }

    fn fill(
        &mut self,
        memory: &GuestMemory,
        frame: &[u8],
        result: RxResult,
    ) -> Result<(), DmaError> {
        let mut parts = frame.chunks(self.buffer_size);
        while let Some(part) = parts.next() {
            let descriptor = self.ring.address(self.ring.next);
            memory.write(u64::from_le_bytes(memory.read_array(descriptor)?), part)?;
            let result = result.with_dd(true).with_eof(parts.len() == 0);
            memory.write(descriptor, &result.with_length(part.len() as u16).0)?;
            self.ring.advance(1);
        }
        Ok(())
    }
}

fn packet_type(ip: &Ip) -> u8 {
    let fragment = if ip.source.is_ipv4() { 22 } else { 88 };
    match ip.transport {
        _ if ip.is_fragment => fragment,
        None => fragment + 1,
        Some(udp) if udp.tcp_flags.is_none() => fragment + 2,
        Some(_) => fragment + 4,
    }
}

impl Ethernet {
    fn hash(&self, ip: &Ip) -> u32 {
        let [mut input, destination] = ip.address_bytes().map(|address| address.to_vec());
        input.extend(destination);
        let ports = ip
            .transport
            .iter()
            .flat_map(|it| [it.source_port, it.destination_port]);
        input.extend(ports.flat_map(u16::to_be_bytes));
        offload::toeplitz(&zero_extended(&self.rss_key), &input)
    }

    /// The queue for a frame, and what the card's parser reports of it.
    fn classify(&self, frame: &[u8], headers: &Headers) -> (usize, RxResult) {
        const LAYER_2: u8 = 1;
        const HAS_RSS_HASH: u8 = 3;
        let (Some(ip), Some(verified)) = (&headers.ip, offload::verify(frame, headers)) else {
            return (0, RxResult::default().with_ptype(LAYER_2));
        };
        let hash = self.hash(ip);
        let entry = (hash as usize).checked_rem(self.rss_table.len());
        let result = RxResult::default()
            .with_ptype(packet_type(ip))
            .with_fltstat(HAS_RSS_HASH)
            .with_rss(hash)
            .with_l3l4p(true)
            .with_ipe(!verified.ip_ok)
            .with_l4e(ip.transport.is_some() && !verified.transport_ok);
        (
            entry.map_or(0, |entry| usize::from(self.rss_table[entry]) % QUEUES),
            result,
        )
    }
}

impl X722 {
    pub(crate) fn receive_frame(&mut self, cx: &mut Context, mut frame: Bytes, headers: &Headers) {
        let ethernet = &mut self.ethernet;
        if !ethernet.filters.pass(headers) {
            return;
        }
        let (queue, mut result) = ethernet.classify(&frame, headers);
        let tag = headers
            .vlan
            .filter(|tag| tag.ethertype() == ETHERTYPE_CUSTOMER_VLAN);
        if let Some(tag) = tag.filter(|_| !ethernet.keeps_tags) {
            frame = offload::strip_vlan(&frame).into();
            result = result.with_l2tag1p(true).with_l2tag1(tag.control());
        }
        let size = frame.len();
        match &mut ethernet.receivers[queue] {
            Some(receiver) if size <= receiver.longest_frame => {
                receiver.backlog.push(cx, (frame, result), size)
            }
            _ => ethernet.discarded += 1,
        }
        self.drain_backlog(cx, queue);
    }

    pub(crate) fn post_buffers(&mut self, cx: &mut Context, queue: usize, tail: u32) {
        self.ethernet.receive_tails[queue] = tail;
        self.drain_backlog(cx, queue);
    }

    pub(crate) fn poll_receiver(&mut self, cx: &mut Context, queue: usize) {
        let receiver = self.ethernet.receivers[queue].as_mut();
        if receiver.is_some_and(|it| it.backlog.is_due(cx, Job::Receive.on(queue as u32))) {
            self.drain_backlog(cx, queue);
        }
    }

    fn drain_backlog(&mut self, cx: &mut Context, queue: usize) {
        let ethernet = &mut self.ethernet;
        while let Some(receiver) = &mut ethernet.receivers[queue]
            && let Some((frame, _)) = receiver.backlog.front()
            && let needed = frame.len().div_ceil(receiver.buffer_size) as u32
            && let has_room = needed <= receiver.ring.distance_to(ethernet.receive_tails[queue])
            && !receiver
                .backlog
                .must_wait(cx, has_room, Job::Receive.on(queue as u32))
        {
            let Some((frame, result)) = receiver.backlog.pop().filter(|_| has_room) else {
                ethernet.discarded += 1;
                continue;
            };
            match receiver.fill(cx.memory, &frame, result) {
                Ok(()) => self
                    .hca
                    .interrupts
                    .raise(cx, ethernet.receive_routes[queue]),
                Err(error) => cx.misuse(format_args!("cannot fill a receive buffer: {error}")),
            }
        }
    }
}
