//! RoCE v1 and v2: addresses, the GID table, and the cutting of trains into real frames.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::Bytes;
use etherparse::{IpNumber, Ipv4Header, UdpHeader};

use super::codec::Bth;
use super::packet::{Header, Train};
use crate::ethernet::{
    self, ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_IPV4, ETHERTYPE_IPV6, EthernetHeader, Headers,
    MacAddress, SHORTEST_FRAME, VlanTag,
};
use crate::wire::Frame;
use crate::{Context, layout};

pub const UDP_PORT: u16 = 4791;
const ETHERTYPE_ROCE: u16 = 0x8915;
/// The GRH's "next header" for a BTH.
const NEXT_IS_BTH: u8 = 0x1b;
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

#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    fn ipv4(self) -> [u8; 4] {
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
            IpAddr::V6(address) => Ipv6Addr::octets(&address),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Encapsulation {
    V1,
    V2Ipv4,
    V2Ipv6,
}

/// An entry of the GID table: one of the port's own addresses.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Address {
    pub gid: Gid,
    pub mac: MacAddress,
    pub vlan_id: Option<u16>,
    pub encapsulation: Encapsulation,
}

/// The way to a peer, as a QP or an address handle states it.
#[derive(Clone, Copy, Default, Debug)]
pub struct Path {
    pub gid_index: u8,
    pub destination_mac: MacAddress,
    pub destination_gid: Gid,
    pub priority: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub udp_source_port: u16,
}

/// Everything in a packet before its transport headers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Route {
    pub encapsulation: Encapsulation,
    pub source_mac: MacAddress,
    pub destination_mac: MacAddress,
    pub vlan: Option<VlanTag>,
    pub source_gid: Gid,
    pub destination_gid: Gid,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub udp_source_port: u16,
}

/// An Ethernet port with a GID table.
pub struct RocePort {
    pub link: ethernet::Port,
    addresses: Vec<Option<Address>>,
}

impl RocePort {
    pub fn new(link: ethernet::Port) -> Self {
        Self {
            link,
            addresses: Vec::new(),
        }
    }

    pub fn set_address(&mut self, index: u8, address: Option<Address>) {
        self.addresses
            .resize(self.addresses.len().max(usize::from(index) + 1), None);
        self.addresses[usize::from(index)] = address;
    }

    /// `None` if the path's GID entry is empty.
    #[inline]
    pub(super) fn route(&self, path: &Path) -> Option<Route> {
        let own = (*self.addresses.get(usize::from(path.gid_index))?)?;
        let tag = VlanTag::default().with_ethertype(ETHERTYPE_CUSTOMER_VLAN);
        Some(Route {
            encapsulation: own.encapsulation,
            source_mac: own.mac,
            destination_mac: path.destination_mac,
            vlan: own
                .vlan_id
                .map(|id| tag.with_priority(path.priority).with_id(id)),
            source_gid: own.gid,
            destination_gid: path.destination_gid,
            traffic_class: path.traffic_class,
            flow_label: path.flow_label,
            hop_limit: path.hop_limit,
            udp_source_port: path.udp_source_port,
        })
    }

    /// Whether a route ends at one of this port's addresses.
    #[inline]
    pub(super) fn owns(&self, route: &Route) -> bool {
        self.addresses.contains(&Some(Address {
            gid: route.destination_gid,
            mac: route.destination_mac,
            vlan_id: route.vlan.map(|tag| tag.id()).filter(|&id| id != 0),
            encapsulation: route.encapsulation,
        }))
    }

    #[inline]
    pub(super) fn has_mac(&self, mac: MacAddress) -> bool {
        self.addresses
            .iter()
            .flatten()
            .any(|address| address.mac == mac)
    }

    /// Whether the port takes a frame. Its own trains reach it whatever the link's state and MTU.
    #[inline]
    pub fn accepts(&mut self, frame: &Frame) -> bool {
        matches!(frame, Frame::Train(train) if self.has_mac(train.route.source_mac))
            || self.link.receive(frame)
    }

    #[inline]
    pub(super) fn transmit(&mut self, cx: &mut Context, train: Train) {
        let destination = train.route.destination_mac;
        if self.has_mac(destination) {
            return cx.loop_back(Frame::Train(train));
        }
        if destination.is_multicast() {
            cx.loop_back(Frame::Train(train.clone()));
        }
        self.link.transmit(cx, Frame::Train(train));
    }
}

impl Route {
    #[inline]
    fn link_header_len(&self) -> usize {
        EthernetHeader::SIZE + self.vlan.map_or(0, |_| VlanTag::SIZE)
    }

