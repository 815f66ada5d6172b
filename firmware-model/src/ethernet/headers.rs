//! Finding the headers of a frame, as a card's parser does.

use std::net::IpAddr;
use std::ops::Range;

use etherparse::{IpNumber, Ipv4HeaderSlice, Ipv6ExtensionsSlice, Ipv6HeaderSlice};

use super::*;

/// What is known of a frame. Parsing stops quietly at the first header that is cut or unknown.
#[derive(Clone, Debug)]
pub struct Headers {
    pub destination: MacAddress,
    pub source: MacAddress,
    /// The outer tag.
    pub vlan: Option<VlanTag>,
    /// The type after all tags.
    pub ethertype: u16,
    /// Where the payload of that type starts.
    pub network_offset: usize,
    pub ip: Option<Ip>,
}

#[derive(Clone, Debug)]
pub struct Ip {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub protocol: u8,
    pub is_fragment: bool,
    /// Where the IP payload lies in the frame, without any padding.
    pub payload: Range<usize>,
    pub transport: Option<Transport>,
}

/// A TCP or UDP header.
#[derive(Clone, Copy, Debug)]
pub struct Transport {
    pub source_port: u16,
    pub destination_port: u16,
    pub header_len: usize,
    /// `None` for UDP.
    pub tcp_flags: Option<u8>,
}

impl Headers {
    pub fn parse(frame: &[u8]) -> Self {
        let ethernet = EthernetHeader::read(frame);
        let tag_at = |offset: usize| VlanTag::read(frame.get(offset..).unwrap_or_default());
        let is_tag = |tag: &VlanTag| {
            matches!(
                tag.ethertype(),
                ETHERTYPE_CUSTOMER_VLAN | ETHERTYPE_SERVICE_VLAN
            )
        };
        let tags = (0..2).take_while(|n| is_tag(&tag_at(VlanTag::OFFSET + n * VlanTag::SIZE)));
        let type_offset = VlanTag::OFFSET + tags.count() * VlanTag::SIZE;
        let (ethertype, network_offset) = (tag_at(type_offset).ethertype(), type_offset + 2);
        Self {
            destination: ethernet.destination(),
            source: ethernet.source(),
            vlan: Some(tag_at(VlanTag::OFFSET)).filter(is_tag),
            ethertype,
            network_offset,
            ip: Ip::parse(frame, ethertype, network_offset),
        }
    }
}

impl Ip {
    fn parse(frame: &[u8], ethertype: u16, offset: usize) -> Option<Self> {
        let mut ip = match ethertype {
            ETHERTYPE_IPV4 => Self::parse_v4(frame, offset)?,
            ETHERTYPE_IPV6 => Self::parse_v6(frame, offset)?,
            _ => return None,
        };
        // The stated length is only a claim, and a send that awaits segmentation may state none.
        ip.payload.end = ip.payload.end.clamp(ip.payload.start, frame.len());
        if !ip.is_fragment {
            ip.transport = Transport::parse(&frame[ip.payload.start..], ip.protocol);
        }
        Some(ip)
    }

    fn parse_v4(frame: &[u8], offset: usize) -> Option<Self> {
        let header = Ipv4HeaderSlice::from_slice(frame.get(offset..)?).ok()?;
        Some(Self {
            source: header.source_addr().into(),
            destination: header.destination_addr().into(),
            traffic_class: header.dcp().value() << 2 | header.ecn().value(),
            flow_label: 0,
            hop_limit: header.ttl(),
            protocol: header.protocol().0,
            is_fragment: header.is_fragmenting_payload(),
            payload: offset + header.slice().len()..offset + usize::from(header.total_len()),
            transport: None,
        })
    }

    fn parse_v6(frame: &[u8], offset: usize) -> Option<Self> {
        let header = Ipv6HeaderSlice::from_slice(frame.get(offset..)?).ok()?;
        let after = offset + header.slice().len();
        let (extensions, protocol, rest) =
            Ipv6ExtensionsSlice::from_slice(header.next_header(), &frame[after..]).ok()?;
        Some(Self {
            source: header.source_addr().into(),
            destination: header.destination_addr().into(),
            traffic_class: header.traffic_class(),
            flow_label: header.flow_label().value(),
            hop_limit: header.hop_limit(),
            protocol: protocol.0,
            is_fragment: extensions.is_fragmenting_payload(),
            payload: frame.len() - rest.len()..after + usize::from(header.payload_length()),
            transport: None,
        })
    }

    /// The source and destination addresses, as they lie in the header.
    pub fn address_bytes(&self) -> [smallvec::SmallVec<u8, 16>; 2] {
        [self.source, self.destination].map(|address| match address {
            IpAddr::V4(address) => address.octets()[..].into(),
            IpAddr::V6(address) => address.octets().into(),
        })
    }
}

impl Transport {
    fn parse(bytes: &[u8], protocol: u8) -> Option<Self> {
        let (source_port, destination_port, header_len, tcp_flags) = match IpNumber(protocol) {
            IpNumber::TCP => {
                let tcp = etherparse::TcpHeaderSlice::from_slice(bytes).ok()?;
                (
                    tcp.source_port(),
                    tcp.destination_port(),
                    tcp.slice().len(),
                    Some(bytes[13]),
                )
            }
            IpNumber::UDP => {
                let udp = etherparse::UdpHeaderSlice::from_slice(bytes).ok()?;
                (
                    udp.source_port(),
                    udp.destination_port(),
                    udp.slice().len(),
                    None,
                )
            }
            _ => return None,
        };
        Some(Self {
            source_port,
            destination_port,
            header_len,
            tcp_flags,
        })
    }
}
