//! What RoCE and InfiniBand packets share below the transport: GIDs, the GRH and the ICRC; and
//! the cutting of trains into real packets.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use bytes::Bytes;

use super::codec::Bth;
use super::packet::{Body, Header, Service, Train};
use super::{Destination, Extra, infiniband, roce};
use crate::ethernet::MacAddress;
use crate::layout;
use crate::subnet::Global;
use crate::wire::Frame;

/// The GRH's "next header" for a BTH.
pub(super) const NEXT_IS_BTH: u8 = 0x1b;
const ICRC_SIZE: usize = 4;

layout! {
    /// The global route header, which is laid out as an IPv6 header.
    pub struct Grh[0x140] {
        version: u8 = 0x00, 4;
        traffic_class: u8 = 0x04;
        flow_label: u32 = 0x0c, 20;
        payload_length: u16 = 0x20;
        next_header: u8 = 0x30;
        hop_limit: u8 = 0x38;
        source: [u8; 16] = 0x40;
        destination: [u8; 16] = 0xc0;
    }
}

impl Grh {
    pub(super) fn new(global: &Global, next_header: u8, payload_length: u16) -> Self {
        Self::default()
            .with_version(6)
            .with_traffic_class(global.traffic_class)
            .with_flow_label(global.flow_label)
            .with_payload_length(payload_length)
            .with_next_header(next_header)
            .with_hop_limit(global.hop_limit)
            .with_source(global.source)
            .with_destination(global.destination)
    }

    pub(super) fn global(&self) -> Global {
        Global {
            source: self.source(),
            destination: self.destination(),
            traffic_class: self.traffic_class(),
            flow_label: self.flow_label(),
            hop_limit: self.hop_limit(),
        }
    }

