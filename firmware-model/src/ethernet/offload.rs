//! Stateless offloads: checksums, segmentation, VLAN tags and receive hashing.

use etherparse::checksum::Sum16BitWords;

use super::{Headers, Ip, Transport, VlanTag};

const IPV4_LENGTH: usize = 2;
const IPV4_ID: usize = 4;
const IPV4_CHECKSUM: usize = 10;
const IPV6_LENGTH: usize = 4;
const IPV6_HEADER: usize = 40;
const TCP_SEQUENCE: usize = 4;
const TCP_FLAGS: usize = 13;
const TCP_CHECKSUM: usize = 16;
const UDP_LENGTH: usize = 4;
const UDP_CHECKSUM: usize = 6;
const TCP_FIN_AND_PUSH: u8 = 0x09;
const TCP_WINDOW_REDUCED: u8 = 0x80;

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub(super) fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..][..2].copy_from_slice(&value.to_be_bytes());
}

/// The ones' complement sum of big-endian words.
pub(super) fn sum(bytes: &[u8]) -> u16 {
    !Sum16BitWords::new()
        .add_slice(bytes)
        .ones_complement()
        .to_be()
}

fn add(a: u16, b: u16) -> u16 {
    let (sum, carry) = a.overflowing_add(b);
    sum + u16::from(carry)
}

fn pseudo_header_sum(ip: &Ip) -> u16 {
    let [source, destination] = ip.address_bytes();
    [
        sum(&source),
        sum(&destination),
        ip.protocol.into(),
        ip.payload.len() as u16,
    ]
    .into_iter()
    .fold(0, add)
}

/// The transport header, if it lies within the length that IP states.
fn whole_transport(ip: &Ip) -> Option<Transport> {
    ip.transport
        .filter(|transport| transport.header_len <= ip.payload.len())
}

/// Which checksums to insert.
#[derive(Clone, Copy, Default, Debug)]
pub struct Checksums {
    pub ip: bool,
    pub transport: bool,
}

/// Inserts the checksums that are asked for and that the frame has a place for.
pub fn insert_checksums(frame: &mut [u8], wanted: Checksums) {
    let Headers {
        ip: Some(ip),
        network_offset,
        ..
    } = Headers::parse(frame)
    else {
        return;
    };
    if wanted.ip && ip.source.is_ipv4() {
        let header = &mut frame[network_offset..ip.payload.start];
        set_word(header, IPV4_CHECKSUM, 0);
        set_word(header, IPV4_CHECKSUM, !sum(header));
    }
    if wanted.transport
        && let Some(transport) = whole_transport(&ip)
    {
        let at = if transport.tcp_flags.is_some() {
            TCP_CHECKSUM
        } else {
            UDP_CHECKSUM
        };
        let segment = &mut frame[ip.payload.clone()];
        set_word(segment, at, 0);
        let checksum = !add(sum(segment), pseudo_header_sum(&ip));
        // To UDP, zero means that there is no checksum.
        set_word(
            segment,
            at,
            if checksum == 0 && at == UDP_CHECKSUM {
                0xffff
            } else {
                checksum
            },
        );
    }
}

/// What a card finds when it checks a received IP packet.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Verified {
    pub ip_ok: bool,
    pub transport_ok: bool,
    /// The sum of the packet, from its IP header to the end of its payload.
    pub packet_sum: u16,
}

pub fn verify(frame: &[u8], headers: &Headers) -> Option<Verified> {
    let ip = headers.ip.as_ref()?;
    let header_sum = sum(&frame[headers.network_offset..ip.payload.start]);
    let payload = &frame[ip.payload.clone()];
    let payload_sum = sum(payload);
    let transport_ok = whole_transport(ip).is_some_and(|transport| {
        let unchecked = transport.tcp_flags.is_none() && word(payload, UDP_CHECKSUM) == 0;
        (unchecked && ip.source.is_ipv4()) || add(payload_sum, pseudo_header_sum(ip)) == 0xffff
    });
    Some(Verified {
        ip_ok: ip.source.is_ipv6() || header_sum == 0xffff,
        transport_ok,
        packet_sum: add(header_sum, payload_sum),
    })
}

/// Makes copied IP and UDP headers fit `frame`, which is number `index` of a large send's.
pub(super) fn restate_lengths(frame: &mut [u8], network_offset: usize, ip: &Ip, index: usize) {
    let packet = &mut frame[network_offset..];
    if ip.source.is_ipv4() {
        set_word(packet, IPV4_LENGTH, packet.len() as u16);
        set_word(
            packet,
            IPV4_ID,
            word(packet, IPV4_ID).wrapping_add(index as u16),
        );
    } else {
        set_word(packet, IPV6_LENGTH, (packet.len() - IPV6_HEADER) as u16);
    }
    if ip.transport.is_some_and(|it| it.tcp_flags.is_none()) {
        let datagram = &mut frame[ip.payload.start..];
        set_word(datagram, UDP_LENGTH, datagram.len() as u16);
    }
}

