//! What a card counts of its connections.

use super::{Burst, Opcode};
use crate::wire::Tally;

/// Those of one direction.
#[derive(Default)]
pub struct Totals {
    /// IP packets.
    pub ipv4: Tally,
    pub ipv6: Tally,
    pub writes: u64,
    pub reads: u64,
    pub sends: u64,
}

impl Totals {
    #[inline]
    pub(super) fn add_burst(&mut self, burst: &Burst) {
        let tally = if burst.flow.source.is_ipv4() {
            &mut self.ipv4
        } else {
            &mut self.ipv6
        };
        let link = burst.packets() as usize * burst.flow.link_size();
        tally.add(burst.packets(), burst.wire_size() - link);
    }

    #[inline]
    pub(super) fn add_message(&mut self, opcode: Opcode) {
        self.writes += u64::from(opcode == Opcode::RDMA_WRITE);
        self.reads += u64::from(opcode == Opcode::RDMA_READ_REQUEST);
        self.sends += u64::from(opcode.is_send());
    }
}

#[derive(Default)]
pub struct Statistics {
    pub sent: Totals,
    pub received: Totals,
    pub retransmitted_segments: u64,
}
