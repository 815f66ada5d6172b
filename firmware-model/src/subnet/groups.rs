//! The built-in manager's multicast groups, and the trees that carry them.

use std::collections::BTreeMap;

use super::defs::{
    DEFAULT_PKEY, FIRST_MULTICAST_LID, MemberRecord, Selector, Status, join, member,
};
use super::manager::HOME;
use super::port::{ONE_SECOND, Owner, PortId};
use super::switch::MULTICAST_LIDS;
use super::{Speed, Subnet};

/// IPoIB's broadcast group in the default partition.
pub(super) const BROADCAST_GID: [u8; 16] =
    0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes();
/// With its LID added, the GID of a group whose creator named none.
const ASSIGNED_GIDS: u128 = 0xff12_a01b_fe80 << 80;
const MTU_2048: u8 = 4;

struct Group {
    record: MemberRecord,
    /// Each member's join state.
    members: BTreeMap<PortId, u8>,
}

/// By their LIDs.
pub(super) struct Groups(BTreeMap<u16, Group>);

/// The broadcast group, which suits the slowest card. New groups inherit from it.
pub(super) fn broadcast_record() -> MemberRecord {
    MemberRecord::default()
        .with_mgid(BROADCAST_GID)
        .with_mlid(FIRST_MULTICAST_LID)
        .with_qkey(0x0b1b)
        .with_pkey(DEFAULT_PKEY)
        .with_mtu_selector(Selector::EXACTLY)
        .with_mtu(MTU_2048)
        .with_rate_selector(Selector::EXACTLY)
        .with_rate(Speed::Sdr.rate())
        .with_lifetime_selector(Selector::EXACTLY)
        .with_lifetime(ONE_SECOND)
        .with_scope(2)
}

impl Default for Groups {
    fn default() -> Self {
        let broadcast = Group {
            record: broadcast_record(),
            members: BTreeMap::new(),
        };
        Self(BTreeMap::from([(FIRST_MULTICAST_LID, broadcast)]))
    }
}

impl Groups {
    pub fn find(&self, mgid: [u8; 16]) -> Option<MemberRecord> {
        let mut records = self.0.values().map(|group| group.record);
        records.find(|record| record.mgid() == mgid)
    }

    /// The record of the group that a request would create.
    pub fn draft(&self, wanted: &MemberRecord, mask: u64) -> Result<MemberRecord, Status> {
        let mlid = (FIRST_MULTICAST_LID..FIRST_MULTICAST_LID + MULTICAST_LIDS as u16)
            .find(|mlid| !self.0.contains_key(mlid))
            .ok_or(Status::NO_RESOURCES)?;
        let mgid = match wanted.mgid() {
            mgid if mask & member::MGID == 0 || mgid == [0; 16] => {
                (ASSIGNED_GIDS + u128::from(mlid)).to_be_bytes()
            }
            mgid @ [0xff, ..] => mgid,
            _ => return Err(Status::INVALID_GID),
        };
        let inherited = broadcast_record();
        let source = |component| {
            if mask & component != 0 {
                wanted
            } else {
                &inherited
            }
        };
        Ok(inherited
            .with_mgid(mgid)
            .with_mlid(mlid)
            .with_scope(mgid[1] & 0xf)
            .with_qkey(source(member::QKEY).qkey())
            .with_traffic_class(source(member::TRAFFIC_CLASS).traffic_class())
            .with_sl(source(member::SL).sl())
            .with_flow_label(source(member::FLOW_LABEL).flow_label())
            .with_hop_limit(source(member::HOP_LIMIT).hop_limit()))
    }

    /// Creates the group if it is new. Returns all the ways in which the port now belongs to it.
    pub fn join(&mut self, record: MemberRecord, port: PortId, state: u8) -> u8 {
        let members = BTreeMap::new();
        let group = self.0.entry(record.mlid());
        let group = group.or_insert(Group { record, members });
        let joined = group.members.entry(port).or_default();
        *joined |= state;
        *joined
    }

    pub fn leave(&mut self, mlid: u16, port: PortId, state: u8) {
        let group = self.0.get_mut(&mlid);
        if let Some(joined) = group.and_then(|group| group.members.get_mut(&port)) {
            *joined &= !state;
        }
        self.prune();
    }

    pub fn leave_all(&mut self, port: PortId) {
        for group in self.0.values_mut() {
            group.members.remove(&port);
        }
        self.prune();
    }

    fn prune(&mut self) {
        self.0.retain(|_, group| {
            group.members.retain(|_, state| *state != 0);
            !group.members.is_empty() || group.record.mgid() == BROADCAST_GID
        });
    }
}

impl Subnet {
    /// Each group's tree is the union of its members' shortest paths to the manager's switch.
    pub(super) fn route_groups(&mut self) {
        let exits = self.exits_towards(HOME);
        let mut tables = vec![vec![0; MULTICAST_LIDS]; self.switches.len()];
        for (mlid, group) in &self.manager.groups.0 {
            let mut add = |id: Option<PortId>| {
                if let Some(Owner::Switch(switch, number)) = id.map(|id| self.ports[id].owner) {
                    tables[switch][usize::from(mlid - FIRST_MULTICAST_LID)] |= 1 << number;
                }
            };
            for (&card, state) in &group.members {
                let Some((switch, _)) = self.neighbour(card) else {
                    continue;
                };
                if state & (join::FULL | join::NON_MEMBER) != 0 {
                    add(self.ports[card].peer);
                }
                for exit in self.walk(&exits, switch) {
                    add(Some(exit));
                    add(self.ports[exit].peer);
                }
            }
        }
        for (switch, table) in self.switches.iter_mut().zip(tables) {
            switch.multicast = table;
        }
    }
}
