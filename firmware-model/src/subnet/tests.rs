//! Drives a subnet as cards and their guests' kernels would.

use smallvec::SmallVec;

use super::defs::*;
use super::groups::BROADCAST_GID;
use super::*;
use crate::layout::zero_extended;

const OLD: Hca = Hca {
    guid: 0,
    description: "old",
    device_id: 0x5a44,
    revision: 0xa1,
    mtu: 2048,
    speed: Speed::Sdr,
    pkeys: 64,
    gids: 32,
};
const NEW: Hca = Hca {
    mtu: 4096,
    speed: Speed::Edr,
    ..OLD
};

/// Three switches in a ring, whose ports 1 and 2 hold the cables. Switch n has node n on port 3,
/// and the last has node 3 too. Only node 1 is old. Switches have LIDs 1 to 3, and nodes 4 to 7.
fn ring(has_manager: bool) -> Subnet {
    let mut subnet = Subnet::new(&Topology {
        switches: ["a", "b", "c"].map(String::from).into(),
        cables: vec![(0, 1), (1, 2), (2, 0)],
        has_manager,
    });
    for (node, hca) in [NEW, OLD, NEW, NEW].into_iter().enumerate() {
        let guid = 0x100 * (node as u64 + 1);
        subnet.attach(node, Hca { guid, ..hca }, node.min(2));
        subnet.set_link(node, true);
    }
    subnet.settle();
    subnet
}

/// What the cards were given, less the Gets and Sets that their agents answered.
#[derive(Default)]
struct Arrivals {
    messages: Vec<(usize, Message)>,
    events: Vec<(usize, PortEvent)>,
}

fn get(attribute: SmpAttribute, modifier: u32) -> Message {
    Message::request(Class::LID_ROUTED, Method::GET, attribute.0).with_modifier(modifier)
}

fn set(attribute: SmpAttribute, modifier: u32, data: &[u8]) -> Message {
    let request = get(attribute, modifier).with_method(Method::SET);
    request.with_smp_data(zero_extended(data))
}

/// As it leaves a card: `path` has the switches' ports.
fn directed(smp: Message, path: &[u8]) -> Message {
    smp.with_class(Class::DIRECTED_ROUTE)
        .with_hop_pointer(1)
        .with_hop_count(path.len() as u8 + 1)
        .with_initial_path(zero_extended(&[&[0, 1], path].concat()))
        .with_dr_slid(PERMISSIVE_LID)
        .with_dr_dlid(PERMISSIVE_LID)
}

fn datagram(slid: u16, dlid: u16, message: Message) -> Datagram {
    let qp = !matches!(message.class(), Class::LID_ROUTED | Class::DIRECTED_ROUTE) as u32;
    Datagram {
        source_qp: qp,
        destination_qp: qp,
        qkey: QP1_QKEY,
        ..Datagram::smp(slid, dlid, message)
    }
}

impl Subnet {
    fn settle(&mut self) -> Arrivals {
        let mut arrivals = Arrivals::default();
        while let Some(output) = self.next_output() {
            match output {
                Output::Event { node, event } => arrivals.events.push((node, event)),
                Output::Datagram { node, datagram, .. } => {
                    arrivals
                        .messages
                        .extend(self.relay_to_agent(node, datagram));
                }
            }
        }
        arrivals
    }

    fn relay_to_agent(&mut self, node: usize, asked: Datagram) -> Option<(usize, Message)> {
        let request = Message(asked.mad);
        let is_for_agent = request.is_set().is_ok();
        let Some(answer) = is_for_agent
            .then(|| self.local_mad(node, &asked.mad))
            .flatten()
        else {
            return Some((node, request));
        };
        let answer = Message(answer).with_is_returning(request.class() == Class::DIRECTED_ROUTE);
        self.send_datagram(node, datagram(asked.dlid, asked.slid, answer), 288);
        None
    }

    fn tell(&mut self, node: usize, dlid: u16, request: Message) -> Arrivals {
        self.send_datagram(node, datagram(self.port(node).lid(), dlid, request), 288);
        self.settle()
    }

    #[track_caller]
    fn ask(&mut self, node: usize, dlid: u16, request: Message) -> Message {
        let answers = self.tell(node, dlid, request).messages;
        assert!(
            matches!(answers[..], [(to, _)] if to == node),
            "{answers:?}"
        );
        answers[0].1
    }

    fn reached(&mut self, from: usize, dlid: u16) -> Vec<usize> {
        let mut nodes = SmallVec::new();
        self.forward(from, dlid, 1, 100, &mut nodes);
        nodes.sort();
        nodes.into_vec()
    }

