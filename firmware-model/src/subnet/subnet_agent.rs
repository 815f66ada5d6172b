//! The subnet management agent (SMA) of cards and switches.

use super::defs::{
    FIRST_MULTICAST_LID, Message, Method, PhysicalState, PortInfo, SmpAttribute, State, Status,
    SwitchInfo,
};
use super::port::{Owner, PortId};
use super::switch::{ALL_PORTS, checked_port_id};
use super::{PortEvent, SWITCH_PORTS, Speed, Subnet};

/// The data of one subnet management packet (SMP).
type Block = [u8; 64];

/// Entries of `N` bytes as a block. What a short table lacks reads as zero.
pub(super) fn pack<const N: usize>(entries: impl Iterator<Item = [u8; N]>) -> Block {
    let mut block = [0; 64];
    for (slot, entry) in block.as_chunks_mut().0.iter_mut().zip(entries) {
        *slot = entry;
    }
    block
}

fn unpack<const N: usize>(block: &Block) -> impl Iterator<Item = [u8; N]> {
    block.as_chunks().0.iter().copied()
}

fn block_of<T>(table: &mut [T], entries: usize, index: u32) -> Result<&mut [T], Status> {
    let block = table.chunks_mut(entries).nth(index as usize);
    block.ok_or(Status::BAD_VALUE)
}

/// Overwrites entries, and says whether any changed.
fn update<T: PartialEq>(entries: &mut [T], values: impl Iterator<Item = T>) -> bool {
    let mut has_changed = false;
    for (entry, value) in entries.iter_mut().zip(values) {
        has_changed |= *entry != value;
        *entry = value;
    }
    has_changed
}

/// A mask of enabled widths or speeds after a Set, in which zero changes nothing.
fn enabled(old: u8, new: u8, supported: u8) -> u8 {
    if new == 0 { old } else { new & supported }
}

impl Subnet {
    /// Answers for the node whose addressable port is `own`, asked through its port `entry`.
    pub(super) fn answer_smp(&mut self, own: PortId, entry: u8, request: &Message) -> Message {
        let result = match request.method() {
            // Traps are sent once, so there is nothing to stop.
            Method::TRAP_REPRESS => Ok(request.smp_data()),
            _ => self.access_attribute(own, entry, request),
        };
        request.response(result, Message::with_smp_data)
    }

