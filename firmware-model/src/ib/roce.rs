//! RoCE v1 and v2: the GID table, and the headers from Ethernet's to UDP's.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use etherparse::{IpNumber, Ipv4Header, UdpHeader};

use super::packet::{Service, Train};
use super::route::{self, DecodeError, Gid, Grh, NEXT_IS_BTH, Path};
use super::{Destination, Extra};
use crate::Context;
use crate::ethernet::{
    self, ETHERTYPE_CUSTOMER_VLAN, ETHERTYPE_IPV4, ETHERTYPE_IPV6, EthernetHeader, Headers, Ip,
    MacAddress, SHORTEST_FRAME, VlanTag,
};
use crate::subnet::Global;
use crate::wire::Frame;

pub const UDP_PORT: u16 = 4791;
const ETHERTYPE_ROCE: u16 = 0x8915;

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

/// Everything in a packet before its transport headers.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub encapsulation: Encapsulation,
    pub source_mac: MacAddress,
    pub destination_mac: MacAddress,
    pub vlan: Option<VlanTag>,
    pub global: Global,
    pub udp_source_port: u16,
}

/// An Ethernet port with a GID table.
pub struct RocePort {
    pub link: ethernet::Port,
    /// For a card whose GID entries name no VLAN.
    pub takes_any_vlan: bool,
    addresses: Vec<Option<Address>>,
}

impl RocePort {
    pub fn new(link: ethernet::Port) -> Self {
        Self {
            link,
            takes_any_vlan: false,
            addresses: Vec::new(),
        }
    }

    pub fn set_address(&mut self, index: u8, address: Option<Address>) {
        self.addresses
            .resize(self.addresses.len().max(usize::from(index) + 1), None);
        self.addresses[usize::from(index)] = address;
    }

    #[inline]
    pub fn address(&self, index: u8) -> Option<Address> {
        *self.addresses.get(usize::from(index))?
    }

    /// `None` if the path's GID entry is empty.
    #[inline]
    pub(super) fn route(&self, path: &Path) -> Option<Route> {
        let own = self.address(path.gid_index)?;
        let tag = VlanTag::default().with_ethertype(ETHERTYPE_CUSTOMER_VLAN);
        Some(Route {
            encapsulation: own.encapsulation,
            source_mac: own.mac,
            destination_mac: path.destination_mac,
            vlan: (path.vlan_id.or(own.vlan_id))
                .map(|id| tag.with_priority(path.priority).with_id(id)),
            global: path.global(own.gid),
            udp_source_port: path.udp_source_port,
        })
    }

    /// The entry with this GID that could carry a route. A tag of VLAN 0 only gives a priority.
    #[inline]
    fn index_of(&self, gid: [u8; 16], mac: MacAddress, route: &Route) -> Option<usize> {
        let vlan_id = route.vlan.map_or(0, |tag| tag.id());
        self.addresses.iter().position(|entry| {
            entry.is_some_and(|own| {
                (own.gid.0, own.mac, own.encapsulation) == (gid, mac, route.encapsulation)
                    && (own.vlan_id.unwrap_or(0) == vlan_id || self.takes_any_vlan)
            })
        })
    }

    /// Whether a route ends at one of this port's addresses.
    #[inline]
    pub(super) fn owns(&self, route: &Route) -> bool {
        self.index_of(route.global.destination, route.destination_mac, route)
            .is_some()
    }

    /// The way back along a route that ends here.
    pub(super) fn way_back(&self, route: &Route, own: Path) -> Option<Path> {
        Some(Path {
            gid_index: self.index_of(route.global.destination, route.destination_mac, route)? as u8,
            destination_gid: Gid(route.global.source),
            destination_mac: route.source_mac,
            udp_source_port: route.udp_source_port,
            ..own
        })
    }

    /// Reads the headers that a driver has built itself for a datagram from this port.
    pub fn read_datagram_headers(&self, headers: &[u8]) -> Option<(Destination, Extra)> {
        let (route, transport) = Route::decode(headers)?;
        let gid_index = self.index_of(route.global.source, route.source_mac, &route)?;
        let path = Path {
            destination_mac: route.destination_mac,
            priority: route.vlan.map_or(0, |tag| tag.priority()),
            udp_source_port: route.udp_source_port,
            ..Path::of_global(route.global, gid_index as u8)
        };
        route::read_datagram(path, headers.get(transport.start..)?)
    }

    #[inline]
    pub(super) fn has_mac(&self, mac: MacAddress) -> bool {
        self.addresses
            .iter()
            .flatten()
            .any(|address| address.mac == mac)
    }