/// Cuts a large TCP or UDP send into frames of at most `mss` payload bytes, with their checksums.
/// `None` if it is neither.
pub fn segment(large: &[u8], mss: usize) -> Option<impl ExactSizeIterator<Item = Vec<u8>>> {
    let Headers {
        ip, network_offset, ..
    } = Headers::parse(large);
    let ip = ip.filter(|_| mss > 0)?;
    let (transport, transport_offset) = (ip.transport?, ip.payload.start);
    let (template, data) = large.split_at(transport_offset + transport.header_len);
    let count = data.len().div_ceil(mss).max(1);
    Some((0..count).map(move |index| {
        let mut frame = [
            template,
            &data[index * mss..data.len().min((index + 1) * mss)],
        ]
        .concat();
        restate_lengths(&mut frame, network_offset, &ip, index);
        let segment = &mut frame[transport_offset..];
        if transport.tcp_flags.is_some() {
            let sequence =
                u32::from_be_bytes(crate::layout::zero_extended(&segment[TCP_SEQUENCE..]));
            let sequence = sequence.wrapping_add((index * mss) as u32);
            segment[TCP_SEQUENCE..][..4].copy_from_slice(&sequence.to_be_bytes());
            if index > 0 {
                segment[TCP_FLAGS] &= !TCP_WINDOW_REDUCED;
            }
            if index + 1 < count {
                segment[TCP_FLAGS] &= !TCP_FIN_AND_PUSH;
            }
        }
        insert_checksums(
            &mut frame,
            Checksums {
                ip: true,
                transport: true,
            },
        );
        frame
    }))
}

pub fn insert_vlan(frame: &mut Vec<u8>, tag: VlanTag) {
    let at = VlanTag::OFFSET.min(frame.len());
    frame.splice(at..at, tag.0);
}

/// A tagged frame without its outer tag.
pub fn strip_vlan(frame: &[u8]) -> Vec<u8> {
    let (addresses, rest) = frame.split_at(VlanTag::OFFSET.min(frame.len()));
    [addresses, rest.get(VlanTag::SIZE..).unwrap_or_default()].concat()
}

/// The Toeplitz hash of receive-side scaling.
pub fn toeplitz(key: &[u8; 40], input: &[u8]) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.iter().zip(key.windows(5)) {
        let window = window
            .iter()
            .fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        for bit in (0..8).filter(|bit| byte & 0x80 >> bit != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    fn tcp(sequence: u32, push: bool, data: &[u8]) -> Vec<u8> {
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [3; 16], 64);
        let tcp = ip.tcp(1000, 2000, sequence, 512);
        let mut frame = Vec::new();
        if push { tcp.psh() } else { tcp }
            .write(&mut frame, data)
            .unwrap();
        frame
    }

    fn udp(data: &[u8]) -> Vec<u8> {
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64);
        let mut frame = Vec::new();
        ip.udp(1000, 2000).write(&mut frame, data).unwrap();
        frame
    }

    #[test]
    fn segments_equal_frames_that_were_built_one_by_one() {
        let frames: Vec<_> = segment(&tcp(u32::MAX, true, b"abcdefg"), 4)
            .unwrap()
            .collect();
        assert_eq!(
            frames,
            [tcp(u32::MAX, false, b"abcd"), tcp(3, true, b"efg")]
        );
    }

    #[test]
    fn inserted_checksums_equal_an_independent_builder() {
        let mut frame = udp(b"odd");
        frame[14 + IPV4_CHECKSUM] ^= 1;
        frame[34 + UDP_CHECKSUM] ^= 1;
        let broken = verify(&frame, &Headers::parse(&frame)).unwrap();
        assert!(!broken.ip_ok && !broken.transport_ok);
        insert_checksums(
            &mut frame,
            Checksums {
                ip: true,
                transport: true,
            },
        );
        assert_eq!(frame, udp(b"odd"));
        frame.extend(b"padding");
        let mended = verify(&frame, &Headers::parse(&frame)).unwrap();
        assert!(mended.ip_ok && mended.transport_ok);
    }

    #[test]
    fn no_cut_of_a_frame_panics() {
        let mut frame = tcp(0, false, b"data");
        insert_vlan(&mut frame, VlanTag::default().with_ethertype(0x8100));
        assert_eq!(strip_vlan(&frame), tcp(0, false, b"data"));
        for len in 0..frame.len() {
            let mut cut = frame[..len].to_vec();
            insert_checksums(
                &mut cut,
                Checksums {
                    ip: true,
                    transport: true,
                },
            );
            verify(&cut, &Headers::parse(&cut));
            assert_eq!(segment(&cut, 2).is_some(), len >= frame.len() - 4);
        }
    }

    #[test]
    fn toeplitz_slides_the_key_along_the_input() {
        let key = std::array::from_fn(|index| index as u8 + 1);
        assert_eq!(
            toeplitz(&key, &[0x80, 0x01]),
            0x0102_0304 ^ (0x02_0304_0506u64 >> 1) as u32
        );
    }
}
