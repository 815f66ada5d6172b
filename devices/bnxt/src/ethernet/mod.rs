//! The Ethernet side: descriptor rings, and the groups that they form.

mod link;
mod receive;
mod send;

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::ethernet::Pace;
use firmware_model::ethernet::tunnel::UdpTunnel;
use firmware_model::table::Table;

pub use send::request_sample;

use crate::command::limits::{DESCRIPTOR_RINGS, FILTERS, RSS_CONTEXTS, STAT_CONTEXTS};
use crate::command::{StatContext, with_id};
use crate::defs::*;
use crate::pages::{PAGE_SHIFT, Slots, WorkQueue, page_table};
use crate::{Hca, Job};
use receive::Vnic;

/// The only VNIC, and the only ring group.
const ONLY: std::ops::Range<u32> = 1..2;

struct DescriptorRing {
    request: RingAllocIn,
    queue: WorkQueue<16>,
    pace: Pace,
}

pub struct Ethernet {
    rings: Table<DescriptorRing>,
    pub groups: Table<RingGrpAllocIn>,
    pub vnics: Table<Vnic>,
    pub filters: Table<FilterAllocIn>,
    pub rss_contexts: Table<()>,
    pub stat_contexts: Table<StatContext>,
    /// Frames that found no buffer.
    pub discards: u64,
    tunnel_ports: Vec<(UdpTunnel, u16)>,
    /// The pause frames that the driver wants. The wire holds senders back in any case.
    pause: u8,
}

impl Default for Ethernet {
    fn default() -> Self {
        Self {
            rings: Table::new(DESCRIPTOR_RINGS),
            groups: Table::new(ONLY),
            vnics: Table::new(ONLY),
            filters: Table::new(0..FILTERS.into()),
            rss_contexts: Table::new(0..RSS_CONTEXTS.into()),
            stat_contexts: Table::new(0..STAT_CONTEXTS.into()),
            discards: 0,
            tunnel_ports: Vec::new(),
            pause: 0,
        }
    }
}

impl Ethernet {
    /// The ring that a narrow doorbell means.
    pub fn in_slot(&self, key: DoorbellKey, logical_id: u16) -> Option<u32> {
        let kind = if key == DoorbellKey::TX {
            RingType::TX
        } else {
            RingType::RX
        };
        let is_meant = |ring: &DescriptorRing| {
            (ring.request.ring_type(), ring.request.logical_id()) == (kind, logical_id)
        };
        self.rings
            .iter()
            .find(|(_, ring)| is_meant(ring))
            .map(|(id, _)| id)
    }

    pub fn reset_group(&mut self, input: RingIn) -> Outcome {
        require(input.ring_type() == RingType::RX_RING_GRP)?;
        let group = exists(self.groups.get(input.ring_id().into()))?;
        for id in [group.rr(), group.ar()] {
            if let Some(ring) = self.rings.get_mut(id.into()) {
                ring.queue.rewind();
            }
        }
        done()
    }

    /// Each kind of tunnel has one port at most, so its type serves as its id.
    pub fn set_tunnel_port(&mut self, input: TunnelPortIn, is_wanted: bool) -> Outcome {
        let kind = match input.tunnel_type() {
            TunnelType::VXLAN => UdpTunnel::Vxlan,
            TunnelType::GENEVE => UdpTunnel::Geneve,
            other => return Err(Refusal::gap(format_args!("tunnel type {other:?}"))),
        };
        self.tunnel_ports.retain(|&(other, _)| other != kind);
        self.tunnel_ports
            .extend(is_wanted.then(|| (kind, u16::from_be_bytes(input.tunnel_dst_port_val()))));
        Ok(with_id(input.tunnel_type().0.into()))
    }
}

impl Hca {
    pub(crate) fn alloc_ring(
        &mut self,
        cx: &mut Context,
        request: RingAllocIn,
    ) -> Result<u32, Refusal> {
        let table = page_table(
            request.page_tbl_addr(),
            request.page_tbl_depth(),
            PAGE_SHIFT,
        );
        let slots = Slots::new(cx.memory, table, request.length())?;
        let pages = slots.pages.clone();
        let reports_to = match request.ring_type() {
            RingType::TX => Some(request.cmpl_ring_id()),
            _ => request.nq_ring_id_valid().then(|| request.nq_ring_id()),
        };
        reports_to.map_or(Ok(()), |ring| self.notices.check(ring))?;
        let id = match request.ring_type() {
            _ if request.rx_sop_pad() => {
                return Err(Refusal::gap("padding before received frames"));
            }
            RingType::L2_CMPL | RingType::ROCE_CMPL | RingType::NQ => {
                self.notices.create(request, slots)?
            }
            RingType::TX | RingType::RX | RingType::RX_AGG => {
                let ring = DescriptorRing {
                    request,
                    queue: slots.into(),
                    pace: Pace::default(),
                };
                self.ethernet.rings.insert(ring).ok_or(Reason::Exhausted)?
            }
            _ => return Err(Reason::BadParameter.into()),
        };
        let uses = reports_to.map(|ring| Id::new("RING", ring));
        cx.created(Id::new("RING", id), "RING_ALLOC", uses.as_slice(), pages);
        Ok(id)
    }

    pub(crate) fn free_ring(&mut self, cx: &mut Context, id: u16) -> Outcome {
        exists(
            self.ethernet
                .rings
                .remove(id.into())
                .map(drop)
                .or_else(|| self.notices.remove(id)),
        )?;
        cx.destroyed(Id::new("RING", id));
        done()
    }

    pub(crate) fn ring_descriptors(&mut self, cx: &mut Context, id: u32, producer: u32) {
        let Some(ring) = self.ethernet.rings.get_mut(id) else {
            return;
        };
        ring.queue.ring(cx, Id::new("RING", id), producer);
        if ring.request.ring_type() == RingType::TX {
            ring.pace.wake(cx, Job::Send.on(id));
        } else {
            self.drain_backlog(cx);
        }
    }
}