    fn set_membership(
        &mut self,
        node: usize,
        method: Method,
        mgid: [u8; 16],
        state: u8,
    ) -> Message {
        let record = MemberRecord::default()
            .with_mgid(mgid)
            .with_port_gid(self.port(node).gid(0).unwrap())
            .with_join_state(state);
        let request = Message::request(Class::ADMINISTRATION, method, SaAttribute::MEMBER_RECORD.0)
            .with_component_mask(member::MGID | member::PORT_GID | member::JOIN_STATE)
            .with_sa_data(zero_extended(&record.0));
        self.ask(node, 1, request)
    }

    fn set_switch_port(&mut self, lid: u16, number: u32, state: PhysicalState) -> Arrivals {
        let info = PortInfo::default().with_physical_state(state);
        self.tell(0, lid, set(SmpAttribute::PORT_INFO, number, &info.0))
    }

    fn packets_in(&mut self, lid: u16, port: u8, method: Method, selection: u16) -> (u64, u64) {
        let query = PortCountersExtended::default()
            .with_port_select(port)
            .with_counter_select(selection);
        let attribute = PmaAttribute::PORT_COUNTERS_EXTENDED.0;
        let request = Message::request(Class::PERFORMANCE, method, attribute);
        let answer = self.ask(0, lid, request.with_pma_data(zero_extended(&query.0)));
        let counters = PortCountersExtended::read(&answer.pma_data());
        (counters.rcv_packets(), counters.rcv_data())
    }
}

#[test]
fn a_port_has_its_lid_from_power_on_and_is_active_once_opened() {
    let mut subnet = Subnet::default();
    subnet.attach(5, OLD, 0);
    assert_eq!((subnet.port(5).lid(), subnet.node_at(7)), (7, Some(5)));
    assert!(!subnet.port(5).is_active() && subnet.next_output().is_none());
    subnet.set_link(5, true);
    assert_eq!(subnet.settle().events, [(5, PortEvent::Active)]);
    assert_eq!(subnet.port(5).active_mtu(), 2048);
    subnet.set_link(5, false);
    assert!(!subnet.port(5).is_active() && subnet.next_output().is_none());
}

#[test]
fn with_no_manager_only_directed_routes_work() {
    let mut subnet = ring(false);
    assert_eq!(
        (subnet.port(1).lid(), subnet.port(1).info.state()),
        (0, State::INIT)
    );
    assert!(subnet.reached(0, 5).is_empty());

    for (path, guid, entry) in [(&[1][..], 0x0200_5357_0000_0002, 1), (&[1, 2, 4], 0x400, 1)] {
        let request = directed(get(SmpAttribute::NODE_INFO, 0), path);
        let answer = subnet.ask(0, PERMISSIVE_LID, request);
        let info = NodeInfo(answer.smp_data());
        assert_eq!((info.node_guid(), info.local_port()), (guid, entry));
        assert!(answer.is_returning() && answer.hop_pointer() == 1);
    }
    for dead_end in [0, 9, 37] {
        let request = directed(get(SmpAttribute::NODE_INFO, 0), &[dead_end]);
        assert!(subnet.tell(0, PERMISSIVE_LID, request).messages.is_empty());
    }
}

#[test]
fn a_directed_route_may_begin_by_lid() {
    let request = get(SmpAttribute::NODE_INFO, 0);
    let request = directed(request, &[]).with_initial_path(zero_extended(&[0, 4]));
    let answer = ring(true).ask(0, 3, request.with_hop_pointer(0).with_dr_slid(4));
    assert_eq!(NodeInfo(answer.smp_data()).node_guid(), 0x400);
}

#[test]
fn a_port_goes_through_armed_to_active() {
    let mut subnet = ring(false);
    let mut set_state = |state| {
        let info = PortInfo::default().with_gid_prefix(DEFAULT_PREFIX);
        let info = info.with_lid(9).with_state(state);
        let request = set(SmpAttribute::PORT_INFO, 1, &info.0);
        let status = Message(subnet.local_mad(0, &request.0).unwrap()).status();
        (status, subnet.settle().events)
    };
    assert_eq!(set_state(State::ACTIVE), (Status::BAD_VALUE, vec![]));
    assert_eq!(set_state(State::ARMED).1, [(0, PortEvent::LidChanged)]);
    assert_eq!(set_state(State::ACTIVE).1, [(0, PortEvent::Active)]);
    assert_eq!(set_state(State::DOWN).1, [(0, PortEvent::Down)]);
}

