//! How packets cross the fabric: by the switches' tables, or along a directed route.

use smallvec::SmallVec;

use super::defs::{
    Class, DEFAULT_PKEY, FIRST_MULTICAST_LID, FULL_MEMBER, Message, Method, PERMISSIVE_LID,
    QP1_QKEY,
};
use super::port::{Owner, Port, PortId};
use super::switch::{checked_port_id, port_id};
use super::{Datagram, Global, Output, Subnet};

/// From the local route header to the invariant CRC.
const MAD_PACKET_BYTES: usize = 8 + 12 + 8 + 256 + 4;
const GLOBAL_HEADER_BYTES: usize = 40;
const MAX_HOPS: u8 = 63;

/// What links and switches see of some packets on their way.
#[derive(Clone, Copy)]
struct Load {
    dlid: u16,
    packets: u64,
    bytes: u64,
    /// Subnet management packets cross links that are not yet active.
    is_smp: bool,
}

impl Load {
    #[inline]
    fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.dlid)
    }

    #[inline]
    fn may_use(&self, port: &Port) -> bool {
        port.is_active() || (self.is_smp && port.has_link())
    }
}

/// A datagram on its way.
struct Transit {
    datagram: Datagram,
    bytes: usize,
    is_from_fabric: bool,
}

impl Transit {
    fn from_fabric(datagram: Datagram) -> Self {
        Self {
            bytes: MAD_PACKET_BYTES + datagram.global.map_or(0, |_| GLOBAL_HEADER_BYTES),
            datagram,
            is_from_fabric: true,
        }
    }

    fn load(&self) -> Load {
        Load {
            dlid: self.datagram.dlid,
            packets: 1,
            bytes: self.bytes as u64,
            is_smp: self.datagram.destination_qp == 0,
        }
    }
}

impl Datagram {
    pub(super) fn smp(slid: u16, dlid: u16, message: Message) -> Self {
        Self {
            slid,
            dlid,
            sl: 0,
            global: None,
            pkey: DEFAULT_PKEY,
            source_qp: 0,
            destination_qp: 0,
            qkey: 0,
            mad: message.0,
        }
    }

    fn reply(&self, slid: u16, message: Message) -> Self {
        Self {
            slid,
            dlid: self.slid,
            global: self.global.map(|global| Global {
                source: global.destination,
                destination: global.source,
                ..global
            }),
            pkey: self.pkey | FULL_MEMBER,
            source_qp: self.destination_qp,
            destination_qp: self.source_qp,
            mad: message.0,
            ..*self
        }
    }
}

impl Subnet {
    /// Carries a card's packets for any QP but 0 and 1, and adds the cards that they reach to `to`.
    #[inline]
    pub fn forward(
        &mut self,
        from: usize,
        dlid: u16,
        packets: u64,
        wire_bytes: usize,
        to: &mut SmallVec<usize, 4>,
    ) {
        let load = Load {
            dlid,
            packets,
            bytes: wire_bytes as u64,
            is_smp: false,
        };
        self.leave(self.card(from), load, &mut 0, &mut |owner| {
            if let Owner::Card(node) = owner {
                to.push(node);
            }
        });
    }

    /// Carries a card's packet for QP0 or QP1, and whatever the fabric answers.
    pub fn send_datagram(&mut self, from: usize, datagram: Datagram, wire_bytes: usize) {
        let transit = Transit {
            datagram,
            bytes: wire_bytes,
            is_from_fabric: false,
        };
        self.send(self.card(from), transit);
    }

    /// Sends a datagram that an agent made, from a card's port or a switch's port 0.
    pub(super) fn originate(&mut self, from: PortId, datagram: Datagram) {
        self.send(from, Transit::from_fabric(datagram));
    }

