//! Sending frames, with their offloads.

use std::time::Duration;

use firmware_model::Context;
use firmware_model::clock::Timer;
use firmware_model::contract::Check;
use firmware_model::ethernet::offload::Checksums;
use firmware_model::ethernet::tunnel::UdpTunnel;
use firmware_model::ethernet::{
    ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_IPV4, ETHERTYPE_IPV6, EthernetHeader, MacAddress, Offloads,
    Port, VlanTag,
};
use firmware_model::hook::{Kind, Step, Visitor, show};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};
use smallvec::SmallVec;

use super::Lan;
use crate::defs::*;
use crate::ring::Ring;
use crate::{Job, X722};

const DATA: u8 = 0;
const OFFLOADS: u8 = 1;
// The values of `iipt` and of `l4t`.
const IPV6: u8 = 1;
const IPV4_WITH_CHECKSUM: u8 = 3;
const SCTP: u8 = 2;
/// The card takes no more than this for one send.
const MOST_DESCRIPTORS: u32 = 64;

/// The descriptors of one send.
#[derive(Default)]
struct PostedFrame {
    queue: usize,
    offloads: TxOffloads,
    data: SmallVec<TxData, 4>,
    descriptors: u32,
}

pub fn request_sample() -> Box<dyn Step> {
    Box::new(PostedFrame {
        data: [TxData::default()].into(),
        ..PostedFrame::default()
    })
}

impl Step for PostedFrame {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn name(&self) -> String {
        "TX_DESC".into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "queue", self.queue as u64);
        layout::visit(TxData::FIELDS, &mut self.data[0].0, visitor);
    }

    fn can_wait(&self) -> bool {
        false
    }
}

impl PostedFrame {
    fn read(&self, memory: &GuestMemory) -> Result<Vec<u8>, DmaError> {
        let mut frame =
            Vec::with_capacity(self.data.iter().map(|it| usize::from(it.buf_sz())).sum());
        for descriptor in &self.data {
            let start = frame.len();
            frame.resize(start + usize::from(descriptor.buf_sz()), 0);
            memory.read(descriptor.buffer_addr(), &mut frame[start..])?;
        }
        Ok(frame)
    }

    fn send(&self, cx: &mut Context, port: &mut Port, frame: Vec<u8>) {
        let (asked, offloads) = (self.data[0], self.offloads);
        if asked.l4t() == SCTP {
            cx.gap("SCTP checksums");
        }
        let tunnel = UdpTunnel::Described {
            header_len: usize::from(offloads.natlen()) * 2,
            ethertype: if asked.iipt() == IPV6 {
                ETHERTYPE_IPV6
            } else {
                ETHERTYPE_IPV4
            },
        };
        let at_any_port = |_| Some(tunnel);
        let tag = VlanTag::default().with_ethertype(ETHERTYPE_CUSTOMER_VLAN);
        let offloads = Offloads {
            mss: offloads.tso().then(|| offloads.mss()),
            checksums: Checksums {
                ip: asked.iipt() == IPV4_WITH_CHECKSUM,
                transport: asked.l4t() != 0,
            },
            vlan: asked.il2tag1().then(|| tag.with_control(asked.l2tag1())),
            tunnels: (offloads.ext_ip() != 0).then_some(&at_any_port),
        };
        port.send(cx, frame, offloads);
    }
}

pub struct Sender {
    ring: Ring,
    tail: u32,
    /// Where the driver reads how far the card has come.
    head_address: u64,
    step: Timer,
    /// If that station's port is full, sending waits.
    last_destination: MacAddress,
}

impl Sender {
    pub(super) fn new(context: TxContext) -> Option<Self> {
        Some(Self {
            ring: super::ring(context.base(), context.qlen(), TxData::SIZE)?,
            tail: 0,
            head_address: context.head_wb_addr(),
            step: Timer::default(),
            last_destination: MacAddress::default(),
        })
    }

    /// `None` until all of its descriptors have been posted.
    fn peek(&self, memory: &GuestMemory, queue: usize) -> Result<Option<PostedFrame>, DmaError> {
        let mut posted = PostedFrame {
            queue,
            ..PostedFrame::default()
        };
        while posted.descriptors < self.ring.distance_to(self.tail).min(MOST_DESCRIPTORS) {
            let index = (self.ring.next + posted.descriptors) % self.ring.entries;
            let descriptor = TxData(memory.read_array(self.ring.address(index))?);
            posted.descriptors += 1;
            match descriptor.dtype() {
                DATA => posted.data.push(descriptor),
                OFFLOADS => posted.offloads = TxOffloads(descriptor.0),
                _ => {}
            }
            if descriptor.dtype() == DATA && descriptor.eop() {
                return Ok(Some(posted));
            }
        }
        Ok(None)
    }
}

impl Lan {
    pub fn post_frames(&mut self, cx: &mut Context, queue: usize, tail: u32) {
        match &mut self.senders[queue] {
            Some(sender) if tail >= sender.ring.entries => {
                cx.violation(
                    Check::DoorbellAhead,
                    format_args!("transmit queue {queue}"),
                    "its tail is outside its ring",
                );
            }
            Some(sender) => {
                sender.tail = tail;
                sender.step.start(cx, Duration::ZERO, Job::Send.task(queue));
            }
            None => {}
        }
    }
}

impl X722 {
    pub(crate) fn send_next(&mut self, cx: &mut Context, queue: usize) {
        if let Err(error) = self.send_one(cx, queue) {
            cx.misuse(format_args!("transmit queue {queue} has stopped: {error}"));
        }
    }

    /// A send that a rule drops stays in the ring, which stalls.
    fn send_one(&mut self, cx: &mut Context, queue: usize) -> Result<(), DmaError> {
        let task = Job::Send.task(queue);
        let Some(sender) = &mut self.lan.senders[queue] else {
            return Ok(());
        };
        if !sender.step.expired(cx, task) {
            return Ok(());
        }
        if let Some(pause) = cx.pause_for(sender.last_destination) {
            sender.step.start(cx, pause, task);
        } else if let Some(mut posted) = sender.peek(cx.memory, queue)?
            && cx.admit(&mut posted)
        {
            let frame = posted.read(cx.memory)?;
            sender.ring.advance(posted.descriptors);
            cx.memory
                .write(sender.head_address, &sender.ring.next.to_le_bytes())?;
            sender.last_destination = EthernetHeader::read(&frame).destination();
            sender.step.start(cx, Duration::ZERO, task);
            self.rdma.interrupts.raise(cx, self.lan.send_routes[queue]);
            posted.send(cx, &mut self.rdma.port, frame);
        }
        Ok(())
    }
}
