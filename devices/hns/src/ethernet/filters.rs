//! Which frames the NIC takes: the tables of addresses and of VLANs.

use firmware_model::ethernet::{Headers, MacAddress};
use rustc_hash::FxHashSet;

use crate::defs::*;

const MOST_ADDRESSES: usize = 1024;
// Answers about an address.
const HIT: u8 = 0;
const MISS: u8 = 1;
const FULL: u8 = 2;

#[derive(Default)]
struct VlanFilter {
    /// The directions and protocols for which it is on.
    enables: u8,
    ids: FxHashSet<u16>,
}

impl VlanFilter {
    fn set(&mut self, id: u16, is_kill: bool) {
        if is_kill {
            self.ids.remove(&id);
        } else {
            self.ids.insert(id);
        }
    }

    fn passes(&self, id: u16) -> bool {
        const FOR_THE_NIC: u8 = 0b11;
        id == 0 || self.enables & FOR_THE_NIC == 0 || self.ids.contains(&id)
    }
}

#[derive(Default)]
pub struct Filters {
    addresses: FxHashSet<MacAddress>,
    pub promiscuity: Promiscuity,
    port_vlans: VlanFilter,
    function_vlans: VlanFilter,
}

impl Filters {
    pub(super) fn pass(&self, headers: &Headers) -> bool {
        let takes_all = match headers.destination {
            MacAddress::BROADCAST => self.promiscuity.broadcast(),
            group if group.is_multicast() => self.promiscuity.multicast(),
            _ => self.promiscuity.unicast(),
        };
        let vlan = headers.vlan.map_or(0, |tag| tag.id());
        (takes_all || self.addresses.contains(&headers.destination))
            && self.port_vlans.passes(vlan)
            && self.function_vlans.passes(vlan)
    }

    pub fn look_up_or_add(&mut self, entry: MacEntry, is_lookup: bool) -> Outcome {
        let code = match self.addresses.contains(&entry.mac_addr()) {
            true => HIT,
            false if is_lookup => MISS,
            false if self.addresses.len() == MOST_ADDRESSES => FULL,
            false => {
                self.addresses.insert(entry.mac_addr());
                HIT
            }
        };
        Ok(entry
            .with_resp_code(code)
            .with_functions((code == HIT).into())
            .into())
    }

    pub fn remove(&mut self, entry: MacEntry) -> Outcome {
        let was_there = self.addresses.remove(&entry.mac_addr());
        Ok(entry
            .with_resp_code(if was_there { HIT } else { MISS })
            .into())
    }

    pub fn control_vlans(&mut self, input: VlanControl, is_read: bool) -> Outcome {
        let filter = if input.is_port() {
            &mut self.port_vlans
        } else {
            &mut self.function_vlans
        };
        if !is_read {
            filter.enables = input.vlan_fe();
        }
        Ok(input.with_vlan_fe(filter.enables).into())
    }

    pub fn set_port_vlans(&mut self, input: PortVlans) -> Outcome {
        let bitmap = input.bitmap();
        let bits = bitmap.len() * 8;
        for bit in (0..bits).filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 == 1) {
            let id = usize::from(input.vlan_offset()) * bits + bit;
            self.port_vlans.set(id as u16, input.is_kill());
        }
        done()
    }

    pub fn set_function_vlan(&mut self, input: FunctionVlan) -> Outcome {
        self.function_vlans.set(input.vlan_id(), input.is_kill());
        done()
    }
}
