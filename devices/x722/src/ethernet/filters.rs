//! Which frames the VSI takes.

use firmware_model::ethernet::{Headers, MacAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::defs::*;

const MOST_FILTERS: usize = 1536;
// The kinds of promiscuity.
const UNICAST: u8 = 0x01;
const MULTICAST: u8 = 0x02;
const BROADCAST: u8 = 0x04;

/// In both tables, no VLAN stands for any, and 0 for untagged frames.
#[derive(Default)]
pub struct Filters {
    addresses: FxHashSet<(MacAddress, Option<u16>)>,
    promiscuity: FxHashMap<Option<u16>, u8>,
}

fn elements(count: FilterCount, buffer: &[u8]) -> impl Iterator<Item = MacVlan> {
    let (elements, _) = buffer.as_chunks();
    elements
        .iter()
        .copied()
        .map(MacVlan)
        .take(count.num_addresses().into())
}

impl Filters {
    pub(super) fn pass(&self, headers: &Headers) -> bool {
        let kind = match headers.destination {
            MacAddress::BROADCAST => BROADCAST,
            group if group.is_multicast() => MULTICAST,
            _ => UNICAST,
        };
        let vlans = [None, Some(headers.vlan.map_or(0, |tag| tag.id()))];
        vlans.into_iter().any(|vlan| {
            self.addresses.contains(&(headers.destination, vlan))
                || self
                    .promiscuity
                    .get(&vlan)
                    .is_some_and(|kinds| kinds & kind != 0)
        })
    }

    /// The driver marks each element as refused, and the answer clears that.
    pub fn add(&mut self, count: FilterCount, buffer: &[u8]) -> Outcome {
        if self.addresses.len() + usize::from(count.num_addresses()) > MOST_FILTERS {
            return Err(Reason::Exhausted.into());
        }
        let filter = |it: MacVlan| {
            (
                it.mac_addr(),
                (!it.add_ignore_vlan()).then(|| it.vlan_tag()),
            )
        };
        self.addresses.extend(elements(count, buffer).map(filter));
        Ok(vec![0; FilterCount::SIZE + buffer.len()])
    }

    pub fn remove(&mut self, count: FilterCount, buffer: &[u8]) -> Outcome {
        for element in elements(count, buffer) {
            let vlan = (!element.del_ignore_vlan()).then(|| element.vlan_tag());
            self.addresses.remove(&(element.mac_addr(), vlan));
        }
        done()
    }

    pub fn set_promiscuity(&mut self, input: PromiscuousModes) -> Outcome {
        let vlan = input.vlan_valid().then(|| input.vlan_tag());
        let kinds = self.promiscuity.entry(vlan).or_default();
        *kinds = *kinds & !input.valid_flags() | input.promiscuous_flags() & input.valid_flags();
        done()
    }
}
