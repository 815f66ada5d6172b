//! The built-in subnet manager. It lives in the first switch, and is master while no guest runs one.
//!
//! It programs switches and closed ports directly. A driver that is already running learns of
//! changes only by watching its port's management packets, so it is sent real ones.

use std::collections::VecDeque;

use super::defs::{
    Class, DEFAULT_PKEY, DEFAULT_PREFIX, Message, Method, PERMISSIVE_LID, PhysicalState, PortInfo,
    SmInfo, SmpAttribute, State, capability,
};
use super::groups::Groups;
use super::port::{ONE_SECOND, Owner, PortId};
use super::subnet_agent::pack;
use super::switch::{NO_ROUTE, port_id};
use super::{SWITCH_PORTS, Subnet};

/// The manager's switch, and the LID that it gives it.
pub(super) const HOME: usize = 0;
const HOME_LID: u16 = 1;
const MASTER: u8 = 3;

pub(super) struct Manager {
    is_enabled: bool,
    pub is_master: bool,
    /// Counts what it does, by which others can tell that it lives.
    activity: u32,
    pub groups: Groups,
}

impl Manager {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            is_master: false,
            activity: 0,
            groups: Groups::default(),
        }
    }

    fn act(&mut self) -> u32 {
        self.activity = self.activity.wrapping_add(1);
        self.activity
    }
}

fn default_pkeys() -> impl Iterator<Item = u16> {
    std::iter::once(DEFAULT_PKEY).chain(std::iter::repeat(0))
}

impl Subnet {
    /// Stands down or takes over, if a guest's manager has come or gone.
    pub(super) fn elect_manager(&mut self) {
        let has_rival = self.card_ports().any(|id| self.ports[id].runs_manager());
        let is_master = self.manager.is_enabled && !has_rival;
        if is_master == self.manager.is_master {
            return;
        }
        self.manager.is_master = is_master;
        let home = &mut self.ports[port_id(HOME, 0)].info;
        home.set_capabilities(home.capabilities() ^ capability::IS_SM);
        if is_master {
            self.take_over();
        }
    }

    pub(super) fn manager_info(&mut self) -> SmInfo {
        SmInfo::default()
            .with_guid(self.ports[port_id(HOME, 0)].guids[0])
            .with_activity(self.manager.act())
            .with_state(MASTER)
    }

    fn take_over(&mut self) {
        self.manager.groups = Groups::default();
        for id in 0..self.card_ports().start {
            self.preset(id);
            self.activate(id);
        }
        self.route();
        for id in self.card_ports() {
            match self.directed_route(id) {
                Some(path) => self.configure_by_smps(id, &path),
                None => {
                    self.preset(id);
                    self.activate(id);
                }
            }
        }
    }

    /// Acts on a link that has gone down, come up, or both.
    pub(super) fn manage_link(&mut self, ends: [PortId; 2]) {
        if self.manager.is_master {
            for end in ends {
                self.manager.groups.leave_all(end);
                self.preset(end);
                self.activate(end);
            }
            self.route();
        }
    }

    /// Switches count from 1, and cards follow in the order of their nodes.
    fn assigned_lid(&self, id: PortId) -> u16 {
        match self.ports[id].owner {
            Owner::Switch(switch, _) => HOME_LID + switch as u16,
            Owner::Card(node) => HOME_LID + (self.switches.len() + node) as u16,
        }
    }

    fn assigned_info(&self, id: PortId) -> PortInfo {
        let info = self.ports[id].info;
        info.with_m_key(0)
            .with_gid_prefix(DEFAULT_PREFIX)
            .with_lid(self.assigned_lid(id))
            .with_lmc(0)
            .with_sm_lid(HOME_LID)
            .with_sm_sl(0)
            .with_subnet_timeout(ONE_SECOND)
    }

    /// Gives a port its addresses and its partition, without a word to its driver.
    pub(super) fn preset(&mut self, id: PortId) {
        if self.manager.is_master && self.ports[id].is_addressable() {
            self.ports[id].info = self.assigned_info(id);
            let pkeys = &mut self.ports[id].pkeys;
            *pkeys = default_pkeys().take(pkeys.len()).collect();
        }
    }

