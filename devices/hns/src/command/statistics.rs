//! The counters of the MAC and of the RoCE engine.

use firmware_model::ethernet::{Cast, Direction, Protocol};
use firmware_model::timing::Congestion;
use firmware_model::wire::Tally;

use crate::Hns;
use crate::defs::*;

pub const MAC_COUNTERS: usize = 87;
const CASTS: [Cast; 3] = [Cast::Unicast, Cast::Multicast, Cast::Broadcast];

/// The MAC's counters as the driver last read them. It expects each read to clear them.
pub struct Reported([u64; MAC_COUNTERS]);

impl Default for Reported {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Hns {
    fn tally(&self, direction: Direction, protocols: &[Protocol], casts: &[Cast]) -> Tally {
        let mut sum = Tally::default();
        for &protocol in protocols {
            for &cast in casts {
                let part = self.hca.port.link.tally(direction, protocol, cast);
                sum.add(part.packets, part.bytes as usize);
            }
        }
        sum
    }

    pub(super) fn mac_statistics(&mut self) -> Outcome {
        const TX_TOTAL: usize = 19;
        const RX_TOTAL: usize = 45;
        const RX_OVERSIZE: usize = 55;
        let mut counters = [0; MAC_COUNTERS];
        for (first, direction) in [
            (TX_TOTAL, Direction::Transmitted),
            (RX_TOTAL, Direction::Received),
        ] {
            let tally = |casts| self.tally(direction, &[Protocol::Ethernet, Protocol::Rdma], casts);
            let Tally { packets, bytes } = tally(&CASTS);
            // All frames, and then the good and the bad.
            counters[first..][..6].copy_from_slice(&[packets, bytes, packets, 0, bytes, 0]);
            for (counter, cast) in counters[first + 6..].iter_mut().zip(CASTS.chunks(1)) {
                *counter = tally(cast).packets;
            }
        }
        counters[RX_OVERSIZE] = self.hca.port.link.too_long;
        let before = std::mem::replace(&mut self.channels.reported.0, counters);
        let increases = counters
            .iter()
            .zip(before)
            .map(|(now, before)| now - before);
        Ok(increases.flat_map(u64::to_le_bytes).collect())
    }

    pub(super) fn roce_statistics(&self, congestion: Congestion) -> Outcome {
        const RX_PACKETS: usize = 4;
        const RX_CNPS: usize = 6;
        const TX_PACKETS: usize = 11;
        const TX_CNPS: usize = 13;
        const CQES: usize = 19;
        let mut counters = [0; CQES + 1];
        counters[RX_PACKETS] = self
            .tally(Direction::Received, &[Protocol::Rdma], &CASTS)
            .packets;
        counters[TX_PACKETS] = self
            .tally(Direction::Transmitted, &[Protocol::Rdma], &CASTS)
            .packets;
        counters[RX_CNPS] = congestion.cnps_received;
        counters[TX_CNPS] = congestion.cnps_sent;
        counters[CQES] = self.hca.completions;
        Ok(counters.into_iter().flat_map(u64::to_le_bytes).collect())
    }
}
