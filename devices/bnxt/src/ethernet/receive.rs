//! Receiving frames: the VNIC's filters, and the buffers of its rings.

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::backlog::Backlog;
use firmware_model::ethernet::{Headers, MacAddress, offload};
use firmware_model::memory::GuestMemory;
use smallvec::SmallVec;

use super::{Ethernet, ONLY};
use crate::command::create;
use crate::defs::*;
use crate::events::Notice;
use crate::{Hca, Job};

const MOST_MULTICAST_ADDRESSES: u32 = 1024;
/// A completion has five bits to count a frame's aggregation buffers.
const MOST_BUFFERS: usize = 32;

#[derive(Default)]
pub struct Vnic {
    config: VnicCfgIn,
    /// The rings that it fills, once it is configured.
    rings: Option<RingGrpAllocIn>,
    mask: SetRxMaskIn,
    multicast: Vec<[u8; 6]>,
    /// Frames, each with what its completion will say of it.
    backlog: Backlog<(Bytes, RxCmp)>,
}

/// What the card's parser reports of a frame.
fn parsed(frame: &[u8], headers: &Headers) -> RxCmp {
    let (Some(ip), Some(verified)) = (&headers.ip, offload::verify(frame, headers)) else {
        return RxCmp::default();
    };
    let itype = ip
        .transport
        .map_or(1, |it| if it.tcp_flags.is_some() { 2 } else { 3 });
    (RxCmp::default().with_itype(itype))
        .with_ip_cs_calc(ip.source.is_ipv4())
        .with_ip_cs_error(!verified.ip_ok)
        .with_l4_cs_calc(ip.transport.is_some())
        .with_l4_cs_error(ip.transport.is_some() && !verified.transport_ok)
}

impl Ethernet {
    pub fn alloc_filter(&mut self, cx: &mut Context, input: FilterAllocIn) -> Outcome {
        exists(self.vnics.get(input.dst_id().into()))?;
        let id = create(
            cx,
            &mut self.filters,
            ("L2_FILTER", "CFA_L2_FILTER_ALLOC"),
            input,
        )?;
        Ok(FilterAllocOut::default()
            .with_l2_filter_id(id.into())
            .into())
    }

    pub fn set_rx_mask(&mut self, cx: &Context, mask: SetRxMaskIn) -> Outcome {
        let vnic = exists(self.vnics.get_mut(mask.vnic_id()))?;
        require(mask.num_mc_entries() <= MOST_MULTICAST_ADDRESSES)?;
        let mut multicast = vec![[0; 6]; mask.num_mc_entries() as usize];
        require(
            cx.memory
                .read(mask.mc_tbl_addr(), multicast.as_flattened_mut())
                .is_ok(),
        )?;
        (vnic.mask, vnic.multicast) = (mask, multicast);
        done()
    }

    fn wants(&self, vnic: &Vnic, destination: MacAddress) -> bool {
        let mask = &vnic.mask;
        mask.promiscuous()
            || match destination {
                MacAddress::BROADCAST => mask.bcast(),
                group if group.is_multicast() => {
                    mask.all_mcast() || (mask.mcast() && vnic.multicast.contains(&group.0))
                }
                own => self
                    .filters
                    .iter()
                    .any(|(_, filter)| filter.l2_addr() == own),
            }
    }

    /// The next receive buffer, and the aggregation buffers for what it cannot hold of `len` bytes.
    fn buffers_for(
        &self,
        memory: &GuestMemory,
        rings: RingGrpAllocIn,
        len: usize,
    ) -> Option<SmallVec<Bd, 4>> {
        let peek = |ring: u16, ahead| {
            self.rings
                .get(ring.into())?
                .queue
                .peek(memory, ahead)
                .ok()?
                .map(Bd)
        };
        let mut buffers = SmallVec::from([peek(rings.rr(), 0)?]);
        while buffers
            .iter()
            .map(|bd: &Bd| usize::from(bd.length()))
            .sum::<usize>()
            < len
        {
            let next = peek(rings.ar(), buffers.len() as u32 - 1);
            buffers.push(next.filter(|_| buffers.len() < MOST_BUFFERS)?);
        }
        Some(buffers)
    }
}

