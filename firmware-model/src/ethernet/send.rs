//! Turns what a driver posts into frames on the wire.

use smallvec::SmallVec;

use super::offload::{self, Checksums};
use super::tunnel::{Tunnel, UdpTunnel};
use super::{Port, SHORTEST_FRAME, VlanTag};
use crate::Context;
use crate::wire::Frame;

/// With its headers repeated, a large send makes no more frames than this.
const MOST_SEGMENTS: usize = 1 << 13;

/// What a send asks of the card.
pub struct Offloads<'a> {
    /// The size of the segments to cut it into.
    pub mss: Option<u16>,
    pub checksums: Checksums,
    pub vlan: Option<VlanTag>,
    /// If those two are meant for a tunnel's inner frame: which tunnel a UDP port has.
    pub tunnels: Option<&'a dyn Fn(u16) -> Option<UdpTunnel>>,
}

impl Offloads<'_> {
    /// No frames, if it asks for a segmentation that cannot be.
    fn apply(&self, mut frame: Vec<u8>) -> SmallVec<Vec<u8>, 1> {
        let Some(mss) = self.mss else {
            offload::insert_checksums(&mut frame, self.checksums);
            return [frame].into();
        };
        let frames = offload::segment(&frame, mss.into());
        let frames = frames.filter(|frames| frames.len() <= MOST_SEGMENTS);
        frames.into_iter().flatten().collect()
    }
}

impl Port {
    pub fn send(&mut self, cx: &mut Context, frame: Vec<u8>, offloads: Offloads) {
        let tunnel = offloads.tunnels.and_then(|it| Tunnel::open(&frame, it));
        let frames = match tunnel {
            Some((tunnel, inner)) => {
                let inner = offloads.apply(inner).into_iter().enumerate();
                inner
                    .map(|(index, inner)| tunnel.close(&inner, index))
                    .collect()
            }
            None => offloads.apply(frame),
        };
        for mut frame in frames {
            if let Some(tag) = offloads.vlan {
                offload::insert_vlan(&mut frame, tag);
            }
            frame.resize(frame.len().max(SHORTEST_FRAME), 0);
            self.transmit(cx, Frame::Ethernet(frame.into()));
        }
    }
}
