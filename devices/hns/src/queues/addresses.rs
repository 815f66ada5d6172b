//! The port's own addresses.

use firmware_model::ethernet::MacAddress;
use firmware_model::ib::roce::{Address, Encapsulation};
use firmware_model::ib::{Gid, Path};

use super::Hca;
use crate::defs::*;

/// A GID of zeros empties its entry.
fn address(gid: [u8; 16], kind: GidType, mac: MacAddress, vlan_id: Option<u16>) -> Option<Address> {
    let encapsulation = match kind {
        GidType::ROCE_V1 => Encapsulation::V1,
        GidType::ROCE_V2_IPV4 => Encapsulation::V2Ipv4,
        _ => Encapsulation::V2Ipv6,
    };
    (gid != [0; 16]).then_some(Address {
        gid: Gid(gid),
        mac,
        vlan_id,
        encapsulation,
    })
}

impl Hca {
    /// For RoCE v2 the driver gives only the DSCP.
    pub(super) fn widen_traffic_class(&self, path: &mut Path) {
        let source = self.port.address(path.gid_index);
        if source.is_some_and(|it| it.encapsulation != Encapsulation::V1) {
            path.traffic_class <<= 2;
        }
    }

    /// HIP09's entries have a MAC and a VLAN.
    pub fn set_address(&mut self, entry: GmvEntry) -> Outcome {
        let vlan_id = entry.vlan_en().then(|| entry.vlan_id());
        let address = address(entry.sgid(), entry.sgid_type(), entry.smac(), vlan_id);
        self.port.set_address(entry.sgid_idx(), address);
        done()
    }

    pub fn set_gid(&mut self, entry: SgidEntry) -> Outcome {
        *exists(self.gids.get_mut(usize::from(entry.table_idx())))? = entry;
        self.set_mac(self.mac)
    }

    /// All of HIP08's entries have this one, and each QP names its own VLAN.
    pub fn set_mac(&mut self, mac: MacAddress) -> Outcome {
        self.mac = mac;
        for (index, entry) in (0..).zip(self.gids) {
            self.port
                .set_address(index, address(entry.sgid(), entry.sgid_type(), mac, None));
        }
        done()
    }
}
