//! One port of a card or a switch. Its state is the `PortInfo` that a manager would read.

use rustc_hash::FxHashMap;

use super::defs::{
    DEFAULT_PKEY, DEFAULT_PREFIX, NodeInfo, NodeType, PhysicalState, PortInfo, SmpAttribute, State,
    capability,
};
use super::{Counters, Hca, SWITCH_PORTS, Speed};
use crate::layout::zero_extended;

/// An index into the subnet's ports.
pub(super) type PortId = usize;

const MELLANOX: u32 = 0x0002c9;
/// Locally administered, so it can be no real card's.
const FIRST_SWITCH_GUID: u64 = 0x0200_5357_0000_0001;
const WIDTH_1X: u8 = 1;
const WIDTH_4X: u8 = 2;
const EIGHT_VLS: u8 = 4;
/// Times are 4.096 µs shifted left by their code. This one is about a second, for slow guests.
pub(super) const ONE_SECOND: u8 = 18;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Card(usize),
    /// Port 0 is the switch itself.
    Switch(usize, u8),
}

pub struct Port {
    pub(super) owner: Owner,
    hardware: Hca,
    pub(super) peer: Option<PortId>,
    /// Whether the card's driver wants a link. A switch always does.
    pub(super) is_open: bool,
    /// Whether a manager forbids a link.
    pub(super) is_disabled: bool,
    pub(super) info: PortInfo,
    pub(super) pkeys: Vec<u16>,
    pub(super) guids: Vec<u64>,
    /// Blocks of the virtual lanes' tables, which are kept but steer nothing.
    pub(super) lane_tables: FxHashMap<(SmpAttribute, u8), [u8; 64]>,
    pub(super) counters: Counters,
    description: [u8; 64],
}

impl Speed {
    /// Masks of this speed and all slower ones, for the plain and the extended fields.
    fn masks(self) -> (u8, u8) {
        match self {
            Self::Sdr => (0b1, 0),
            Self::Ddr => (0b11, 0),
            Self::Edr => (0b111, 0b11),
        }
    }

    /// The code of four such lanes' rate in the administrator's records.
    pub(super) fn rate(self) -> u8 {
        match self {
            Self::Sdr => 3,
            Self::Ddr => 6,
            Self::Edr => 16,
        }
    }
}

impl Port {
    pub(super) fn of_card(node: usize, hca: Hca) -> Self {
        Self::new(Owner::Card(node), hca)
    }

    pub(super) fn of_switch(switch: usize, number: u8, name: &str) -> Self {
        let hardware = Hca {
            guid: FIRST_SWITCH_GUID + switch as u64,
            description: "",
            device_id: 0,
            revision: 0,
            mtu: 4096,
            speed: Speed::Edr,
            pkeys: if number == 0 { 32 } else { 0 },
            gids: (number == 0).into(),
        };
        let mut port = Self::new(Owner::Switch(switch, number), hardware);
        port.is_open = true;
        port.description = zero_extended(name.as_bytes());
        if number == 0 {
            port.info.set_state(State::ACTIVE);
            port.info.set_physical_state(PhysicalState::LINK_UP);
        }
        port
    }

    fn new(owner: Owner, hardware: Hca) -> Self {
        let (speeds, extended_speeds) = hardware.speed.masks();
        let mtu = (hardware.mtu / 128).ilog2() as u8;
        let mut port = Self {
            owner,
            hardware,
            peer: None,
            is_open: false,
            is_disabled: false,
            info: PortInfo::default()
                .with_state(State::DOWN)
                .with_physical_state(PhysicalState::POLLING)
                .with_link_down_default(PhysicalState::POLLING)
                .with_width_supported(WIDTH_1X | WIDTH_4X)
                .with_width_enabled(WIDTH_1X | WIDTH_4X)
                .with_width_active(WIDTH_4X)
                .with_speed_supported(speeds)
                .with_speed_enabled(speeds)
                .with_extended_speed_supported(extended_speeds)
                .with_extended_speed_enabled(extended_speeds)
                .with_mtu_cap(mtu)
                .with_neighbor_mtu(mtu)
                .with_vl_cap(EIGHT_VLS)
                .with_operational_vls(EIGHT_VLS)
                .with_vl_arbitration_high_cap(8)
                .with_vl_arbitration_low_cap(8)
                .with_guid_cap(hardware.gids),
            pkeys: vec![0; hardware.pkeys.into()],
            guids: vec![0; hardware.gids.into()],
            lane_tables: FxHashMap::default(),
            counters: Counters::default(),
            description: zero_extended(hardware.description.as_bytes()),
        };
        port.set_speed(hardware.speed);
        if port.is_addressable() {
            port.pkeys[0] = DEFAULT_PKEY;
            port.guids[0] = port.node_info().port_guid();
            // mthca reads its GIDs once, before any manager has run.
            port.info.set_gid_prefix(DEFAULT_PREFIX);
            port.info.set_response_time(ONE_SECOND);
            port.info.set_capabilities(port.hardware_capabilities());
        }
        port
    }