    fn access_attribute(
        &mut self,
        own: PortId,
        entry: u8,
        request: &Message,
    ) -> Result<Block, Status> {
        let new = request.is_set()?.then(|| request.smp_data());
        let modifier = request.modifier();
        let [_, high, middle, low] = modifier.to_be_bytes();
        let port = &self.ports[own];
        let attribute = SmpAttribute(request.attribute());
        match (attribute, port.owner) {
            (SmpAttribute::NODE_DESCRIPTION, _) if new.is_none() => Ok(port.description()),
            (SmpAttribute::NODE_INFO, _) if new.is_none() => {
                Ok(port.node_info().with_local_port(entry).0)
            }
            (SmpAttribute::PORT_INFO, _) => {
                let id = self.sibling(own, low)?;
                if let Some(new) = new {
                    self.set_port_info(id, &PortInfo(new))?;
                }
                Ok(self.ports[id].info.with_local_port(entry).0)
            }
            (SmpAttribute::GUID_INFO, _) => self.access_guids(own, modifier, new),
            (SmpAttribute::PKEY_TABLE, _) => {
                self.access_pkeys(self.sibling(own, high)?, modifier & 0xffff, new)
            }
            (SmpAttribute::SL_TO_VL_TABLE, _) if usize::from(middle) <= SWITCH_PORTS => {
                Ok(self.access_lanes(self.sibling(own, low)?, (attribute, middle), new))
            }
            (SmpAttribute::VL_ARBITRATION_TABLE, _) if (1..=4).contains(&high) => {
                Ok(self.access_lanes(self.sibling(own, low)?, (attribute, high), new))
            }
            (SmpAttribute::SL_TO_VL_TABLE | SmpAttribute::VL_ARBITRATION_TABLE, _) => {
                Err(Status::BAD_VALUE)
            }
            (SmpAttribute::SWITCH_INFO, Owner::Switch(switch, _)) => {
                self.access_switch_info(switch, new.map(SwitchInfo))
            }
            (SmpAttribute::LINEAR_TABLE, Owner::Switch(switch, _)) => {
                let ports = block_of(&mut self.switches[switch].linear, 64, modifier)?;
                update(ports, new.into_iter().flatten());
                Ok(pack(ports.iter().map(|&port| [port])))
            }
            (SmpAttribute::MULTICAST_TABLE, Owner::Switch(switch, _)) => {
                self.access_multicast(switch, modifier, new)
            }
            (SmpAttribute::SM_INFO, Owner::Switch(..)) if port.runs_manager() && new.is_none() => {
                Ok(self.manager_info().0)
            }
            // OpenSM asks each card that is new enough whether it has FDR10. This says no.
            (SmpAttribute::MELLANOX_PORT_INFO, Owner::Card(_))
                if port.top_speed() == Speed::Edr && new.is_none() =>
            {
                Ok([0; 64])
            }
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    /// A port of the same node, by its number. On a card, 0 means the port that was asked.
    pub(super) fn sibling(&self, own: PortId, number: u8) -> Result<PortId, Status> {
        match self.ports[own].owner {
            Owner::Card(_) => (number <= 1).then_some(own),
            Owner::Switch(switch, _) => checked_port_id(switch, number),
        }
        .ok_or(Status::BAD_VALUE)
    }

    fn access_guids(
        &mut self,
        id: PortId,
        index: u32,
        new: Option<Block>,
    ) -> Result<Block, Status> {
        let guids = block_of(&mut self.ports[id].guids, 8, index)?;
        // The first is burnt in.
        let fixed = usize::from(index == 0);
        let values = new.iter().flat_map(unpack).map(u64::from_be_bytes);
        let has_changed = update(&mut guids[fixed..], values.skip(fixed));
        let block = pack(guids.iter().map(|guid| guid.to_be_bytes()));
        if has_changed {
            self.raise(id, PortEvent::GuidsChanged);
        }
        Ok(block)
    }

    fn access_pkeys(
        &mut self,
        id: PortId,
        index: u32,
        new: Option<Block>,
    ) -> Result<Block, Status> {
        let pkeys = block_of(&mut self.ports[id].pkeys, 32, index)?;
        let has_changed = update(pkeys, new.iter().flat_map(unpack).map(u16::from_be_bytes));
        let block = pack(pkeys.iter().map(|pkey| pkey.to_be_bytes()));
        if has_changed {
            self.raise(id, PortEvent::PkeysChanged);
        }
        Ok(block)
    }

    fn access_lanes(&mut self, id: PortId, key: (SmpAttribute, u8), new: Option<Block>) -> Block {
        let block = self.ports[id].lane_tables.entry(key).or_insert([0; 64]);
        *block = new.unwrap_or(*block);
        *block
    }

    fn access_switch_info(
        &mut self,
        switch: usize,
        new: Option<SwitchInfo>,
    ) -> Result<Block, Status> {
        let info = &mut self.switches[switch].info;
        if let Some(new) = new {
            if new.linear_top() >= info.linear_cap() {
                return Err(Status::BAD_VALUE);
            }
            info.set_linear_top(new.linear_top());
            info.set_default_ports(new.default_ports());
            info.set_lifetime(new.lifetime());
            info.set_port_state_change(info.port_state_change() && !new.port_state_change());
        }
        Ok(info.0)
    }

    /// A block holds 16 ports' bits for each of 32 LIDs.
    fn access_multicast(
        &mut self,
        switch: usize,
        modifier: u32,
        new: Option<Block>,
    ) -> Result<Block, Status> {
        let first_port = (modifier >> 28) as usize * 16;
        if first_port > SWITCH_PORTS {
            return Err(Status::BAD_VALUE);
        }
        let masks = block_of(&mut self.switches[switch].multicast, 32, modifier & 0x1ff)?;
        for (mask, bits) in masks.iter_mut().zip(new.iter().flat_map(unpack)) {
            *mask &= !(0xffff << first_port);
            *mask |= u64::from(u16::from_be_bytes(bits)) << first_port & ALL_PORTS;
        }
        let bits = |mask: &u64| ((mask >> first_port) as u16).to_be_bytes();
        Ok(pack(masks.iter().map(bits)))
    }

    fn set_port_info(&mut self, id: PortId, new: &PortInfo) -> Result<(), Status> {
        let port = &self.ports[id];
        // A switch's port 0 has no link, and so no states to go through.
        let has_states = !matches!(port.owner, Owner::Switch(_, 0));
        let is_next_state = matches!(
            (port.info.state(), new.state()),
            (_, State::UNCHANGED | State::DOWN)
                | (State::INIT | State::ARMED, State::ARMED)
                | (State::ARMED | State::ACTIVE, State::ACTIVE)
        );
        if (has_states && !is_next_state)
            || (port.is_addressable() && new.lid().max(new.sm_lid()) >= FIRST_MULTICAST_LID)
            || new.physical_state().0 > PhysicalState::DISABLED.0
            || new.neighbor_mtu() > port.info.mtu_cap()
        {
            return Err(Status::BAD_VALUE);
        }
        if port.is_addressable() {
            self.set_addresses(id, new);
        }
        set_link_parameters(&mut self.ports[id].info, new);
        if has_states {
            self.set_states(id, new);
        }
        Ok(())
    }

    fn set_addresses(&mut self, id: PortId, new: &PortInfo) {
        let old = self.ports[id].info;
        self.ports[id].info = old
            .with_m_key(new.m_key())
            .with_m_key_lease(new.m_key_lease())
            .with_m_key_protection(new.m_key_protection())
            .with_gid_prefix(new.gid_prefix())
            .with_lid(new.lid())
            .with_lmc(new.lmc())
            .with_sm_lid(new.sm_lid())
            .with_sm_sl(new.sm_sl())
            .with_subnet_timeout(new.subnet_timeout())
            .with_pkey_violations(new.pkey_violations())
            .with_qkey_violations(new.qkey_violations());
        if (old.lid(), old.lmc()) != (new.lid(), new.lmc()) {
            self.raise(id, PortEvent::LidChanged);
        }
        if old.gid_prefix() != new.gid_prefix() {
            self.raise(id, PortEvent::GuidsChanged);
        }
        if new.client_reregister() {
            self.raise(id, PortEvent::ClientReregister);
        }
    }

    fn set_states(&mut self, id: PortId, new: &PortInfo) {
        match (new.physical_state(), new.state()) {
            (PhysicalState::UNCHANGED, State::UNCHANGED) => {}
            (PhysicalState::UNCHANGED, State::ARMED) => self.ports[id].info.set_state(State::ARMED),
            (PhysicalState::UNCHANGED, State::ACTIVE) => self.activate(id),
            (PhysicalState::UNCHANGED, _) => self.retrain(id),
            (physical_state, _) => {
                self.ports[id].is_disabled = physical_state == PhysicalState::DISABLED;
                self.retrain(id);
            }
        }
    }
}

fn set_link_parameters(info: &mut PortInfo, new: &PortInfo) {
    let old = *info;
    *info = old
        .with_width_enabled(enabled(
            old.width_enabled(),
            new.width_enabled(),
            old.width_supported(),
        ))
        .with_speed_enabled(enabled(
            old.speed_enabled(),
            new.speed_enabled(),
            old.speed_supported(),
        ))
        .with_extended_speed_enabled(enabled(
            old.extended_speed_enabled(),
            new.extended_speed_enabled(),
            old.extended_speed_supported(),
        ))
        .with_vl_high_limit(new.vl_high_limit())
        .with_stall_count_and_queue_life(new.stall_count_and_queue_life())
        .with_error_thresholds(new.error_thresholds());
    if new.neighbor_mtu() != 0 {
        info.set_neighbor_mtu(new.neighbor_mtu());
    }
    if new.operational_vls() != 0 {
        info.set_operational_vls(new.operational_vls().min(old.vl_cap()));
    }
}