    /// Starts a directed route at a switch.
    pub(super) fn originate_directed(&mut self, switch: usize, smp: Message) {
        let datagram = Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID, smp);
        self.direct(switch, 0, Transit::from_fabric(datagram));
    }

    /// Takes packets over one link, and returns the port at its other end.
    #[inline]
    fn cross(&mut self, exit: PortId, load: Load) -> Option<PortId> {
        let is_usable = |id: PortId| load.may_use(&self.ports[id]);
        let peer = self.ports[exit].peer;
        let Some(peer) = peer.filter(|&peer| is_usable(exit) && is_usable(peer)) else {
            self.ports[exit].counters.discards += load.packets;
            return None;
        };
        let (packets, bytes, is_multicast) = (load.packets, load.bytes, load.is_multicast());
        let sent = &mut self.ports[exit].counters.sent;
        sent.add(packets, bytes, is_multicast);
        let received = &mut self.ports[peer].counters.received;
        received.add(packets, bytes, is_multicast);
        Some(peer)
    }

    /// Follows the tables from a port's link onwards. `arrive` gets each card that the packets
    /// reach, and each switch that they are meant for, with the port by which they came in.
    fn leave(&mut self, exit: PortId, load: Load, seen: &mut u64, arrive: &mut impl FnMut(Owner)) {
        let Some(peer) = self.cross(exit, load) else {
            return;
        };
        match self.ports[peer].owner {
            Owner::Switch(switch, entry) => self.relay(switch, entry, load, seen, arrive),
            card if load.is_multicast() || self.ports[peer].owns_lid(load.dlid) => arrive(card),
            Owner::Card(_) => {}
        }
    }

    /// A guest can program loops, so `seen` has a bit for each switch, and none relays twice.
    fn relay(
        &mut self,
        switch: usize,
        entry: u8,
        load: Load,
        seen: &mut u64,
        arrive: &mut impl FnMut(Owner),
    ) {
        if self.ports[port_id(switch, 0)].owns_lid(load.dlid) {
            return arrive(Owner::Switch(switch, entry));
        }
        let is_looping = *seen & 1 << switch != 0;
        *seen |= 1 << switch;
        let mut exits = self.switches[switch].exits(load.dlid) & !(1 << entry | 1);
        if is_looping || (exits == 0 && !load.is_multicast()) {
            self.ports[port_id(switch, entry)].counters.relay_errors += load.packets;
            return;
        }
        while let Some(number) = exits.lowest_one() {
            let exit = port_id(switch, number as u8);
            exits &= exits - 1;
            self.leave(exit, load, seen, arrive);
        }
    }

    fn send(&mut self, from: PortId, transit: Transit) {
        let load = transit.load();
        let mut reached = None;
        let mut arrive = |owner| reached = Some(owner);
        match self.ports[from].owner {
            _ if load.is_smp && load.dlid == PERMISSIVE_LID => return self.hop(from, transit),
            // QP0 and QP1 belong to no group.
            _ if load.dlid >= FIRST_MULTICAST_LID => {}
            own if self.ports[from].owns_lid(load.dlid) => arrive(own),
            Owner::Card(_) => self.leave(from, load, &mut 0, &mut arrive),
            Owner::Switch(switch, _) => self.relay(switch, 0, load, &mut 0, &mut arrive),
        }
        if let Some(owner) = reached {
            self.deliver(owner, transit);
        }
    }

    /// Gives a datagram to whoever is at the other end of a link.
    fn hop(&mut self, exit: PortId, transit: Transit) {
        if let Some(peer) = self.cross(exit, transit.load()) {
            self.deliver(self.ports[peer].owner, transit);
        }
    }

    fn deliver(&mut self, to: Owner, transit: Transit) {
        let datagram = &transit.datagram;
        let is_directed = Message(datagram.mad).class() == Class::DIRECTED_ROUTE;
        match to {
            Owner::Card(node) => self.outputs.push_back(Output::Datagram {
                node,
                datagram: transit.datagram,
                is_from_fabric: transit.is_from_fabric,
            }),
            Owner::Switch(switch, entry) if is_directed && datagram.destination_qp == 0 => {
                self.direct(switch, entry, transit);
            }
            Owner::Switch(switch, entry) => {
                if let Some(answer) = self.ask_switch(switch, entry, datagram) {
                    let own = port_id(switch, 0);
                    self.originate(own, datagram.reply(self.ports[own].lid(), answer));
                }
            }
        }
    }

    /// Responses are never answered, so no two agents can keep each other busy.
    fn ask_switch(&mut self, switch: usize, entry: u8, datagram: &Datagram) -> Option<Message> {
        let (own, request) = (port_id(switch, 0), Message(datagram.mad));
        if request.is_response() || matches!(request.method(), Method::TRAP | Method::TRAP_REPRESS)
        {
            return None;
        }
        match (datagram.destination_qp, request.class()) {
            (0, Class::LID_ROUTED | Class::DIRECTED_ROUTE) => {
                Some(self.answer_smp(own, entry, &request))
            }
            _ if datagram.qkey != QP1_QKEY => None,
            (1, Class::PERFORMANCE) => Some(self.answer_performance(own, &request)),
            (1, Class::ADMINISTRATION) if self.ports[own].runs_manager() => {
                Some(self.administer(datagram.slid, &request))
            }
            _ => None,
        }
    }

    /// One switch's part in a directed route, which may begin and end with a stretch by LID.
    /// The hop pointer only rises on the way out and only falls on the way back, so it ends.
    fn direct(&mut self, switch: usize, entry: u8, mut transit: Transit) {
        let mut smp = Message(transit.datagram.mad);
        let (pointer, count) = (smp.hop_pointer(), smp.hop_count());
        if count > MAX_HOPS || pointer > count + 1 {
            return;
        }
        if smp.is_returning() {
            if let Some(pointer) = pointer.checked_sub(1) {
                smp.set_hop_pointer(pointer);
                match pointer {
                    0 => self.pass_by_lid(switch, smp.dr_slid(), smp, transit),
                    _ => self.pass(
                        switch,
                        smp.return_path()[usize::from(pointer)],
                        smp,
                        transit,
                    ),
                }
            }
            return;
        }

        if (1..=count).contains(&pointer) {
            let mut path = smp.return_path();
            path[usize::from(pointer)] = entry;
            smp.set_return_path(path);
        }
        smp.set_hop_pointer(count.min(pointer) + 1);
        if pointer < count {
            let exit = smp.initial_path()[usize::from(pointer) + 1];
            return self.pass(switch, exit, smp, transit);
        }
        if pointer == count && smp.dr_dlid() != PERMISSIVE_LID {
            return self.pass_by_lid(switch, smp.dr_dlid(), smp, transit);
        }

        transit.datagram.mad = smp.0;
        let Some(answer) = self.ask_switch(switch, entry, &transit.datagram) else {
            return;
        };
        let (answer, asker) = (answer.with_is_returning(true), transit.datagram.slid);
        let back = Transit::from_fabric(Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID, answer));
        match pointer == count {
            true => self.direct(switch, entry, back),
            false => self.pass_by_lid(switch, asker, answer, back),
        }
    }

    fn pass(&mut self, switch: usize, exit: u8, smp: Message, transit: Transit) {
        let datagram = Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID, smp);
        if let Some(exit) = checked_port_id(switch, exit) {
            self.hop(
                exit,
                Transit {
                    datagram,
                    ..transit
                },
            );
        }
    }

    /// With the permissive LID, the route ends here: it was the built-in manager's.
    fn pass_by_lid(&mut self, switch: usize, dlid: u16, smp: Message, transit: Transit) {
        let own = port_id(switch, 0);
        let datagram = Datagram::smp(self.ports[own].lid(), dlid, smp);
        if dlid != PERMISSIVE_LID {
            self.send(
                own,
                Transit {
                    datagram,
                    ..transit
                },
            );
        }
    }
}
