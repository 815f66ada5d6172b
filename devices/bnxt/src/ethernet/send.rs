//! Sending frames, with their offloads.

use firmware_model::Context;
use firmware_model::ethernet::offload::Checksums;
use firmware_model::ethernet::{
    ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_SERVICE_VLAN, Offloads, VlanTag,
};
use firmware_model::hook::{Kind, Step, Visitor, show};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};
use smallvec::SmallVec;

use crate::defs::*;
use crate::events::Notice;
use crate::pages::WorkQueue;
use crate::{Hca, Job};

/// The descriptors of one send.
#[derive(Default)]
struct PostedFrame {
    ring: u32,
    first: Bd,
    offloads: TxBdExt,
    rest: SmallVec<Bd, 4>,
}

pub fn request_sample() -> Box<dyn Step> {
    Box::new(PostedFrame::default())
}

impl Step for PostedFrame {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn name(&self) -> String {
        "TX_BD".into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "ring_id", self.ring.into());
        layout::visit(Bd::FIELDS, &mut self.first.0, visitor);
        layout::visit(TxBdExt::FIELDS, &mut self.offloads.0, visitor);
    }

    fn can_wait(&self) -> bool {
        false
    }
}

impl PostedFrame {
    /// `None` until all of its descriptors have been posted.
    fn take(
        memory: &GuestMemory,
        ring: u32,
        queue: &mut WorkQueue<16>,
    ) -> Result<Option<Self>, DmaError> {
        let Some(first) = queue.peek(memory, 0)?.map(Bd) else {
            return Ok(None);
        };
        let count = if first.bd_cnt() == 0 {
            32
        } else {
            first.bd_cnt()
        };
        let mut posted = Self {
            ring,
            first,
            ..Self::default()
        };
        for ahead in 1..count {
            match queue.peek(memory, ahead)? {
                Some(entry) if ahead == 1 && first.is_long() => posted.offloads = TxBdExt(entry),
                Some(entry) => posted.rest.push(Bd(entry)),
                None => return Ok(None),
            }
        }
        queue.consume(count);
        Ok(Some(posted))
    }

    fn gather(&self, memory: &GuestMemory) -> Result<Vec<u8>, DmaError> {
        let buffers = std::iter::once(&self.first).chain(&self.rest);
        memory.gather(buffers.map(|bd| (bd.haddr(), bd.length())))
    }
}

impl Hca {
    /// Carries out one send of a ring.
    pub(crate) fn send_next(&mut self, cx: &mut Context, id: u32) {
        let (task, Some(ring)) = (Job::Send.on(id), self.ethernet.rings.get_mut(id)) else {
            return;
        };
        if !ring.pace.is_due(cx, task) {
            return;
        }
        let mut posted = match PostedFrame::take(cx.memory, id, &mut ring.queue) {
            Ok(Some(posted)) => posted,
            Ok(None) => return,
            Err(error) => return cx.misuse(format_args!("cannot read ring {id}: {error}")),
        };
        ring.pace.wake(cx, task);
        if !cx.admit(&mut posted) {
            return;
        }
        let completions = ring.request.cmpl_ring_id();
        match posted.gather(cx.memory) {
            Ok(frame) => {
                ring.pace.sends(&frame);
                self.offload_and_send(cx, frame, posted.offloads);
            }
            Err(error) => cx.misuse(format_args!("ring {id} cannot send: {error}")),
        }
        if !posted.first.no_cmpl() {
            let entry = BufferCmp::default().with_opaque(posted.first.opaque());
            self.notices
                .post(cx, Notice::new(completions, NoticeType::TX_L2, &entry.0));
        }
    }

    fn offload_and_send(&mut self, cx: &mut Context, frame: Vec<u8>, asked: TxBdExt) {
        let ports = &self.ethernet.tunnel_ports;
        let at_port = |port| ports.iter().find(|it| it.1 == port).map(|it| it.0);
        let ethertype = if asked.is_customer_vlan() {
            ETHERTYPE_CUSTOMER_VLAN
        } else {
            ETHERTYPE_SERVICE_VLAN
        };
        let tag = VlanTag::default().with_ethertype(ethertype);
        let offloads = Offloads {
            mss: asked.lso().then(|| asked.mss()),
            checksums: Checksums {
                ip: asked.ip_cksum(),
                transport: asked.tcp_udp_chksum(),
            },
            vlan: asked
                .inserts_vlan()
                .then(|| tag.with_control(asked.vlan_tci())),
            tunnels: (asked.lso() || asked.tcp_udp_chksum()).then_some(&at_port),
        };
        self.port.link.send(cx, frame, offloads);
    }
}
