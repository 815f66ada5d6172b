//! Port counters, and the performance management agent (PMA) that reports and clears them.

use super::defs::{
    ClassPortInfo, Message, PmaAttribute, PortCounters, PortCountersExtended, Status,
};
use super::port::{ONE_SECOND, Owner, PortId};
use super::{SWITCH_PORTS, Subnet};
use crate::layout::zero_extended;

const CAN_SELECT_ALL_PORTS: u16 = 1 << 8;
const HAS_EXTENDED_COUNTERS: u16 = 1 << 9;
const ALL_PORTS: u8 = 0xff;

/// What has crossed a link in one direction.
#[derive(Clone, Copy, Default, Debug)]
pub struct Flow {
    pub bytes: u64,
    pub packets: u64,
    pub unicast_packets: u64,
    pub multicast_packets: u64,
}

impl Flow {
    #[inline]
    pub(super) fn add(&mut self, packets: u64, bytes: u64, is_multicast: bool) {
        self.bytes += bytes;
        self.packets += packets;
        match is_multicast {
            true => self.multicast_packets += packets,
            false => self.unicast_packets += packets,
        }
    }
}

#[derive(Clone, Copy, Default, Debug)]
pub struct Counters {
    pub sent: Flow,
    pub received: Flow,
    pub link_downed: u64,
    /// Packets that came in and had no route.
    pub relay_errors: u64,
    /// Packets that could not leave, because the link was not active.
    pub discards: u64,
}

impl Counters {
    /// Each counter, with the bits that select it in the plain and in the extended attribute.
    fn selectable(&mut self) -> [(&mut u64, u16, u16); 11] {
        [
            (&mut self.link_downed, 1 << 2, 0),
            (&mut self.relay_errors, 1 << 5, 0),
            (&mut self.discards, 1 << 6, 0),
            (&mut self.sent.bytes, 1 << 12, 1 << 0),
            (&mut self.received.bytes, 1 << 13, 1 << 1),
            (&mut self.sent.packets, 1 << 14, 1 << 2),
            (&mut self.received.packets, 1 << 15, 1 << 3),
            (&mut self.sent.unicast_packets, 0, 1 << 4),
            (&mut self.received.unicast_packets, 0, 1 << 5),
            (&mut self.sent.multicast_packets, 0, 1 << 6),
            (&mut self.received.multicast_packets, 0, 1 << 7),
        ]
    }

    /// These stop at their largest value. Data is counted in units of four bytes.
    fn plain(&self) -> PortCounters {
        PortCounters::default()
            .with_link_downed(self.link_downed.try_into().unwrap_or(u8::MAX))
            .with_relay_errors(self.relay_errors.try_into().unwrap_or(u16::MAX))
            .with_xmit_discards(self.discards.try_into().unwrap_or(u16::MAX))
            .with_xmit_data((self.sent.bytes / 4).try_into().unwrap_or(u32::MAX))
            .with_rcv_data((self.received.bytes / 4).try_into().unwrap_or(u32::MAX))
            .with_xmit_packets(self.sent.packets.try_into().unwrap_or(u32::MAX))
            .with_rcv_packets(self.received.packets.try_into().unwrap_or(u32::MAX))
    }

    fn extended(&self) -> PortCountersExtended {
        PortCountersExtended::default()
            .with_xmit_data(self.sent.bytes / 4)
            .with_rcv_data(self.received.bytes / 4)
            .with_xmit_packets(self.sent.packets)
            .with_rcv_packets(self.received.packets)
            .with_unicast_xmit_packets(self.sent.unicast_packets)
            .with_unicast_rcv_packets(self.received.unicast_packets)
            .with_multicast_xmit_packets(self.sent.multicast_packets)
            .with_multicast_rcv_packets(self.received.multicast_packets)
    }
}

impl Subnet {
    /// Answers for the node whose addressable port is `own`.
    pub(super) fn answer_performance(&mut self, own: PortId, request: &Message) -> Message {
        request.response(self.access_counters(own, request), Message::with_pma_data)
    }

    fn access_counters(&mut self, own: PortId, request: &Message) -> Result<[u8; 192], Status> {
        let is_set = request.is_set()?;
        // Both attributes of counters begin alike.
        let query = PortCounters::read(&request.pma_data());
        let (port, selection) = (query.port_select(), query.counter_select());
        let cleared = if is_set { selection } else { 0 };
        match PmaAttribute(request.attribute()) {
            PmaAttribute::CLASS_PORT_INFO if !is_set => {
                let info = ClassPortInfo::default()
                    .with_base_version(1)
                    .with_class_version(1)
                    .with_capabilities(CAN_SELECT_ALL_PORTS | HAS_EXTENDED_COUNTERS)
                    .with_response_time(ONE_SECOND);
                Ok(zero_extended(&info.0))
            }
            PmaAttribute::PORT_COUNTERS => {
                let sum = self.clear_and_sum(own, port, cleared, 0)?.plain();
                let sum = sum.with_port_select(port).with_counter_select(selection);
                Ok(zero_extended(&sum.0))
            }
            PmaAttribute::PORT_COUNTERS_EXTENDED => {
                let sum = self.clear_and_sum(own, port, 0, cleared)?.extended();
                let sum = sum.with_port_select(port).with_counter_select(selection);
                Ok(zero_extended(&sum.0))
            }
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn clear_and_sum(
        &mut self,
        own: PortId,
        port_select: u8,
        clear_plain: u16,
        clear_extended: u16,
    ) -> Result<Counters, Status> {
        let numbers = match (port_select, self.ports[own].owner) {
            (ALL_PORTS, Owner::Card(_)) => 1..=1,
            (ALL_PORTS, Owner::Switch(..)) => 1..=SWITCH_PORTS as u8,
            (number, _) => number..=number,
        };
        let mut sum = Counters::default();
        for number in numbers {
            let id = self.sibling(own, number)?;
            let counters = self.ports[id].counters.selectable();
            for ((count, plain, extended), (total, ..)) in
                counters.into_iter().zip(sum.selectable())
            {
                if plain & clear_plain != 0 || extended & clear_extended != 0 {
                    *count = 0;
                }
                *total += *count;
            }
        }
        Ok(sum)
    }
}