    /// As the ICRC reads it, with ones for all that a router may change.
    pub(super) fn masked(self) -> Self {
        self.with_traffic_class(!0)
            .with_flow_label(!0)
            .with_hop_limit(!0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub(super) fn ipv4(self) -> [u8; 4] {
        let [.., a, b, c, d] = self.0;
        [a, b, c, d]
    }

    /// A multicast group's name. An IPv4 group has several spellings, and one address on the wire.
    pub(super) fn group(self) -> Self {
        let is_ipv4 = self.0[2..12] == Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().octets()[2..12];
        if is_ipv4 {
            IpAddr::from(self.ipv4()).into()
        } else {
            self
        }
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

/// The way to a peer, as a QP or an address handle states it. A port reads only the fields of its
/// own link layer.
#[derive(Clone, Copy, PartialEq, Default, Debug)]
pub struct Path {
    pub gid_index: u8,
    pub destination_gid: Gid,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    // RoCE.
    pub destination_mac: MacAddress,
    /// In place of that of the GID entry.
    pub vlan_id: Option<u16>,
    pub priority: u8,
    pub udp_source_port: u16,
    // InfiniBand.
    pub dlid: u16,
    pub source_path_bits: u8,
    pub service_level: u8,
    pub has_grh: bool,
}

impl Path {
    /// The fields that a packet's global route header states.
    pub(super) fn of_global(global: Global, gid_index: u8) -> Self {
        Self {
            has_grh: true,
            gid_index,
            destination_gid: Gid(global.destination),
            traffic_class: global.traffic_class,
            flow_label: global.flow_label,
            hop_limit: global.hop_limit,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn global(&self, source: Gid) -> Global {
        let Self {
            destination_gid,
            traffic_class,
            flow_label,
            hop_limit,
            ..
        } = *self;
        Global {
            source: source.0,
            destination: destination_gid.0,
            traffic_class,
            flow_label,
            hop_limit,
        }
    }
}

/// Everything in a packet before its transport headers.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    Roce(roce::Route),
    InfiniBand(infiniband::Route),
}

impl Route {
    /// Tells one sending port from another.
    pub(super) fn source(&self) -> u128 {
        match self {
            Self::Roce(route) => u128::from_be_bytes(route.global.source),
            Self::InfiniBand(route) => route.slid.into(),
        }
    }

    pub(super) fn destination_gid(&self) -> Option<Gid> {
        match self {
            Self::Roce(route) => Some(Gid(route.global.destination)),
            Self::InfiniBand(route) => route.global.map(|global| Gid(global.destination)),
        }
    }
}

/// Reads the transport headers that a driver has built itself for a datagram along `path`.
pub(super) fn read_datagram(path: Path, transport: &[u8]) -> Option<(Destination, Extra)> {
    let (header, _) = Header::decode(transport)?;
    let (Service::Ud, Body::Send(extra)) = (header.service, header.body) else {
        return None;
    };
    let destination = Destination {
        path,
        qp: header.destination_qp,
        qkey: header.qkey,
        pkey: Some(header.pkey),
        access_key: 0,
    };
    Some((destination, extra))
}

/// The bytes of a packet from its BTH to its ICRC.
#[inline]
pub(super) fn transport_len(header: &Header, payload_len: usize) -> usize {
    header.encoded_len() + payload_len.next_multiple_of(4) + ICRC_SIZE
}

/// The invariant CRC. `masked` is what comes before `transport`, with ones in its variant fields.
fn icrc(masked: &[u8], transport: &[u8]) -> [u8; ICRC_SIZE] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(&Bth::read(transport).with_variant(!0).0);
    crc.update(transport.get(Bth::SIZE..).unwrap_or_default());
    crc.finalize().to_le_bytes()
}

/// Appends everything from the BTH to the ICRC.
pub(super) fn append_transport(
    packet: &mut Vec<u8>,
    masked: &[u8],
    header: &Header,
    payload: &[u8],
) {
    let (start, pad) = (
        packet.len(),
        payload.len().next_multiple_of(4) - payload.len(),
    );
    header.encode(pad, packet);
    packet.extend_from_slice(payload);
    packet.extend(&[0; 3][..pad]);
    packet.extend(icrc(masked, &packet[start..]));
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("an RDMA packet is cut short or has an unknown opcode")]
    Malformed,
    #[error("an RDMA packet has a wrong CRC")]
    BadCrc,
}

/// Reads the part of `packet` from its BTH to its ICRC as a train of one.
pub(super) fn decode_transport(
    packet: &Bytes,
    route: Route,
    masked: &[u8],
    transport: Range<usize>,
) -> Result<Train, DecodeError> {
    let (transport, crc) = packet
        .get(transport)
        .and_then(<[u8]>::split_last_chunk)
        .ok_or(DecodeError::Malformed)?;
    if icrc(masked, transport) != *crc {
        return Err(DecodeError::BadCrc);
    }
    let (header, data) = Header::decode(transport).ok_or(DecodeError::Malformed)?;
    Ok(Train {
        route,
        header,
        packets: 1,
        mtu: data.len() as u32,
        payload: packet.slice_ref(data).into(),
    })
}

impl Train {
    /// The real packets, with their headers and CRCs.
    pub fn cut(&self) -> impl Iterator<Item = Bytes> {
        let mut reader = self.payload.reader();
        let mut data = Vec::new();
        (0..self.packets).map(move |index| {
            data.resize(reader.remaining().min(self.mtu as usize), 0);
            reader.read(&mut data);
            let header = self.header.of_packet(index, self.packets);
            match &self.route {
                Route::Roce(route) => route.encode(&header, &data),
                Route::InfiniBand(route) => route.encode(&header, &data),
            }
        })
    }

    pub fn cut_frames(&self) -> impl Iterator<Item = Frame> {
        self.cut().map(if matches!(self.route, Route::Roce(_)) {
            Frame::Ethernet
        } else {
            Frame::InfiniBand
        })
    }

    #[inline]
    fn packet_size(&self, index: u32) -> usize {
        let data = (self.payload.len() - (index * self.mtu) as usize).min(self.mtu as usize);
        let framing = match &self.route {
            Route::Roce(route) => route.header_len(),
            Route::InfiniBand(route) => route.framing_len(),
        };
        framing + transport_len(&self.header.of_packet(index, self.packets), data)
    }

    #[inline]
    pub fn first_packet_size(&self) -> usize {
        self.packet_size(0)
    }

    /// The bytes of all its packets.
    #[inline]
    pub fn wire_size(&self) -> usize {
        match self.packets {
            1 => self.packet_size(0),
            n => {
                self.packet_size(0)
                    + (n as usize - 2) * self.packet_size(1)
                    + self.packet_size(n - 1)
            }
        }
    }

    /// A datagram's one packet, without any VLAN tag.
    pub(super) fn untagged_frame(&self) -> Bytes {
        let mut untagged = self.clone();
        if let Route::Roce(route) = &mut untagged.route {
            route.vlan = None;
        }
        untagged.cut().next().unwrap_or_default()
    }

    /// The 40 bytes that come before a datagram's data in its receive buffer.
    pub(super) fn routing_header(&self) -> Option<[u8; Grh::SIZE]> {
        let transport_len = transport_len(&self.header, self.payload.len());
        match &self.route {
            Route::Roce(route) => Some(route.network_header(transport_len)),
            Route::InfiniBand(route) => route.grh(transport_len).map(|grh| grh.0),
        }
    }
}