impl Hca {
    pub(crate) fn configure_vnic(&mut self, config: VnicCfgIn) -> Outcome {
        let ethernet = &mut self.ethernet;
        let rings = if config.enables_dflt_ring_grp() {
            *exists(ethernet.groups.get(config.dflt_ring_grp().into()))?
        } else {
            let head = config.default_rx_ring_id();
            let is_its = |request: &RingAllocIn| {
                request.ring_type() == RingType::RX_AGG && request.rx_ring_id() == head
            };
            let aggregation = ethernet
                .rings
                .iter()
                .find(|(_, ring)| is_its(&ring.request));
            (RingGrpAllocIn::default()
                .with_rr(head)
                .with_cr(config.default_cmpl_ring_id()))
            .with_ar(aggregation.map_or(NO_RING, |(id, _)| id as u16))
        };
        exists(ethernet.rings.get(rings.rr().into()))?;
        self.notices.check(rings.cr())?;
        let vnic = exists(ethernet.vnics.get_mut(config.vnic_id().into()))?;
        (vnic.config, vnic.rings) = (config, Some(rings));
        done()
    }

    pub(crate) fn receive_frame(&mut self, cx: &mut Context, mut frame: Bytes) {
        let (ethernet, headers) = (&mut self.ethernet, Headers::parse(&frame));
        let takes = |vnic: &Vnic| {
            frame.len() <= vnic.config.mru().into() && ethernet.wants(vnic, headers.destination)
        };
        let is_taken = ethernet.vnics.get(ONLY.start).is_some_and(takes);
        let Some(vnic) = ethernet.vnics.get_mut(ONLY.start).filter(|_| is_taken) else {
            return;
        };
        let mut entry = parsed(&frame, &headers);
        if let Some(tag) = headers.vlan.filter(|_| vnic.config.vlan_strip_mode()) {
            frame = offload::strip_vlan(&frame).into();
            entry = entry
                .with_meta_format_vlan(true)
                .with_vlan_tci(tag.control())
                .with_vlan_tpid(tag.ethertype());
        }
        let len = frame.len();
        vnic.backlog.push(cx, (frame, entry), len);
        self.drain_backlog(cx);
    }

    pub(crate) fn poll_receiver(&mut self, cx: &mut Context) {
        let vnic = self.ethernet.vnics.get_mut(ONLY.start);
        if vnic.is_some_and(|vnic| vnic.backlog.is_due(cx, Job::Receive.on(0))) {
            self.drain_backlog(cx);
        }
    }

    pub(super) fn drain_backlog(&mut self, cx: &mut Context) {
        while let Some(Vnic {
            rings: Some(rings),
            backlog,
            ..
        }) = self.ethernet.vnics.get(ONLY.start)
            && let Some((frame, _)) = backlog.front()
            && let (rings, buffers) = (
                *rings,
                self.ethernet.buffers_for(cx.memory, *rings, frame.len()),
            )
            && let Some(vnic) = self.ethernet.vnics.get_mut(ONLY.start)
            && !vnic
                .backlog
                .must_wait(cx, buffers.is_some(), Job::Receive.on(0))
        {
            match vnic.backlog.pop().zip(buffers) {
                Some(((frame, entry), buffers)) => self.fill(cx, rings, &buffers, &frame, entry),
                None => self.ethernet.discards += 1,
            }
        }
    }

    fn fill(
        &mut self,
        cx: &mut Context,
        rings: RingGrpAllocIn,
        buffers: &[Bd],
        mut frame: &[u8],
        entry: RxCmp,
    ) {
        const BAD_FORMAT: u8 = 3;
        let spilled = buffers.len() as u8 - 1;
        for (id, count) in [(rings.rr(), 1), (rings.ar(), spilled)] {
            if let Some(ring) = self.ethernet.rings.get_mut(id.into()) {
                ring.queue.consume(count.into());
            }
        }
        let mut entry = entry.with_agg_bufs(spilled);
        let mut filled = SmallVec::<BufferCmp, 4>::new();
        for bd in buffers {
            let part;
            (part, frame) = frame.split_at(frame.len().min(bd.length().into()));
            if let Err(error) = cx.memory.write(bd.haddr(), part) {
                cx.misuse(format_args!("cannot fill a receive buffer: {error}"));
                entry.set_buffer_error(BAD_FORMAT);
            }
            filled.push(
                BufferCmp::default()
                    .with_length(part.len() as u16)
                    .with_opaque(bd.opaque()),
            );
        }
        let entry = entry
            .with_length(filled[0].length())
            .with_opaque(filled[0].opaque());
        let mut notice = Notice::new(rings.cr(), NoticeType::RX_L2, &entry.0);
        for spill in &filled[1..] {
            notice.append(Notice::new(rings.cr(), NoticeType::RX_AGG, &spill.0));
        }
        self.notices.post(cx, notice);
    }
}
