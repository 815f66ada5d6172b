//! Cables, the states of the ports at their ends, and the traps that tell a manager of changes.

use super::defs::{Class, Message, Method, Notice, PhysicalState, SmpAttribute, State};
use super::port::{Owner, PortId};
use super::switch::port_id;
use super::{Datagram, PortEvent, SWITCH_PORTS, Subnet};

const LINK_STATE_TRAP: u16 = 128;
const CAPABILITY_TRAP: u16 = 144;
const URGENT: u8 = 1;
const INFORMATIONAL: u8 = 4;

impl Subnet {
    pub(super) fn free_port(&self, switch: usize) -> PortId {
        (1..=SWITCH_PORTS as u8)
            .map(|number| port_id(switch, number))
            .find(|&id| self.ports[id].peer.is_none())
            .expect("the switch has no free port")
    }

    pub(super) fn plug(&mut self, end: PortId, switch: usize) {
        // Taken before the search, in case both ends are on one switch.
        self.ports[end].peer = Some(end);
        let other = self.free_port(switch);
        self.ports[end].peer = Some(other);
        self.ports[other].peer = Some(end);
        self.retrain(end);
    }

    /// Takes a link down, and up again to Init if both ends are willing.
    pub(super) fn retrain(&mut self, id: PortId) {
        let Some(peer) = self.ports[id].peer else {
            return self.drop_link(id);
        };
        let ends = [id, peer];
        let had_link = self.ports[id].has_link();
        ends.into_iter().for_each(|end| self.drop_link(end));

        let [one, other] = ends.map(|end| &self.ports[end]);
        let has_link = one.is_open && other.is_open && !one.is_disabled && !other.is_disabled;
        let speed = one.top_speed().min(other.top_speed());
        let mtu = one.info.mtu_cap().min(other.info.mtu_cap());
        if has_link {
            for end in ends {
                let port = &mut self.ports[end];
                port.set_speed(speed);
                port.info.set_neighbor_mtu(mtu);
                port.info.set_state(State::INIT);
                port.info.set_physical_state(PhysicalState::LINK_UP);
            }
        }
        if had_link || has_link {
            self.manage_link(ends);
            ends.into_iter().for_each(|end| self.report_link(end));
        }
    }

    fn drop_link(&mut self, id: PortId) {
        if self.ports[id].is_active() {
            self.raise(id, PortEvent::Down);
        }
        let port = &mut self.ports[id];
        port.counters.link_downed += u64::from(port.has_link());
        port.info.set_state(State::DOWN);
        port.info.set_physical_state(match port.is_disabled {
            true => PhysicalState::DISABLED,
            false => PhysicalState::POLLING,
        });
    }

    pub(super) fn activate(&mut self, id: PortId) {
        if self.ports[id].has_link() && !self.ports[id].is_active() {
            self.ports[id].info.set_state(State::ACTIVE);
            self.raise(id, PortEvent::Active);
        }
    }

    fn report_link(&mut self, id: PortId) {
        if let Owner::Switch(switch, _) = self.ports[id].owner {
            self.switches[switch].info.set_port_state_change(true);
            let issuer = port_id(switch, 0);
            let notice = Notice::default()
                .with_severity(URGENT)
                .with_trap(LINK_STATE_TRAP)
                .with_switch_lid(self.ports[issuer].lid());
            self.send_trap(issuer, notice);
        }
    }

    /// This is how a running manager learns that another has started.
    pub(super) fn report_capabilities(&mut self, id: PortId) {
        let notice = Notice::default()
            .with_severity(INFORMATIONAL)
            .with_trap(CAPABILITY_TRAP)
            .with_port_lid(self.ports[id].lid())
            .with_capabilities(self.ports[id].info.capabilities());
        self.send_trap(id, notice);
    }

    /// Sends it once. The built-in manager sees every change by itself.
    fn send_trap(&mut self, issuer: PortId, notice: Notice) {
        let port = &self.ports[issuer];
        let (lid, sm_lid) = (port.lid(), port.info.sm_lid());
        if self.manager.is_master || sm_lid == 0 {
            return;
        }
        let notice = notice
            .with_is_generic(true)
            .with_producer(port.node_info().node_type())
            .with_issuer_lid(lid);
        self.traps_sent += 1;
        let trap = Message::request(Class::LID_ROUTED, Method::TRAP, SmpAttribute::NOTICE.0)
            .with_transaction(self.traps_sent)
            .with_smp_data(notice.0);
        self.originate(issuer, Datagram::smp(lid, sm_lid, trap));
    }
}