    /// The same by packets. The last asks the host to join its groups again.
    fn configure_by_smps(&mut self, id: PortId, path: &[u8]) {
        let pkeys = self.ports[id].pkeys.clone();
        for (index, old) in pkeys.chunks(32).enumerate() {
            let new = || default_pkeys().skip(index * 32).take(old.len());
            if !new().eq(old.iter().copied()) {
                let block = pack(new().map(u16::to_be_bytes));
                self.send_set(path, SmpAttribute::PKEY_TABLE, index as u32, block);
            }
        }
        let info = self
            .assigned_info(id)
            .with_physical_state(PhysicalState::UNCHANGED);
        if !self.ports[id].is_active() {
            let armed = info.with_state(State::ARMED);
            self.send_set(path, SmpAttribute::PORT_INFO, 1, armed.0);
        }
        let active = info.with_state(State::ACTIVE).with_client_reregister(true);
        self.send_set(path, SmpAttribute::PORT_INFO, 1, active.0);
    }

    fn send_set(&mut self, path: &[u8], attribute: SmpAttribute, modifier: u32, data: [u8; 64]) {
        let mut hops = [0; 64];
        hops[1..=path.len()].copy_from_slice(path);
        let smp = Message::request(Class::DIRECTED_ROUTE, Method::SET, attribute.0)
            .with_transaction(self.manager.act().into())
            .with_modifier(modifier)
            .with_hop_count(path.len() as u8)
            .with_initial_path(hops)
            .with_dr_slid(PERMISSIVE_LID)
            .with_dr_dlid(PERMISSIVE_LID)
            .with_smp_data(data);
        self.originate_directed(HOME, smp);
    }

    /// The switch and port that a port has a link to.
    pub(super) fn neighbour(&self, id: PortId) -> Option<(usize, u8)> {
        let port = &self.ports[id];
        match self.ports[port.peer?].owner {
            Owner::Switch(switch, number) if port.has_link() => Some((switch, number)),
            _ => None,
        }
    }

    /// For each switch, the port by which a shortest path to `goal` leaves it.
    pub(super) fn exits_towards(&self, goal: usize) -> Vec<u8> {
        let mut exits = vec![NO_ROUTE; self.switches.len()];
        exits[goal] = 0;
        let mut frontier = VecDeque::from([goal]);
        while let Some(near) = frontier.pop_front() {
            for number in 1..=SWITCH_PORTS as u8 {
                if let Some((far, exit)) = self.neighbour(port_id(near, number))
                    && exits[far] == NO_ROUTE
                {
                    exits[far] = exit;
                    frontier.push_back(far);
                }
            }
        }
        exits
    }

    /// The ports by which a packet leaves each switch on its way from `switch` along `exits`.
    pub(super) fn walk(&self, exits: &[u8], switch: usize) -> impl Iterator<Item = PortId> {
        let exit = |switch: usize| match exits[switch] {
            0 | NO_ROUTE => None,
            number => Some(port_id(switch, number)),
        };
        std::iter::successors(exit(switch), move |&id| exit(self.neighbour(id)?.0))
    }

    /// The ports that lead from the manager to a card, if any do.
    fn directed_route(&self, card: PortId) -> Option<Vec<u8>> {
        let (last, last_exit) = self.neighbour(card)?;
        let exits = self.exits_towards(last);
        let number = |id: PortId| (id % (SWITCH_PORTS + 1)) as u8;
        let path = self.walk(&exits, HOME).map(number).chain([last_exit]);
        (exits[HOME] != NO_ROUTE).then(|| path.collect())
    }

    /// Fills every switch's tables afresh.
    fn route(&mut self) {
        self.manager.act();
        let top = (self.switches.len() + self.cards.len()) as u16;
        for switch in &mut self.switches {
            switch.linear.fill(NO_ROUTE);
            switch.info.set_linear_top(top);
        }
        for goal in 0..self.switches.len() {
            let mut exits = self.exits_towards(goal);
            let cards = self.card_ports().filter_map(|id| {
                let (switch, number) = self.neighbour(id)?;
                (switch == goal).then_some((id, number))
            });
            let ends: Vec<_> = cards.chain([(port_id(goal, 0), 0)]).collect();
            for (end, last_exit) in ends {
                exits[goal] = last_exit;
                let lid = usize::from(self.assigned_lid(end));
                for (switch, &exit) in self.switches.iter_mut().zip(&exits) {
                    switch.linear[lid] = exit;
                }
            }
        }
        self.route_groups();
    }
}
