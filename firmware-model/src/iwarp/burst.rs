//! TCP segments in their decoded form.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, TcpHeader, TcpHeaderSlice,
};

use super::{Fpdus, Opcode};
use crate::ethernet::{EthernetHeader, Headers, MacAddress, SHORTEST_FRAME, VlanTag, offload};

/// What all segments of one direction of a connection have in common.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub source_mac: MacAddress,
    pub destination_mac: MacAddress,
    pub vlan: Option<VlanTag>,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

impl Flow {
    /// `None` unless the frame is TCP.
    pub fn of(headers: &Headers) -> Option<Self> {
        let ip = headers.ip.as_ref()?;
        let tcp = ip.transport.filter(|it| it.tcp_flags.is_some())?;
        Some(Self {
            source_mac: headers.source,
            destination_mac: headers.destination,
            vlan: headers.vlan,
            source: (ip.source, tcp.source_port).into(),
            destination: (ip.destination, tcp.destination_port).into(),
            traffic_class: ip.traffic_class,
            hop_limit: ip.hop_limit,
        })
    }

    pub(super) fn reversed(self) -> Self {
        Self {
            source_mac: self.destination_mac,
            destination_mac: self.source_mac,
            source: self.destination,
            destination: self.source,
            ..self
        }
    }

    /// The bytes of Ethernet's headers.
    #[inline]
    pub(super) fn link_size(&self) -> usize {
        EthernetHeader::SIZE + self.vlan.map_or(0, |_| VlanTag::SIZE)
    }

    #[inline]
    fn headers_size(&self) -> usize {
        let ip = match self.source {
            SocketAddr::V4(_) => Ipv4Header::MIN_LEN,
            SocketAddr::V6(_) => Ipv6Header::LEN,
        };
        self.link_size() + ip + TcpHeader::MIN_LEN
    }

    fn ip_headers(&self) -> IpHeaders {
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let header = Ipv4Header {
                    source: source.octets(),
                    destination: destination.octets(),
                    dscp: (self.traffic_class >> 2).try_into().expect("it has 6 bits"),
                    ecn: (self.traffic_class & 3).try_into().expect("it has 2 bits"),
                    time_to_live: self.hop_limit,
                    protocol: IpNumber::TCP,
                    ..Default::default()
                };
                IpHeaders::Ipv4(header, Default::default())
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let header = Ipv6Header {
                    source: source.octets(),
                    destination: destination.octets(),
                    traffic_class: self.traffic_class,
                    hop_limit: self.hop_limit,
                    ..Default::default()
                };
                IpHeaders::Ipv6(header, Default::default())
            }
            _ => unreachable!("both ends have one version of IP"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Control {
    None,
    Syn,
    Fin,
    Reset,
}

#[derive(Clone)]
pub enum Data {
    /// One segment's, whatever they hold.
    Bytes(Bytes),
    /// A segment for each.
    Fpdus(Fpdus),
}

impl Default for Data {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

impl Data {
    #[inline]
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Fpdus(fpdus) => fpdus.stream_size(),
        }
    }

    fn segments(&self) -> Vec<Bytes> {
        match self {
            Self::Bytes(bytes) => vec![bytes.clone()],
            Self::Fpdus(fpdus) => fpdus.encode().map(Bytes::from).collect(),
        }
    }

    pub(super) fn into_bytes(self) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Fpdus(_) => self.segments().concat().into(),
        }
    }
}

/// Consecutive segments, which travel as one.
#[derive(Clone)]
pub struct Burst {
    pub flow: Flow,
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    /// Before scaling.
    pub window: u16,
    pub control: Control,
    pub data: Data,
}

impl Burst {
    /// `None` unless the frame is TCP with good checksums.
    pub fn decode(frame: &Bytes, headers: &Headers) -> Option<Self> {
        offload::verify(frame, headers).filter(|it| it.ip_ok && it.transport_ok)?;
        let segment = frame.slice(headers.ip.as_ref()?.payload.clone());
        let tcp = TcpHeaderSlice::from_slice(&segment).ok()?;
        let controls = [
            (tcp.rst(), Control::Reset),
            (tcp.syn(), Control::Syn),
            (tcp.fin(), Control::Fin),
        ];
        Some(Self {
            flow: Flow::of(headers)?,
            sequence: tcp.sequence_number(),
            acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
            window: tcp.window_size(),
            control: controls
                .iter()
                .find(|it| it.0)
                .map_or(Control::None, |it| it.1),
            data: Data::Bytes(segment.slice(tcp.slice().len()..)),
        })
    }

    /// That of its first FPDU. Of bytes, only a good CRC says that they start with one.
    pub fn opcode(&self) -> Option<Opcode> {
        let header = match &self.data {
            Data::Fpdus(fpdus) => fpdus.header,
            Data::Bytes(bytes) => {
                Fpdus::decode(&Fpdus::split_from(&mut bytes.clone())?)
                    .ok()?
                    .header
            }
        };
        Some(header.opcode())
    }

    #[inline]
    pub fn packets(&self) -> u64 {
        match &self.data {
            Data::Bytes(_) => 1,
            Data::Fpdus(fpdus) => fpdus.count() as u64,
        }
    }

    #[inline]
    pub fn wire_size(&self) -> usize {
        let headers = self.packets() as usize * self.flow.headers_size();
        (headers + self.data.size()).max(SHORTEST_FRAME)
    }

    #[inline]
    pub fn first_packet_size(&self) -> usize {
        match &self.data {
            Data::Bytes(_) => self.wire_size(),
            Data::Fpdus(fpdus) => self.flow.headers_size() + fpdus.first_size(),
        }
    }

    /// The real frames.
    pub fn cut(&self) -> impl Iterator<Item = Bytes> {
        let (flow, mut sequence) = (&self.flow, self.sequence);
        self.data.segments().into_iter().map(move |data| {
            let ports = (flow.source.port(), flow.destination.port());
            let tcp = TcpHeader {
                acknowledgment_number: self.acknowledged.unwrap_or(0),
                ack: self.acknowledged.is_some(),
                psh: !data.is_empty(),
                syn: self.control == Control::Syn,
                fin: self.control == Control::Fin,
                rst: self.control == Control::Reset,
                ..TcpHeader::new(ports.0, ports.1, sequence, self.window)
            };
            sequence = sequence.wrapping_add(data.len() as u32);
            let mut frame = Vec::with_capacity(flow.headers_size() + data.len());
            PacketBuilder::ethernet2(flow.source_mac.0, flow.destination_mac.0)
                .ip(flow.ip_headers())
                .tcp_header(tcp)
                .write(&mut frame, &data)
                .expect("a segment fits an IP packet");
            if let Some(tag) = flow.vlan {
                offload::insert_vlan(&mut frame, tag);
            }
            frame.resize(frame.len().max(SHORTEST_FRAME), 0);
            frame.into()
        })
    }
}