    #[inline]
    fn header_len(&self) -> usize {
        self.link_header_len()
            + match self.encapsulation {
                Encapsulation::V1 => Grh::SIZE,
                Encapsulation::V2Ipv4 => Ipv4Header::MIN_LEN + UdpHeader::LEN,
                Encapsulation::V2Ipv6 => Grh::SIZE + UdpHeader::LEN,
            }
    }

    /// The network header of a packet with `transport_len` bytes from its BTH to its ICRC, as a
    /// datagram's receiver is given it: an IPv4 header fills the last 20 of the 40 bytes.
    fn network_header(&self, transport_len: usize) -> [u8; Grh::SIZE] {
        let udp_len = (UdpHeader::LEN + transport_len) as u16;
        let (next_header, payload_length) = match self.encapsulation {
            Encapsulation::V1 => (NEXT_IS_BTH, transport_len as u16),
            Encapsulation::V2Ipv6 => (IpNumber::UDP.0, udp_len),
            Encapsulation::V2Ipv4 => return self.ipv4_header(udp_len),
        };
        let grh = Grh::default()
            .with_version(6)
            .with_traffic_class(self.traffic_class)
            .with_flow_label(self.flow_label)
            .with_payload_length(payload_length)
            .with_next_header(next_header)
            .with_hop_limit(self.hop_limit)
            .with_source(self.source_gid.0)
            .with_destination(self.destination_gid.0);
        grh.0
    }

    fn ipv4_header(&self, udp_len: u16) -> [u8; Grh::SIZE] {
        let mut header = Ipv4Header {
            dscp: (self.traffic_class >> 2).try_into().unwrap_or_default(),
            ecn: (self.traffic_class & 3).try_into().unwrap_or_default(),
            total_len: Ipv4Header::MIN_LEN_U16 + udp_len,
            dont_fragment: true,
            time_to_live: self.hop_limit,
            protocol: IpNumber::UDP,
            source: self.source_gid.ipv4(),
            destination: self.destination_gid.ipv4(),
            ..Ipv4Header::default()
        };
        header.header_checksum = header.calc_header_checksum();
        let mut padded = [0; Grh::SIZE];
        padded[Grh::SIZE - Ipv4Header::MIN_LEN..].copy_from_slice(&header.to_bytes());
        padded
    }

    fn encode(&self, header: &Header, payload: &[u8]) -> Bytes {
        let transport_len = transport_len(header, payload.len());
        let mut frame = Vec::with_capacity(self.header_len() + transport_len);
        frame.extend(self.destination_mac.0);
        frame.extend(self.source_mac.0);
        frame.extend(self.vlan.iter().flat_map(|tag| tag.0));
        let (ethertype, unused) = match self.encapsulation {
            Encapsulation::V1 => (ETHERTYPE_ROCE, 0),
            Encapsulation::V2Ipv4 => (ETHERTYPE_IPV4, Grh::SIZE - Ipv4Header::MIN_LEN),
            Encapsulation::V2Ipv6 => (ETHERTYPE_IPV6, 0),
        };
        frame.extend(ethertype.to_be_bytes());
        frame.extend(&self.network_header(transport_len)[unused..]);
        if self.encapsulation != Encapsulation::V1 {
            let (source_port, length) = (
                self.udp_source_port,
                (UdpHeader::LEN + transport_len) as u16,
            );
            let udp = UdpHeader {
                source_port,
                destination_port: UDP_PORT,
                length,
                checksum: 0,
            };
            frame.extend(udp.to_bytes());
        }
        let pad = payload.len().next_multiple_of(4) - payload.len();
        header.encode(pad, &mut frame);
        frame.extend_from_slice(payload);
        frame.extend(&[0; 3][..pad]);
        let (network, transport) = (self.link_header_len(), self.header_len());
        frame.extend(icrc(
            self.encapsulation,
            &frame[network..transport],
            &frame[transport..],
        ));
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        frame.into()
    }
}

#[inline]
fn transport_len(header: &Header, payload_len: usize) -> usize {
    header.encoded_len() + payload_len.next_multiple_of(4) + ICRC_SIZE
}