    /// The frame, if the port takes it; with `is_roce_on`, a RoCE packet comes back as a train.
    /// The port's own trains reach it whatever the link's state and MTU.
    #[inline]
    pub fn admit<'a>(
        &mut self,
        cx: &mut Context,
        frame: &'a Frame,
        is_roce_on: bool,
    ) -> Option<Cow<'a, Frame>> {
        let frame = match frame {
            Frame::Ethernet(bytes) if is_roce_on && let Some(decoded) = decode(bytes) => {
                Cow::Owned(Frame::Train(
                    decoded.map_err(|error| cx.misuse(error)).ok()?,
                ))
            }
            _ => Cow::Borrowed(frame),
        };
        let is_own = matches!(*frame, Frame::Train(_))
            && frame
                .addresses()
                .is_some_and(|(_, source)| self.has_mac(source));
        (is_own || self.link.receive(&frame)).then_some(frame)
    }

    #[inline]
    pub(super) fn transmit(&mut self, cx: &mut Context, destination: MacAddress, mut train: Train) {
        if self.has_mac(destination) {
            // `bnxt_re` receives a datagram's routing header on top of its source.
            if train.header.service == Service::Ud {
                train.payload.detach();
            }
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
    pub(super) fn header_len(&self) -> usize {
        self.link_header_len()
            + match self.encapsulation {
                Encapsulation::V1 => Grh::SIZE,
                Encapsulation::V2Ipv4 => Ipv4Header::MIN_LEN + UdpHeader::LEN,
                Encapsulation::V2Ipv6 => Grh::SIZE + UdpHeader::LEN,
            }
    }

    /// The network header of a packet with `transport_len` bytes from its BTH to its ICRC, as a
    /// datagram's receiver is given it: an IPv4 header fills the last 20 of the 40 bytes.
    pub(super) fn network_header(&self, transport_len: usize) -> [u8; Grh::SIZE] {
        let udp_len = (UdpHeader::LEN + transport_len) as u16;
        let (next_header, payload_length) = match self.encapsulation {
            Encapsulation::V1 => (NEXT_IS_BTH, transport_len as u16),
            Encapsulation::V2Ipv6 => (IpNumber::UDP.0, udp_len),
            Encapsulation::V2Ipv4 => return self.ipv4_header(udp_len),
        };
        Grh::new(&self.global, next_header, payload_length).0
    }

    fn ipv4_header(&self, udp_len: u16) -> [u8; Grh::SIZE] {
        let mut header = Ipv4Header {
            dscp: (self.global.traffic_class >> 2)
                .try_into()
                .unwrap_or_default(),
            ecn: (self.global.traffic_class & 3)
                .try_into()
                .unwrap_or_default(),
            total_len: Ipv4Header::MIN_LEN_U16 + udp_len,
            dont_fragment: true,
            time_to_live: self.global.hop_limit,
            protocol: IpNumber::UDP,
            source: Gid(self.global.source).ipv4(),
            destination: Gid(self.global.destination).ipv4(),
            ..Ipv4Header::default()
        };
        header.header_checksum = header.calc_header_checksum();
        let mut padded = [0; Grh::SIZE];
        padded[Grh::SIZE - Ipv4Header::MIN_LEN..].copy_from_slice(&header.to_bytes());
        padded
    }

    pub(super) fn encode(&self, header: &super::Header, payload: &[u8]) -> Bytes {
        let transport_len = route::transport_len(header, payload.len());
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
        let masked = masked(self.encapsulation, &frame[self.link_header_len()..]);
        route::append_transport(&mut frame, &masked, header, payload);
        frame.resize(frame.len().max(SHORTEST_FRAME), 0);
        frame.into()
    }
}

/// The headers before the BTH as the ICRC reads them, with ones for all that a router may change.
fn masked(encapsulation: Encapsulation, network: &[u8]) -> Vec<u8> {
    const ABSENT_LRH: [u8; 8] = [0xff; 8];
    let mut masked = [&ABSENT_LRH, network].concat();
    let header = &mut masked[ABSENT_LRH.len()..];
    if encapsulation == Encapsulation::V2Ipv4 {
        // Type of service, time to live and checksum.
        [1, 8, 10, 11].into_iter().for_each(|at| header[at] = 0xff);
    } else {
        header[..Grh::SIZE].copy_from_slice(&Grh::read(network).masked().0);
    }
    if encapsulation != Encapsulation::V1 {
        header[network.len() - 2..].fill(0xff); // UDP checksum.
    }
    masked
}

impl Route {
    /// Also returns where the frame claims that its BTH to its ICRC lie. `None` if it is not RoCE.
    fn decode(frame: &[u8]) -> Option<(Self, Range<usize>)> {
        let headers = Headers::parse(frame);
        let network = headers.network_offset;
        let (encapsulation, global, udp_source_port, transport) =
            if headers.ethertype == ETHERTYPE_ROCE {
                let (grh, start) = (Grh::read(frame.get(network..)?), network + Grh::SIZE);
                (
                    Encapsulation::V1,
                    grh.global(),
                    0,
                    start..start + usize::from(grh.payload_length()),
                )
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
                let [source, destination] =
                    [ip.source, ip.destination].map(|address| Gid::from(address).0);
                let Ip {
                    traffic_class,
                    flow_label,
                    hop_limit,
                    ..
                } = *ip;
                let global = Global {
                    source,
                    destination,
                    traffic_class,
                    flow_label,
                    hop_limit,
                };
                (
                    encapsulation,
                    global,
                    udp.source_port,
                    ip.payload.start + UdpHeader::LEN..ip.payload.end,
                )
            };
        let Headers {
            source: source_mac,
            destination: destination_mac,
            vlan,
            ..
        } = headers;
        let route = Route {
            encapsulation,
            source_mac,
            destination_mac,
            vlan,
            global,
            udp_source_port,
        };
        Some((route, transport))
    }
}

/// Reads a frame as a train of one packet. `None` if it is not RoCE.
pub fn decode(frame: &Bytes) -> Option<Result<Train, DecodeError>> {
    let (route, transport) = Route::decode(frame)?;
    let Some(before) = frame.get(route.link_header_len()..transport.start) else {
        return Some(Err(DecodeError::Malformed));
    };
    Some(route::decode_transport(
        frame,
        super::Route::Roce(route),
        &masked(route.encapsulation, before),
        transport,
    ))
}
