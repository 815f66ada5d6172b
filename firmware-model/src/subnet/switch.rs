//! A switch's forwarding tables.

use super::SWITCH_PORTS;
use super::defs::{FIRST_MULTICAST_LID, SwitchInfo};
use super::port::PortId;

pub(super) const MULTICAST_LIDS: usize = 1024;
pub(super) const NO_ROUTE: u8 = 0xff;
pub(super) const ALL_PORTS: u64 = (1 << (SWITCH_PORTS + 1)) - 1;

#[inline]
pub(super) fn port_id(switch: usize, number: u8) -> PortId {
    switch * (SWITCH_PORTS + 1) + usize::from(number)
}

/// The same for a number that a guest chose.
pub(super) fn checked_port_id(switch: usize, number: u8) -> Option<PortId> {
    (usize::from(number) <= SWITCH_PORTS).then(|| port_id(switch, number))
}

pub(super) struct Switch {
    pub info: SwitchInfo,
    /// The port that leads to each unicast LID.
    pub linear: Vec<u8>,
    /// A mask of ports for each multicast LID.
    pub multicast: Vec<u64>,
}

impl Default for Switch {
    fn default() -> Self {
        Self {
            info: SwitchInfo::default()
                .with_linear_cap(FIRST_MULTICAST_LID)
                .with_multicast_cap(MULTICAST_LIDS as u16),
            linear: vec![NO_ROUTE; FIRST_MULTICAST_LID.into()],
            multicast: vec![0; MULTICAST_LIDS],
        }
    }
}

impl Switch {
    /// A mask of the ports by which a packet leaves.
    #[inline]
    pub fn exits(&self, dlid: u16) -> u64 {
        match dlid.checked_sub(FIRST_MULTICAST_LID) {
            Some(group) => *self.multicast.get(usize::from(group)).unwrap_or(&0),
            None if dlid > self.info.linear_top() => 0,
            None => {
                let port = self.linear[usize::from(dlid)];
                1_u64.checked_shl(port.into()).unwrap_or(0) & ALL_PORTS
            }
        }
    }
}
