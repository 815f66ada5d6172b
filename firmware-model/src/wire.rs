//! The virtual wire: frames in flight, ports that hold their senders back when full, and a
//! learning Ethernet switch. InfiniBand's switches are in [`subnet`](crate::subnet).

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::clock::Time;
use crate::ethernet::{EthernetHeader, MacAddress};

use crate::ib::{Counters, Route, Train, infiniband, roce};
use crate::iwarp::Burst;

#[derive(Clone)]
pub enum Frame {
    /// One real frame, without its FCS.
    Ethernet(Bytes),
    /// One real packet, from its LRH to its VCRC.
    InfiniBand(Bytes),
    /// RoCE or InfiniBand packets that nothing has needed the bytes of.
    Train(Train),
    /// The same for iWARP's TCP segments.
    Burst(Burst),
}

impl Frame {
    /// Destination and source, if it travels on Ethernet.
    #[inline]
    pub fn addresses(&self) -> Option<(MacAddress, MacAddress)> {
        match self {
            Self::Ethernet(bytes) => {
                let header = EthernetHeader::read(bytes);
                Some((header.destination(), header.source()))
            }
            Self::Train(Train {
                route: Route::Roce(route),
                ..
            }) => Some((route.destination_mac, route.source_mac)),
            Self::Burst(Burst { flow, .. }) => Some((flow.destination_mac, flow.source_mac)),
            Self::Train(_) | Self::InfiniBand(_) => None,
        }
    }

    #[inline]
    pub fn packets(&self) -> u64 {
        match self {
            Self::Ethernet(_) | Self::InfiniBand(_) => 1,
            Self::Train(train) => train.packets.into(),
            Self::Burst(burst) => burst.packets(),
        }
    }

    /// The bytes of all its packets, without Ethernet's FCS.
    #[inline]
    pub fn wire_size(&self) -> usize {
        match self {
            Self::Ethernet(bytes) | Self::InfiniBand(bytes) => bytes.len(),
            Self::Train(train) => train.wire_size(),
            Self::Burst(burst) => burst.wire_size(),
        }
    }

    /// About as much as its receiver will copy.
    #[inline]
    pub(crate) fn payload_size(&self) -> usize {
        match self {
            Self::Train(train) => train.payload.len(),
            other => other.wire_size(),
        }
    }

    /// Whether it has the bytes of one packet.
    pub(crate) fn is_real(&self) -> bool {
        matches!(self, Self::Ethernet(_) | Self::InfiniBand(_))
    }

    /// Its packets, each with its bytes.
    pub(crate) fn cut(&self) -> Vec<Self> {
        match self {
            Self::Train(train) => train.cut_frames().collect(),
            Self::Burst(burst) => burst.cut().map(Self::Ethernet).collect(),
            real => vec![real.clone()],
        }
    }

    /// The train that it is, if it is a whole RDMA packet.
    #[inline]
    pub fn train(&self) -> Option<Cow<'_, Train>> {
        match self {
            Self::Ethernet(bytes) => roce::decode(bytes)?.ok().map(Cow::Owned),
            Self::InfiniBand(bytes) => infiniband::decode(bytes).ok().map(Cow::Owned),
            Self::Train(train) => Some(Cow::Borrowed(train)),
            Self::Burst(_) => None,
        }
    }
}

/// Room that a waiting frame takes in its port, until this is dropped.
pub struct Charge {
    queued: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.queued.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, Default, Debug)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, packets: u64, bytes: usize) {
        self.packets += packets;
        self.bytes += bytes as u64;
    }
}

/// What a node has put on the switch, and what the switch had for it.
#[derive(Clone, Copy, Default, Debug)]
pub struct Traffic {
    pub sent: Tally,
    pub received: Tally,
    /// Frames that found the node's port overfull.
    pub overflows: u64,
    /// The payload that its card's queue pairs have sent and received, in loopback too.
    pub rdma_bytes: u64,
    pub transport: Counters,
}

/// The name of [`Traffic::rdma_bytes`] among a card's counters.
pub const RDMA_BYTES: &str = "rdma_bytes";

#[derive(Default)]
struct Port {
    is_link: bool,
    is_unplugged: bool,
    queued: Arc<AtomicUsize>,
    full_since: Option<Time>,
    traffic: Traffic,
}

