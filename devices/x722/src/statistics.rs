//! The counters that the drivers read as registers.

use firmware_model::ethernet::{Cast, Direction, Protocol};
use firmware_model::iwarp::Totals;

use crate::X722;

pub const RDMA: std::ops::Range<u64> = 0x1_0000..0x1_5000;
pub const LAN: std::ops::Range<u64> = 0x30_0000..0x38_0000;

impl X722 {
    /// The port's counters take in iWARP's frames. Those of its one VSI do not.
    pub(crate) fn lan_counter(&self, register: u64) -> u64 {
        use Cast::*;
        use Direction::*;
        const PORT: &[Protocol] = &[Protocol::Ethernet, Protocol::Rdma];
        const VSI: &[Protocol] = &[Protocol::Ethernet];
        let port = &self.hca.port;
        // With no cast, it counts the bytes of all.
        let (protocols, direction, cast) = match register {
            0x30_0120 => return port.too_long,
            0x31_0000 => return self.ethernet.discarded,
            0x30_0000 => (PORT, Received, None),
            0x30_05a0 => (PORT, Received, Some(Unicast)),
            0x30_05c0 => (PORT, Received, Some(Multicast)),
            0x30_05e0 => (PORT, Received, Some(Broadcast)),
            0x30_0680 => (PORT, Transmitted, None),
            0x30_09c0 => (PORT, Transmitted, Some(Unicast)),
            0x30_09e0 => (PORT, Transmitted, Some(Multicast)),
            0x30_0a00 => (PORT, Transmitted, Some(Broadcast)),
            0x35_8000 => (VSI, Received, None),
            0x36_c000 => (VSI, Received, Some(Unicast)),
            0x36_cc00 => (VSI, Received, Some(Multicast)),
            0x36_d800 => (VSI, Received, Some(Broadcast)),
            0x32_8000 => (VSI, Transmitted, None),
            0x33_c000 => (VSI, Transmitted, Some(Unicast)),
            0x33_cc00 => (VSI, Transmitted, Some(Multicast)),
            0x33_d800 => (VSI, Transmitted, Some(Broadcast)),
            _ => return 0,
        };
        let count = |&protocol| match cast {
            Some(cast) => port.tally(direction, protocol, cast).packets,
            None => [Unicast, Multicast, Broadcast]
                .map(|cast| port.tally(direction, protocol, cast).bytes)
                .iter()
                .sum(),
        };
        protocols.iter().map(count).sum()
    }

    /// Each has a register for each function, and the model has one function.
    pub(crate) fn rdma_counter(&self, register: u64) -> u64 {
        let statistics = &self.hca.statistics;
        let (sent, received) = (&statistics.sent, &statistics.received);
        let segments = |totals: &Totals| totals.ipv4.packets + totals.ipv6.packets;
        match register & !0x7f {
            0x1_0200 => received.ipv4.bytes,
            0x1_0400 => received.ipv4.packets,
            0x1_0e00 => received.ipv6.bytes,
            0x1_1000 => received.ipv6.packets,
            0x1_1a00 => sent.ipv4.bytes,
            0x1_1c00 => sent.ipv4.packets,
            0x1_2400 => sent.ipv6.bytes,
            0x1_2600 => sent.ipv6.packets,
            0x1_3000 => segments(received),
            0x1_3400 => segments(sent),
            0x1_3600 => statistics.retransmitted_segments,
            0x1_3c00 => received.writes,
            0x1_3e00 => received.reads,
            0x1_4000 => received.sends,
            0x1_4200 => sent.writes,
            0x1_4400 => sent.reads,
            0x1_4600 => sent.sends,
            0x1_4800 => self.hca.stags.binds,
            0x1_4a00 => self.hca.stags.invalidations,
            _ => 0,
        }
    }
}
