//! An InfiniBand subnet: the cards' ports, switches, their agents, and a built-in manager.
//!
//! Management datagrams (MADs) cross the fabric inside the call that sends them. What reaches a
//! card waits in [`Subnet::next_output`]. A card's own agents answer only through
//! [`Subnet::local_mad`], because the guest's kernel relays what arrives on QP0 and QP1.

mod administrator;
pub mod defs;
mod forwarding;
mod groups;
mod link;
mod manager;
mod performance_agent;
mod port;
mod subnet_agent;
mod switch;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use defs::{Class, Message, Method, Status, capability};
use manager::Manager;
pub use performance_agent::{Counters, Flow};
pub use port::Port;
use port::{Owner, PortId};
use switch::Switch;

pub type Mad = [u8; 256];

/// External ports of each switch.
pub const SWITCH_PORTS: usize = 36;
/// A directed route has at most 63 hops, and must reach from any card to any other.
pub const MAX_SWITCHES: usize = 32;

/// Switches and the cables between them. Cables take a switch's first ports, in order, and cards
/// the following ones.
#[derive(Clone, Debug)]
pub struct Topology {
    /// Names. The built-in manager lives in the first switch.
    pub switches: Vec<String>,
    pub cables: Vec<(usize, usize)>,
    pub has_manager: bool,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            switches: vec!["switch".into()],
            cables: Vec::new(),
            has_manager: true,
        }
    }
}

/// The speed of each of a link's four lanes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Speed {
    Sdr,
    Ddr,
    Edr,
}

/// What the subnet can learn about a card.
#[derive(Clone, Copy, Debug)]
pub struct Hca {
    /// The node's. The port's is one more.
    pub guid: u64,
    pub description: &'static str,
    pub device_id: u16,
    pub revision: u32,
    /// In bytes.
    pub mtu: u32,
    pub speed: Speed,
    /// Sizes of the port's tables.
    pub pkeys: u16,
    pub gids: u8,
}

