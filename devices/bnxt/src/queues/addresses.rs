//! The GID table, and address handles.

use std::net::Ipv6Addr;

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::ethernet::MacAddress;
use firmware_model::ib::roce::{Address, Encapsulation};
use firmware_model::ib::{Gid, Path};

use super::Roce;
use crate::Hca;
use crate::command::create;
use crate::defs::*;

/// Each of the card's GIDs serves both versions of RoCE, and so is two entries of the port's table.
pub fn port_index(gid_index: u16, network: NetworkType) -> u8 {
    (gid_index as u8) << 1 | u8::from(network != NetworkType::ROCEV1)
}

/// Packets of one QP keep to one flow.
pub fn udp_source_port(qpn: u32) -> u16 {
    0xc000 | qpn as u16
}

impl CreateAhIn {
    #[inline]
    pub(super) fn path(&self, qpn: u32) -> Path {
        Path {
            gid_index: port_index(self.sgid_index(), self.network_type()),
            destination_gid: Gid(self.dgid()),
            destination_mac: self.dest_mac(),
            traffic_class: self.traffic_class(),
            flow_label: self.flow_label(),
            hop_limit: self.hop_limit(),
            udp_source_port: udp_source_port(qpn),
            ..Path::default()
        }
    }
}

impl Roce {
    pub fn create_ah(&mut self, cx: &mut Context, input: CreateAhIn) -> Result<u32, Refusal> {
        self.check_gid(input.sgid_index())?;
        create(cx, &mut self.ahs, ("AH", "CREATE_AH"), input)
    }

    fn check_gid(&self, index: u16) -> Result<usize, Refusal> {
        exists(self.has_gid.get(usize::from(index)).filter(|&&has| has)).map(|_| index.into())
    }
}

impl Hca {
    pub(crate) fn add_gid(&mut self, cx: &mut Context, input: GidIn) -> Result<u32, Refusal> {
        let index = self
            .roce
            .has_gid
            .iter()
            .position(|has| !has)
            .ok_or(Reason::Exhausted)?;
        self.set_gid(index, Some(input));
        cx.created(Id::new("GID", index as u32), "ADD_GID", &[], []);
        Ok(index as u32)
    }

    pub(crate) fn modify_gid(&mut self, input: GidIn) -> Outcome {
        self.set_gid(self.roce.check_gid(input.gid_index())?, Some(input));
        done()
    }

    pub(crate) fn delete_gid(&mut self, cx: &mut Context, index: u16) -> Outcome {
        self.set_gid(self.roce.check_gid(index)?, None);
        cx.destroyed(Id::new("GID", index));
        done()
    }

    pub(crate) fn set_gid(&mut self, index: usize, input: Option<GidIn>) {
        self.roce.has_gid[index] = input.is_some();
        for network in [NetworkType::ROCEV1, NetworkType::ROCEV2_IPV6] {
            let address = input.map(|input| {
                let gid = Ipv6Addr::from_bits(u128::from_le_bytes(input.gid()));
                Address {
                    gid: Gid(gid.octets()),
                    mac: MacAddress(std::array::from_fn(|byte| input.src_mac()[byte ^ 1])),
                    vlan_id: input.vlan_en().then(|| input.vlan_id()),
                    encapsulation: match gid.to_ipv4_mapped() {
                        _ if network == NetworkType::ROCEV1 => Encapsulation::V1,
                        Some(_) => Encapsulation::V2Ipv4,
                        None => Encapsulation::V2Ipv6,
                    },
                }
            });
            self.port
                .set_address(port_index(index as u16, network), address);
        }
    }
}