#[test]
fn traffic_takes_the_short_way_and_then_goes_round_a_dead_cable() {
    let mut subnet = ring(true);
    let over_cable = |subnet: &Subnet, number| {
        let counters = subnet.ports[switch::port_id(1, number)].counters;
        counters.received.packets
    };
    assert_eq!(subnet.reached(0, 5), [1]);
    assert_eq!((over_cable(&subnet, 1), over_cable(&subnet, 2)), (1, 0));
    subnet.set_switch_port(1, 1, PhysicalState::DISABLED);
    assert_eq!(subnet.reached(0, 5), [1]);
    assert_eq!((over_cable(&subnet, 1), over_cable(&subnet, 2)), (1, 1));
}

#[test]
fn a_card_hears_of_its_switch_port_being_turned_off_and_on() {
    let mut subnet = ring(true);
    let events = subnet.set_switch_port(2, 3, PhysicalState::DISABLED).events;
    assert_eq!(events, [(1, PortEvent::Down)]);
    assert!(subnet.reached(0, 5).is_empty());
    let events = subnet.set_switch_port(2, 3, PhysicalState::POLLING).events;
    assert_eq!(events, [(1, PortEvent::Active)]);
    assert_eq!(subnet.reached(0, 5), [1]);
}

#[test]
fn counters_follow_traffic_and_clear_one_by_one() {
    let mut subnet = ring(true);
    subnet.forward(2, 5, 10, 4000, &mut SmallVec::new());
    subnet.forward(3, 5, 5, 400, &mut SmallVec::new());
    assert_eq!(subnet.packets_in(3, 3, Method::GET, 0xff), (10, 1000));
    // The sum has the two queries too.
    assert_eq!(subnet.packets_in(3, 0xff, Method::GET, 0), (17, 1244));
    assert_eq!(subnet.packets_in(3, 3, Method::SET, 1 << 3), (0, 1000));
    assert_eq!(subnet.packets_in(5, 1, Method::GET, 0), (16, 1172));
}

#[test]
fn a_path_suits_both_its_ends() {
    let mut subnet = ring(true);
    let mut path_to = |node| {
        let dgid = subnet.port(node).gid(0).unwrap();
        let query = PathRecord::default().with_dgid(dgid);
        let request = Message::request(
            Class::ADMINISTRATION,
            Method::GET,
            SaAttribute::PATH_RECORD.0,
        )
        .with_component_mask(path::DGID)
        .with_sa_data(zero_extended(&query.0));
        let record = PathRecord::read(&subnet.ask(0, 1, request).sa_data());
        (record.slid(), record.dlid(), record.mtu(), record.rate())
    };
    assert_eq!(path_to(1), (4, 5, 4, 3));
    assert_eq!(path_to(2), (4, 6, 5, 16));
}

#[test]
fn multicast_reaches_each_other_receiving_member_once() {
    let mut subnet = ring(true);
    for node in [1, 2, 3] {
        subnet.set_membership(node, Method::SET, BROADCAST_GID, join::FULL);
    }
    subnet.set_membership(0, Method::SET, BROADCAST_GID, join::SEND_ONLY_FULL);
    assert_eq!(subnet.reached(0, FIRST_MULTICAST_LID), [1, 2, 3]);
    assert_eq!(subnet.reached(2, FIRST_MULTICAST_LID), [1, 3]);
    subnet.set_membership(1, Method::DELETE, BROADCAST_GID, join::FULL);
    subnet.reset(3);
    subnet.set_link(3, true);
    assert_eq!(subnet.reached(0, FIRST_MULTICAST_LID), [2]);
}

#[test]
fn groups_run_out_and_come_back() {
    let mut subnet = ring(true);
    let mgid = |index: u128| (0xff12 << 112 | index).to_be_bytes();
    let mut create = |index| subnet.set_membership(0, Method::SET, mgid(index), join::FULL);
    assert!((1..1024).all(|index| create(index).status() == Status::OK));
    assert_eq!(create(1024).status(), Status::NO_RESOURCES);
    subnet.set_membership(0, Method::DELETE, mgid(7), join::FULL);
    let answer = subnet.set_membership(1, Method::SET, mgid(1024), join::FULL);
    assert_eq!(MemberRecord::read(&answer.sa_data()).mlid(), 0xc007);
}

#[test]
fn loops_in_the_tables_end() {
    let mut subnet = ring(true);
    subnet.set_capabilities(0, capability::IS_SM);
    for (switch, onwards) in subnet.switches.iter_mut().zip([1, 2, 2]) {
        switch.linear[5] = onwards;
        switch.multicast[0] = switch::ALL_PORTS;
    }
    assert!(subnet.reached(0, 5).is_empty());
    assert_eq!(subnet.reached(0, FIRST_MULTICAST_LID), [1, 2, 3]);
}