/// A global route header.
#[derive(Clone, Copy, Debug)]
pub struct Global {
    pub source: [u8; 16],
    pub destination: [u8; 16],
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

/// A packet for QP0 or QP1.
#[derive(Clone, Debug)]
pub struct Datagram {
    pub slid: u16,
    pub dlid: u16,
    pub sl: u8,
    pub global: Option<Global>,
    pub pkey: u16,
    pub source_qp: u32,
    pub destination_qp: u32,
    pub qkey: u32,
    pub mad: Mad,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum PortEvent {
    Active,
    Down,
    LidChanged,
    PkeysChanged,
    GuidsChanged,
    ClientReregister,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are datagrams")]
pub enum Output {
    Datagram {
        node: usize,
        datagram: Datagram,
        /// Made by a switch or the manager, not relayed from a card.
        is_from_fabric: bool,
    },
    Event {
        node: usize,
        event: PortEvent,
    },
}

/// Cards are named by the lab's node numbers. Naming one that was never attached is a panic.
pub struct Subnet {
    /// Those of the switches, and then those of the cards.
    ports: Vec<Port>,
    switches: Vec<Switch>,
    cards: Vec<Option<PortId>>,
    manager: Manager,
    outputs: VecDeque<Output>,
    traps_sent: u64,
}

impl Default for Subnet {
    fn default() -> Self {
        Self::new(&Topology::default())
    }
}

impl Subnet {
    /// Panics unless there are 1 to [`MAX_SWITCHES`] switches with ports enough for the cables.
    pub fn new(topology: &Topology) -> Self {
        assert!((1..=MAX_SWITCHES).contains(&topology.switches.len()));
        let mut subnet = Self {
            ports: Vec::new(),
            switches: Vec::new(),
            cards: Vec::new(),
            manager: Manager::new(topology.has_manager),
            outputs: VecDeque::new(),
            traps_sent: 0,
        };
        for (index, name) in topology.switches.iter().enumerate() {
            subnet.switches.push(Switch::default());
            let ports = (0..=SWITCH_PORTS as u8).map(|number| Port::of_switch(index, number, name));
            subnet.ports.extend(ports);
        }
        for &(one, other) in &topology.cables {
            let end = subnet.free_port(one);
            subnet.plug(end, other);
        }
        subnet.elect_manager();
        subnet
    }

    /// Cables a card to the switch's next port, of which there must be one.
    pub fn attach(&mut self, node: usize, hca: Hca, switch: usize) {
        let id = self.ports.len();
        self.ports.push(Port::of_card(node, hca));
        self.cards.resize(self.cards.len().max(node + 1), None);
        self.cards[node] = Some(id);
        self.plug(id, switch);
        self.reset(node);
    }

    /// Returns a card to its power-on state, with its link down.
    pub fn reset(&mut self, node: usize) {
        let id = self.card(node);
        self.set_link(node, false);
        self.ports[id].power_on();
        self.elect_manager();
        self.preset(id);
    }

    /// The driver opens or closes its port. It gets no event for closing it.
    pub fn set_link(&mut self, node: usize, up: bool) {
        let id = self.card(node);
        if self.ports[id].is_open != up {
            self.ports[id].is_open = up;
            self.ports[id].is_disabled = false;
            self.retrain(id);
        }
    }

    /// Pulls a card's cable, or puts it back.
    pub fn set_cable(&mut self, node: usize, is_in: bool) {
        let id = self.card(node);
        let switch_end = self.ports[id].peer.expect("a card is attached to a switch");
        self.ports[switch_end].is_open = is_in;
        self.retrain(id);
    }

    #[inline]
    pub fn port(&self, node: usize) -> &Port {
        &self.ports[self.card(node)]
    }

    #[inline]
    pub fn port_mut(&mut self, node: usize) -> &mut Port {
        let id = self.card(node);
        &mut self.ports[id]
    }

    /// Asks a card's own agents. They decline other classes. The direction bit of the answer is
    /// left for the driver to set.
    pub fn local_mad(&mut self, node: usize, request: &Mad) -> Option<Mad> {
        let (id, request) = (self.card(node), Message(*request));
        let answer = match request.class() {
            _ if request.is_response() => return None,
            Class::LID_ROUTED | Class::DIRECTED_ROUTE => self.answer_smp(id, 1, &request),
            Class::PERFORMANCE => self.answer_performance(id, &request),
            _ => return None,
        };
        Some(answer.0)
    }

    /// Takes the bits that announce the host's software. One of them is `IsSM`.
    pub fn set_capabilities(&mut self, node: usize, mask: u32) {
        let id = self.card(node);
        let info = &mut self.ports[id].info;
        let changed = (info.capabilities() ^ mask) & capability::SOFTWARE;
        if changed != 0 {
            info.set_capabilities(info.capabilities() ^ changed);
            self.elect_manager();
            self.report_capabilities(id);
        }
    }

    #[inline]
    pub fn node_at(&self, lid: u16) -> Option<usize> {
        let owns = |card: &Option<PortId>| card.is_some_and(|id| self.ports[id].owns_lid(lid));
        self.cards.iter().position(owns)
    }

    #[inline]
    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    #[inline]
    fn card(&self, node: usize) -> PortId {
        self.cards[node].expect("the node has no InfiniBand port")
    }

    fn card_ports(&self) -> std::ops::Range<PortId> {
        switch::port_id(self.switches.len(), 0)..self.ports.len()
    }

    /// Tells a card whose driver has its port open.
    fn raise(&mut self, id: PortId, event: PortEvent) {
        if let Owner::Card(node) = self.ports[id].owner
            && self.ports[id].is_open
        {
            self.outputs.push_back(Output::Event { node, event });
        }
    }
}

impl Message {
    /// A version 1 request.
    pub fn request(class: Class, method: Method, attribute: u16) -> Self {
        Self::default()
            .with_base_version(1)
            .with_class(class)
            .with_class_version(if class == Class::ADMINISTRATION { 2 } else { 1 })
            .with_method(method)
            .with_attribute(attribute)
    }

    /// The response to this request, with `fill` putting in what a success carries.
    fn response<T>(&self, result: Result<T, Status>, fill: fn(Self, T) -> Self) -> Self {
        let mut response = self.with_is_response(true).with_is_returning(false);
        if self.method() == Method::SET {
            response.set_method(Method::GET);
        }
        match result {
            Ok(data) => fill(response, data).with_status(Status::OK),
            Err(status) => response.with_status(status),
        }
    }

    /// Whether a request to an agent is a Set, as opposed to a Get.
    fn is_set(&self) -> Result<bool, Status> {
        match self.method() {
            _ if (self.base_version(), self.class_version()) != (1, 1) => Err(Status::BAD_VERSION),
            Method::GET => Ok(false),
            Method::SET => Ok(true),
            _ => Err(Status::UNSUPPORTED_METHOD),
        }
    }
}