/// The invariant CRC, which reads as ones every field that a switch or router may change.
fn icrc(encapsulation: Encapsulation, network: &[u8], transport: &[u8]) -> [u8; ICRC_SIZE] {
    const ABSENT_LOCAL_ROUTE_HEADER: [u8; 8] = [0xff; 8];
    let mut masked: smallvec::SmallVec<[u8; 64]> = network.into();
    if encapsulation == Encapsulation::V2Ipv4 {
        // Type of service, time to live and checksum.
        [1, 8, 10, 11].into_iter().for_each(|at| masked[at] = 0xff);
    } else {
        let grh = Grh::read(network)
            .with_traffic_class(!0)
            .with_flow_label(!0)
            .with_hop_limit(!0);
        masked[..Grh::SIZE].copy_from_slice(&grh.0);
    }
    if encapsulation != Encapsulation::V1 {
        masked[network.len() - 2..].fill(0xff); // UDP checksum.
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(&ABSENT_LOCAL_ROUTE_HEADER);
    crc.update(&masked);
    crc.update(&Bth::read(transport).with_variant(!0).0);
    crc.update(transport.get(Bth::SIZE..).unwrap_or_default());
    crc.finalize().to_le_bytes()
}

impl Train {
    /// The real frames, with their headers and CRCs.
    pub fn cut(&self) -> impl Iterator<Item = Bytes> {
        let mut reader = self.payload.reader();
        let mut data = Vec::new();
        (0..self.packets).map(move |index| {
            data.resize(reader.remaining().min(self.mtu as usize), 0);
            reader.read(&mut data);
            self.route
                .encode(&self.header.of_packet(index, self.packets), &data)
        })
    }

    #[inline]
    fn packet_size(&self, index: u32) -> usize {
        let data = (self.payload.len() - (index * self.mtu) as usize).min(self.mtu as usize);
        self.route.header_len() + transport_len(&self.header.of_packet(index, self.packets), data)
    }

    #[inline]
    pub fn first_packet_size(&self) -> usize {
        self.packet_size(0)
    }

    /// The bytes of all its frames.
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

    /// The 40 bytes that come before a datagram's data in its receive buffer.
    pub(super) fn routing_header(&self) -> [u8; Grh::SIZE] {
        self.route
            .network_header(transport_len(&self.header, self.payload.len()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("a RoCE packet is cut short or has an unknown opcode")]
    Malformed,
    #[error("a RoCE packet has a wrong ICRC")]
    BadIcrc,
}

/// Reads a frame as a train of one packet. `None` if it is not RoCE.
pub fn decode(frame: &Bytes) -> Option<Result<Train, DecodeError>> {
    let headers = Headers::parse(frame);
    let network = headers.network_offset;
    let route =
        |encapsulation, gids: [Gid; 2], traffic_class, flow_label, hop_limit, udp_source_port| {
            Route {
                encapsulation,
                source_mac: headers.source,
                destination_mac: headers.destination,
                vlan: headers.vlan,
                source_gid: gids[0],
                destination_gid: gids[1],
                traffic_class,
                flow_label,
                hop_limit,
                udp_source_port,
            }
        };
    let (route, transport) = if headers.ethertype == ETHERTYPE_ROCE {
        let grh = Grh::read(frame.get(network..)?);
        let (gids, start) = (
            [grh.source(), grh.destination()].map(Gid),
            network + Grh::SIZE,
        );
        let route = route(
            Encapsulation::V1,
            gids,
            grh.traffic_class(),
            grh.flow_label(),
            grh.hop_limit(),
            0,
        );
        (route, start..start + usize::from(grh.payload_length()))
    } else {
        let ip = headers.ip.as_ref()?;
        let udp = ip
            .transport
            .filter(|udp| udp.tcp_flags.is_none() && udp.destination_port == UDP_PORT)?;
        let encapsulation = if ip.source.is_ipv4() {
            Encapsulation::V2Ipv4
        } else {
            Encapsulation::V2Ipv6
        };
        let gids = [ip.source, ip.destination].map(Gid::from);
        let route = route(
            encapsulation,
            gids,
            ip.traffic_class,
            ip.flow_label,
            ip.hop_limit,
            udp.source_port,
        );
        (route, ip.payload.start + UdpHeader::LEN..ip.payload.end)
    };
    Some(decode_transport(frame, route, network, transport))
}

fn decode_transport(
    frame: &Bytes,
    route: Route,
    network: usize,
    transport: std::ops::Range<usize>,
) -> Result<Train, DecodeError> {
    let packet = frame
        .get(transport.clone())
        .and_then(<[u8]>::split_last_chunk);
    let (packet, crc) = packet.ok_or(DecodeError::Malformed)?;
    if icrc(
        route.encapsulation,
        &frame[network..transport.start],
        packet,
    ) != *crc
    {
        return Err(DecodeError::BadIcrc);
    }
    let (header, data) = Header::decode(packet).ok_or(DecodeError::Malformed)?;
    Ok(Train {
        route,
        header,
        packets: 1,
        mtu: data.len() as u32,
        payload: frame.slice_ref(data).into(),
    })
}
