//! Sending frames, with their offloads.

use firmware_model::Context;
use firmware_model::contract::Check;
use firmware_model::ethernet::offload::Checksums;
use firmware_model::ethernet::tunnel::UdpTunnel;
use firmware_model::ethernet::{
    ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Offloads, Pace, Port, VlanTag,
};
use firmware_model::hook::{Kind, Step, Visitor, show};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};
use smallvec::SmallVec;

use super::Ethernet;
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
    pace: Pace,
}

impl Sender {
    pub(super) fn new(context: TxContext) -> Option<Self> {
        Some(Self {
            ring: super::ring(context.base(), context.qlen(), TxData::SIZE)?,
            tail: 0,
            head_address: context.head_wb_addr(),
            pace: Pace::default(),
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

impl Ethernet {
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
                sender.pace.wake(cx, Job::Send.on(queue as u32));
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
        let task = Job::Send.on(queue as u32);
        let Some(sender) = &mut self.ethernet.senders[queue] else {
            return Ok(());
        };
        if sender.pace.is_due(cx, task)
            && let Some(mut posted) = sender.peek(cx.memory, queue)?
            && cx.admit(&mut posted)
        {
            let buffers = posted.data.iter().map(|it| (it.buffer_addr(), it.buf_sz()));
            let frame = cx.memory.gather(buffers)?;
            sender.ring.advance(posted.descriptors);
            cx.memory
                .write(sender.head_address, &sender.ring.next.to_le_bytes())?;
            sender.pace.sends(&frame);
            sender.pace.wake(cx, task);
            self.hca
                .interrupts
                .raise(cx, self.ethernet.send_routes[queue]);
            posted.send(cx, &mut self.hca.port, frame);
        }
        Ok(())
    }
}