#[test]
fn the_manager_stands_down_for_a_guests_and_takes_over_again() {
    let mut subnet = ring(true);
    let sm_info = |subnet: &mut Subnet| subnet.ask(0, 1, get(SmpAttribute::SM_INFO, 0)).status();
    assert_eq!(sm_info(&mut subnet), Status::OK);
    subnet.set_capabilities(0, capability::IS_SM);
    assert_eq!(sm_info(&mut subnet), Status::UNSUPPORTED_ATTRIBUTE);

    let moved = PortInfo::default().with_lid(40).with_sm_lid(4);
    let moved = moved.with_gid_prefix(DEFAULT_PREFIX);
    subnet.tell(0, 5, set(SmpAttribute::PKEY_TABLE, 1, &[0x80, 1]));
    subnet.tell(0, 5, set(SmpAttribute::PORT_INFO, 1, &moved.0));
    subnet.tell(0, 3, set(SmpAttribute::PORT_INFO, 0, &moved.with_lid(3).0));
    subnet.reset(3);
    subnet.set_link(3, true);
    let traps = subnet.settle().messages;
    let trap_number = |(to, trap): &(usize, Message)| (*to, Notice(trap.smp_data()).trap());
    assert_eq!(Vec::from_iter(traps.iter().map(trap_number)), [(0, 128); 2]);
    assert_eq!((subnet.port(1).lid(), subnet.port(3).lid()), (40, 0));

    subnet.reset(0);
    assert_eq!(subnet.port(1).lid(), 40, "only a packet may change it");
    let events = subnet.settle().events;
    let of = |node| Vec::from_iter(events.iter().filter(|it| it.0 == node).map(|it| it.1));
    use PortEvent::*;
    assert_eq!(of(1), [PkeysChanged, LidChanged, ClientReregister]);
    assert_eq!(of(2), [ClientReregister]);
    assert_eq!(of(3), [LidChanged, ClientReregister, Active]);
    assert_eq!(subnet.reached(1, 7), [3]);
}

#[test]
fn only_a_new_card_has_the_vendors_attribute_and_none_its_class() {
    let mut subnet = ring(true);
    let request = get(SmpAttribute::MELLANOX_PORT_INFO, 1);
    assert_eq!(subnet.ask(0, 6, request).status(), Status::OK);
    for lid in [2, 5] {
        let status = subnet.ask(0, lid, request).status();
        assert_eq!(status, Status::UNSUPPORTED_ATTRIBUTE);
    }
    assert_eq!(subnet.local_mad(0, &request.with_class(Class(9)).0), None);
}

#[test]
fn random_requests_leave_nothing_that_the_manager_cannot_repair() {
    seeds::run(200, &[], |random| {
        let mut subnet = ring(true);
        for _ in 0..300 {
            // Small values get past the checks more often than random bytes do.
            let limit = random.choice([1, 4, 255]).unwrap();
            let mut mad = Message(std::array::from_fn(|_| random.u8(..=limit)));
            let class = Class(random.choice([0x01, 0x03, 0x04, 0x81]).unwrap());
            let method = Method(random.choice([1, 2, 2, 0x15]).unwrap());
            let attribute = random.choice(
                [1, 0x35, 0x38]
                    .into_iter()
                    .chain(0x10..0x21)
                    .collect::<Vec<_>>(),
            );
            mad.0[..4].copy_from_slice(&Message::request(class, method, 0).0[..4]);
            mad.set_attribute(attribute.unwrap());
            mad.set_modifier(random.u32(..) & random.choice([3, 0xf003_0303, !0]).unwrap());
            mad.set_dr_dlid(random.choice([2, 5, PERMISSIVE_LID]).unwrap());
            let dlid = random
                .choice([0, 1, 2, 3, 5, 0xc000, PERMISSIVE_LID])
                .unwrap();
            subnet.tell(random.usize(..4), dlid, mad);
            assert!(subnet.reached(random.usize(..4), dlid).len() < 4);
        }
        // No manager turns a port on that somebody has turned off.
        for id in 0..subnet.ports.len() {
            if std::mem::take(&mut subnet.ports[id].is_disabled) {
                subnet.retrain(id);
            }
        }
        subnet.set_capabilities(0, capability::IS_SM);
        subnet.set_capabilities(0, 0);
        subnet.settle();
        assert!((1..4).all(|node| subnet.reached(0, 4 + node as u16) == [node]));
    });
}