pub(crate) enum Hop {
    Switch,
    Loopback,
}

#[derive(Default)]
pub(crate) struct Wire {
    ports: Vec<Port>,
    stations: FxHashMap<MacAddress, usize>,
    in_flight: VecDeque<(usize, Hop, Frame)>,
}

impl Wire {
    /// A port with this much waiting holds its senders back.
    const FULL: usize = 1 << 20;
    /// A port with this much waiting drops what comes.
    const OVERFULL: usize = 8 << 20;
    /// Charged for each frame beside its bytes, which bounds the number of small ones.
    const FRAME_OVERHEAD: usize = 256;
    pub const PAUSE: Duration = Duration::from_micros(100);
    /// A port that stays full this long is stuck, and must not stall its senders for ever.
    const STUCK: Duration = Duration::from_secs(2);
    const MOST_STATIONS: usize = 8192;

    pub fn add_port(&mut self, is_link: bool) -> usize {
        self.ports.push(Port {
            is_link,
            ..Port::default()
        });
        self.ports.len() - 1
    }

    #[inline]
    pub fn send(&mut self, from: usize, hop: Hop, frame: Frame) {
        self.in_flight.push_back((from, hop, frame));
    }

    #[inline]
    pub fn next(&mut self) -> Option<(usize, Hop, Frame)> {
        self.in_flight.pop_front()
    }

    /// Whether the next frame is a request for a QP of this number.
    #[inline]
    pub fn brings_request_for(&self, qp: u32) -> bool {
        matches!(self.in_flight.front(), Some((.., Frame::Train(Train { header, .. })))
            if header.destination_qp == qp && header.body.is_request())
    }

    /// `None` if frames for `station` are flooded.
    #[inline]
    pub fn port_of(&self, station: MacAddress) -> Option<usize> {
        self.stations.get(&station).copied()
    }

    pub fn is_on_link(&self, station: MacAddress) -> bool {
        self.port_of(station)
            .is_some_and(|port| self.ports[port].is_link)
    }

    pub fn learn(&mut self, station: MacAddress, port: usize) {
        if self.port_of(station) == Some(port) {
            return;
        } else if self.stations.len() >= Self::MOST_STATIONS {
            self.stations.clear();
        }
        if !station.is_multicast() {
            self.stations.insert(station, port);
        }
    }

    #[inline]
    pub fn count_departure(&mut self, node: usize, frame: &Frame) {
        self.ports[node]
            .traffic
            .sent
            .add(frame.packets(), frame.wire_size());
    }

    #[inline]
    pub fn transport_counters(&mut self, node: usize) -> &mut Counters {
        &mut self.ports[node].traffic.transport
    }

    #[inline]
    pub fn count_rdma(&mut self, node: usize, bytes: usize) {
        self.ports[node].traffic.rdma_bytes += bytes as u64;
    }

    #[inline]
    pub fn count_arrival(&mut self, node: usize, frame: &Frame) {
        self.ports[node]
            .traffic
            .received
            .add(frame.packets(), frame.wire_size());
    }

    #[inline]
    pub fn pause_for(&mut self, node: usize, now: Time) -> Option<Duration> {
        let port = &mut self.ports[node];
        if port.queued.load(Ordering::Relaxed) < Self::FULL {
            port.full_since = None;
            return None;
        }
        (now < *port.full_since.get_or_insert(now) + Self::STUCK).then_some(Self::PAUSE)
    }

    pub fn reserve(&mut self, node: usize, bytes: usize) -> Option<Charge> {
        let port = &mut self.ports[node];
        if port.queued.load(Ordering::Relaxed) >= Self::OVERFULL {
            port.traffic.overflows += 1;
            return None;
        }
        let bytes = bytes + Self::FRAME_OVERHEAD;
        port.queued.fetch_add(bytes, Ordering::Relaxed);
        Some(Charge {
            queued: port.queued.clone(),
            bytes,
        })
    }

    #[inline]
    pub fn has_cable(&self, node: usize) -> bool {
        !self.ports[node].is_unplugged
    }

    /// Returns whether it was in.
    pub fn set_cable(&mut self, node: usize, is_in: bool) -> bool {
        !std::mem::replace(&mut self.ports[node].is_unplugged, !is_in)
    }

    pub fn traffic(&self, node: usize) -> Traffic {
        self.ports[node].traffic
    }
}
