//! Sending frames, with their offloads.

use firmware_model::Context;
use firmware_model::ethernet::offload::Checksums;
use firmware_model::ethernet::tunnel::{ETHERTYPE_BRIDGED, UdpTunnel};
use firmware_model::ethernet::{
    ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Offloads, VlanTag,
};
use firmware_model::hook::{Kind, Step, Visitor};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};
use smallvec::SmallVec;

use super::Ethernet;
use crate::defs::*;
use crate::{Hns, Job};

/// The card takes no more than this for one send.
const MOST_DESCRIPTORS: usize = 63;
const SCTP: u8 = 3;

/// The descriptors of one send.
struct PostedFrame(SmallVec<TxDescriptor, 4>);

pub fn request_sample() -> Box<dyn Step> {
    Box::new(PostedFrame(SmallVec::from([TxDescriptor::default()])))
}

impl Step for PostedFrame {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn name(&self) -> String {
        "TX_BD".into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        layout::visit(TxDescriptor::FIELDS, &mut self.0[0].0, visitor);
    }

    fn can_wait(&self) -> bool {
        false
    }
}

impl Ethernet {
    /// `None` until all of its descriptors have been posted.
    fn peek(&self, memory: &GuestMemory) -> Result<Option<PostedFrame>, DmaError> {
        let mut descriptors = SmallVec::new();
        for ahead in 0..self.unsent {
            let descriptor = TxDescriptor(memory.read_array(self.tx.address(ahead))?);
            descriptors.push(descriptor);
            if descriptor.fe() || descriptors.len() == MOST_DESCRIPTORS {
                return Ok(Some(PostedFrame(descriptors)));
            }
        }
        Ok(None)
    }

    /// Returns the frame, and gives its descriptors back to the driver.
    fn take(&mut self, memory: &GuestMemory, posted: &PostedFrame) -> Result<Vec<u8>, DmaError> {
        let frame = memory.gather(posted.0.iter().map(|it| (it.addr(), it.send_size())))?;
        for descriptor in &posted.0 {
            memory.write(self.tx.address(0), &descriptor.with_vld(false).0)?;
            self.tx.advance();
            self.unsent -= 1;
        }
        Ok(frame)
    }
}

impl Hns {
    pub(crate) fn send_next(&mut self, cx: &mut Context) {
        if let Err(error) = self.send_one(cx) {
            cx.misuse(format_args!("the transmit ring has stopped: {error}"));
        }
    }

    /// A send that a rule drops stays in the ring, which stalls.
    fn send_one(&mut self, cx: &mut Context) -> Result<(), DmaError> {
        let (ethernet, task) = (&mut self.ethernet, Job::Send.on(0));
        if ethernet.pace.is_due(cx, task)
            && ethernet.is_enabled
            && let Some(mut posted) = ethernet.peek(cx.memory)?
            && cx.admit(&mut posted)
        {
            let frame = ethernet.take(cx.memory, &posted)?;
            ethernet.pace.sends(&frame);
            ethernet.sent = ethernet.sent.wrapping_add(1);
            ethernet.pace.wake(cx, task);
            ethernet.vector.raise(cx);
            self.offload_and_send(cx, frame, posted.0[0]);
        }
        Ok(())
    }

    fn offload_and_send(&mut self, cx: &mut Context, frame: Vec<u8>, asked: TxDescriptor) {
        if asked.l4cs() && asked.l4_type() == SCTP {
            cx.gap("SCTP checksums");
        }
        let tunnel = UdpTunnel::Described {
            header_len: usize::from(asked.ol4_len()) * 4,
            ethertype: match (asked.l2_len(), asked.is_ipv6()) {
                (0, false) => ETHERTYPE_IPV4,
                (0, true) => ETHERTYPE_IPV6,
                _ => ETHERTYPE_BRIDGED,
            },
        };
        let control = (asked.ovlan().then(|| asked.outer_vlan_tag()))
            .or(asked.vlan().then(|| asked.vlan_tag()));
        let tag = VlanTag::default().with_ethertype(ETHERTYPE_CUSTOMER_VLAN);
        let at_any_port = |_| Some(tunnel);
        let offloads = Offloads {
            mss: asked.tso().then(|| asked.mss()),
            checksums: Checksums {
                ip: asked.l3cs(),
                transport: asked.l4cs(),
            },
            vlan: control.map(|control| tag.with_control(control)),
            tunnels: (asked.tunnel_type() != 0).then_some(&at_any_port),
        };
        self.port().link.send(cx, frame, offloads);
    }
}