    pub(super) fn power_on(&mut self) {
        *self = Self {
            peer: self.peer,
            ..Self::new(self.owner, self.hardware)
        };
    }

    fn hardware_capabilities(&self) -> u32 {
        let mut mask = capability::TRAPS | capability::SL_MAPPING | capability::SYSTEM_IMAGE_GUID;
        if self.hardware.speed == Speed::Edr {
            mask |= capability::EXTENDED_SPEEDS;
        }
        if let Owner::Card(_) = self.owner {
            mask |= capability::MASK_NOTICE | capability::CLIENT_REREGISTER;
        }
        mask
    }

    pub(super) fn node_info(&self) -> NodeInfo {
        let Hca { guid, .. } = self.hardware;
        let info = NodeInfo::default()
            .with_base_version(1)
            .with_class_version(1)
            .with_system_guid(guid)
            .with_node_guid(guid)
            .with_partition_cap(self.hardware.pkeys)
            .with_device_id(self.hardware.device_id)
            .with_revision(self.hardware.revision);
        match self.owner {
            Owner::Card(_) => info
                .with_node_type(NodeType::CHANNEL_ADAPTER)
                .with_ports(1)
                .with_port_guid(guid + 1)
                .with_vendor_id(MELLANOX),
            Owner::Switch(..) => info
                .with_node_type(NodeType::SWITCH)
                .with_ports(SWITCH_PORTS as u8)
                .with_port_guid(guid),
        }
    }

    /// Whether it can have a LID, which a switch's external ports cannot.
    pub(super) fn is_addressable(&self) -> bool {
        matches!(self.owner, Owner::Card(_) | Owner::Switch(_, 0))
    }

    pub(super) fn top_speed(&self) -> Speed {
        self.hardware.speed
    }

    pub(super) fn set_speed(&mut self, speed: Speed) {
        let fastest = |mask: u8| mask - mask / 2;
        let (speeds, extended_speeds) = speed.masks();
        self.info.set_speed_active(fastest(speeds));
        self.info
            .set_extended_speed_active(fastest(extended_speeds));
    }

    #[inline]
    pub(super) fn has_link(&self) -> bool {
        self.info.state() != State::DOWN
    }

    pub(super) fn runs_manager(&self) -> bool {
        self.info.capabilities() & capability::IS_SM != 0
    }

    #[inline]
    pub fn lid(&self) -> u16 {
        self.info.lid()
    }

    #[inline]
    pub fn lmc(&self) -> u8 {
        self.info.lmc()
    }

    #[inline]
    pub fn owns_lid(&self, lid: u16) -> bool {
        self.lid() != 0 && (lid ^ self.lid()) >> self.lmc() == 0
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.info.state() == State::ACTIVE
    }

    /// In bytes.
    #[inline]
    pub fn active_mtu(&self) -> u32 {
        128 << self.info.neighbor_mtu()
    }

    /// `None` for an entry that has no GUID.
    #[inline]
    pub fn gid(&self, index: u8) -> Option<[u8; 16]> {
        let guid = *self.guids.get(usize::from(index))?;
        let gid = u128::from(self.info.gid_prefix()) << 64 | u128::from(guid);
        (guid != 0).then(|| gid.to_be_bytes())
    }

    pub(super) fn owns_gid(&self, gid: [u8; 16]) -> bool {
        (0..self.hardware.gids).any(|index| self.gid(index) == Some(gid))
    }

    #[inline]
    pub fn pkeys(&self) -> &[u16] {
        &self.pkeys
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn count_bad_pkey(&mut self) {
        let count = self.info.pkey_violations().saturating_add(1);
        self.info.set_pkey_violations(count);
    }

    pub fn count_bad_qkey(&mut self) {
        let count = self.info.qkey_violations().saturating_add(1);
        self.info.set_qkey_violations(count);
    }

    pub fn clear_bad_qkeys(&mut self) {
        self.info.set_qkey_violations(0);
    }

    pub fn description(&self) -> [u8; 64] {
        self.description
    }

    pub fn set_description(&mut self, text: [u8; 64]) {
        self.description = text;
    }
}
