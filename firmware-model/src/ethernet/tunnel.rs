//! Takes the inner frame out of a tunnel's headers, so that offloads can work on it.

use etherparse::{IpNumber, UdpHeader};

use super::offload::{self, Checksums};
use super::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, EthernetHeader, Headers, Ip};

/// The type by which GRE and Geneve say that they carry whole frames.
pub const ETHERTYPE_BRIDGED: u16 = 0x6558;
const GRE_HAS_CHECKSUM: u8 = 0x80;
const GRE_CHECKSUM: usize = 4;

/// The tunnels that are known only by their UDP port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UdpTunnel {
    Vxlan,
    Geneve,
    /// The driver has said how long its headers are, with UDP's, and what follows them.
    Described {
        header_len: usize,
        ethertype: u16,
    },
}

/// The headers around an inner frame.
pub struct Tunnel<'a> {
    outer: &'a [u8],
    network_offset: usize,
    ip: Ip,
    /// The length of the Ethernet header that a bare inner packet was lent.
    lent: usize,
}

impl<'a> Tunnel<'a> {
    /// Also returns the inner frame. `None` if there is none.
    pub fn open(
        frame: &'a [u8],
        at_port: impl Fn(u16) -> Option<UdpTunnel>,
    ) -> Option<(Self, Vec<u8>)> {
        let Headers {
            ip, network_offset, ..
        } = Headers::parse(frame);
        let ip = ip.filter(|ip| !ip.is_fragment)?;
        let payload = &frame[ip.payload.start..];
        let (header_len, ethertype) = match IpNumber(ip.protocol) {
            IpNumber::IPV4 => (0, ETHERTYPE_IPV4),
            IpNumber::IPV6 => (0, ETHERTYPE_IPV6),
            IpNumber::GRE => {
                const CHECKSUM_KEY_AND_SEQUENCE: u8 = 0xb0;
                let &[flags, _, high, low] = payload.first_chunk()?;
                let options = (flags & CHECKSUM_KEY_AND_SEQUENCE).count_ones() as usize;
                (4 + 4 * options, u16::from_be_bytes([high, low]))
            }
            IpNumber::UDP => {
                let kind = at_port(ip.transport?.destination_port)?;
                let &[options, _, high, low] = payload.get(UdpHeader::LEN..)?.first_chunk()?;
                match kind {
                    UdpTunnel::Vxlan => (UdpHeader::LEN + 8, ETHERTYPE_BRIDGED),
                    UdpTunnel::Geneve => (
                        UdpHeader::LEN + 8 + 4 * usize::from(options & 0x3f),
                        u16::from_be_bytes([high, low]),
                    ),
                    UdpTunnel::Described {
                        header_len,
                        ethertype,
                    } => (header_len.max(UdpHeader::LEN), ethertype),
                }
            }
            _ => return None,
        };
        let (outer, inner) = frame.split_at_checked(ip.payload.start + header_len)?;
        let lent = if ethertype == ETHERTYPE_BRIDGED {
            0
        } else {
            EthernetHeader::SIZE
        };
        let header = EthernetHeader::default().with_ethertype(ethertype);
        Some((
            Self {
                outer,
                network_offset,
                ip,
                lent,
            },
            [&header.0[..lent], inner].concat(),
        ))
    }

    /// Wraps number `index` of the frames that were made of the inner one.
    pub fn close(&self, inner: &[u8], index: usize) -> Vec<u8> {
        let mut frame = [self.outer, &inner[self.lent..]].concat();
        offload::restate_lengths(&mut frame, self.network_offset, &self.ip, index);
        let payload = &mut frame[self.ip.payload.start..];
        if IpNumber(self.ip.protocol) == IpNumber::GRE && payload[0] & GRE_HAS_CHECKSUM != 0 {
            offload::set_word(payload, GRE_CHECKSUM, 0);
            offload::set_word(payload, GRE_CHECKSUM, !offload::sum(payload));
        }
        let udp = UdpHeader::from_slice(&self.outer[self.ip.payload.start..]);
        let transport = self.ip.transport.is_some() && udp.is_ok_and(|(udp, _)| udp.checksum != 0);
        offload::insert_checksums(
            &mut frame,
            Checksums {
                ip: true,
                transport,
            },
        );
        frame
    }
}
