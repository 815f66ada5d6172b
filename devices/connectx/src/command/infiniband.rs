//! The InfiniBand port. Its state is in the lab's subnet, and the driver asks for it with MADs.

use firmware_model::Context;
use firmware_model::ethernet::MacAddress;
use firmware_model::layout::zero_extended;
use firmware_model::subnet::{self, PortEvent, Speed};

use super::port::{DESCRIPTION, PKEY_TABLE_SIZE};
use super::with_data;
use crate::defs::*;
use crate::registers::DEVICE;
use crate::{Hca, LinkLayer};

pub fn describe(mac: MacAddress) -> subnet::Hca {
    subnet::Hca {
        guid: node_guid(mac),
        description: DESCRIPTION,
        device_id: DEVICE,
        revision: 0,
        mtu: 4096,
        speed: Speed::Edr,
        pkeys: PKEY_TABLE_SIZE,
        gids: 8,
    }
}

pub fn port_change(event: PortEvent) -> PortChange {
    match event {
        PortEvent::Active => PortChange::ACTIVE,
        PortEvent::Down => PortChange::DOWN,
        PortEvent::LidChanged => PortChange::LID,
        PortEvent::PkeysChanged => PortChange::PKEY,
        PortEvent::GuidsChanged => PortChange::GUID,
        PortEvent::ClientReregister => PortChange::CLIENT_REREG,
    }
}

pub fn access_register(cx: &mut Context, input: AccessRegisterIn, data: &[u8]) -> Outcome {
    match (input.register_id(), input.is_read()) {
        (Register::NODE_DESC, true) => return with_data(&cx.ib_port().description()),
        (Register::NODE_DESC, false) => cx.ib_port_mut().set_description(zero_extended(data)),
        (Register::PCAP, false) => cx.set_ib_capabilities(Pcap::read(data).port_capability_mask()),
        (other, _) => {
            return Err(Refusal::gap(format!("ACCESS_REG register {other:?}")));
        }
    }
    with_data(data)
}

impl Hca {
    pub(super) fn mad_ifc(&self, cx: &mut Context, input: &MadIfcIn) -> Outcome {
        require(self.link_layer == LinkLayer::InfiniBand)?;
        with_data(&cx.ask_ib_agent(&input.mad()).ok_or(Status::BAD_PKT_ERR)?)
    }

    pub(super) fn query_hca_vport(&self, cx: &Context) -> Outcome {
        require(self.link_layer == LinkLayer::InfiniBand)?;
        let port = cx.ib_port();
        with_data(
            &HcaVportContext::default()
                .with_has_smi(true)
                .with_lid(port.lid())
                .with_lmc(port.lmc())
                .0,
        )
    }
}
