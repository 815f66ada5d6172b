//! Two minimal cards on one wire, whose queues are lists that a test fills.
//!
//! This reaches what no guest can yet provoke: loss, duplication and reordering.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use firmware_model::clock::{Task, Time};
use firmware_model::contract::Id;
use firmware_model::ethernet::{self, MacAddress};
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::roce::{Address, Encapsulation, RocePort};
use firmware_model::ib::*;
use firmware_model::keys::{Access, Key, Keys, Segment, Translation};
use firmware_model::lab::Settings;
use firmware_model::memory::{Mapping, Ram};
use firmware_model::pci::{Identity, Msix, RegisterMap};
use firmware_model::subnet::{Hca, PortEvent};
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context, Lab};

pub const MEMORY: usize = 4 << 20;
/// Covers all of a card's memory.
pub const KEY: u32 = 0x200;
pub const MTU: u32 = 256;
const QP: u32 = 0x10;

/// A length and an extra.
type Message = (u32, Extra);

pub struct Queues {
    keys: Keys,
    port: RocePort,
    pub counters: Counters,
    pub sends: VecDeque<SendRequest>,
    pub receives: VecDeque<ReceiveRequest>,
    pub sent: Vec<(u32, Result<(), Status>)>,
    pub received: Vec<(u32, Result<Message, Status>)>,
    pub events: Vec<QpEvent>,
    /// States to move through at the next doorbell.
    moves: Vec<State>,
}

impl Adapter for Queues {
    fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    fn roce_port(&mut self) -> Option<&mut RocePort> {
        Some(&mut self.port)
    }

    fn members(&self, _: Gid) -> Vec<u32> {
        Vec::new()
    }

    fn counters(&mut self, _: u8) -> &mut Counters {
        &mut self.counters
    }

    fn next_send(&mut self, _: &mut Context, _: u32) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self, _: &mut Context, _: u32, _: Option<u32>) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn xrc_queue_pd(&mut self, _: u32, _: u32) -> Option<u32> {
        Some(0)
    }

    fn execute(&mut self, _: &mut Context, _: u32, _: &SendRequest) -> Result<(), Status> {
        self.keys.get_mut(KEY >> 8).unwrap().valid = false;
        Ok(())
    }

    fn complete_send(
        &mut self,
        _: &mut Context,
        _: u32,
        request: &SendRequest,
        result: Result<(), Status>,
    ) {
        self.sent.push((request.tag, result));
    }

    fn complete_receive(
        &mut self,
        _: &mut Context,
        _: u32,
        request: &ReceiveRequest,
        result: Result<Received, Status>,
    ) {
        self.received.push((
            request.tag,
            result.map(|received| (received.length, received.extra)),
        ));
    }

    fn raise(&mut self, _: &mut Context, _: u32, event: QpEvent) {
        self.events.push(event);
    }
}

struct TestCard {
    engine: Engine,
    queues: Arc<Mutex<Queues>>,
}

impl Card for TestCard {
    fn identity(&self) -> Identity {
        let msix = Msix {
            vectors: 1,
            bar: 0,
            table_offset: 0,
            pending_offset: 0,
        };
        Identity {
            vendor: 1,
            device: 1,
            subsystem: 0,
            revision: 0,
            class: 0,
            bars: &[],
            msix,
            has_intx: false,
            express: None,
            vendor_registers: &[],
            registers: &RegisterMap {
                is_big_endian: false,
                named: &[],
            },
        }
    }

    fn read(&mut self, _: &mut Context, _: u8, _: u64, _: usize) -> u64 {
        self.engine.get(QP).unwrap().state() as u64
    }

    fn write(&mut self, cx: &mut Context, _: u8, _: u64, _: &[u8]) {
        let queues = &mut *self.queues.lock().unwrap();
        let attributes = self.engine.get(QP).unwrap().attributes;
        for state in std::mem::take(&mut queues.moves) {
            self.engine.modify(cx, queues, QP, attributes, state);
        }
        self.engine.ring(cx, queues, QP);
    }

    fn hca(&self) -> Option<Hca> {
        None
    }

    fn reset(&mut self) {}

    fn port_changed(&mut self, _: &mut Context, _: PortEvent) {}

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        let Some(train) = frame.train() else {
            return;
        };
        self.engine
            .receive(cx, &mut *self.queues.lock().unwrap(), &train);
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        let Task::Transport(task) = task else {
            unreachable!()
        };
        self.engine.run(cx, &mut *self.queues.lock().unwrap(), task);
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        self.engine.resume(
            cx,
            &mut *self.queues.lock().unwrap(),
            *step.downcast().unwrap(),
        );
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        Vec::new()
    }

    fn blank_event(&self, _: &str) -> Option<Box<dyn Step>> {
        None
    }

    fn faults(&self) -> &'static [Fault] {
        &[]
    }

    fn suffer(&mut self, _: &mut Context, _: Fault) {}

    fn object_types(&self) -> &'static [&'static str] {
        &[]
    }

    fn inspect(&self, _: Id) -> Option<Readings> {
        None
    }

    fn counters(&self) -> Counters {
        self.queues.lock().unwrap().counters.clone()
    }
}

pub struct Rig {
    pub lab: Lab,
    pub now: Time,
    queues: [Arc<Mutex<Queues>>; 2],
}

/// PSNs start just short of their wrap.
pub fn connected(service: Service) -> Attributes {
    Attributes {
        service,
        pd: Some(0),
        receive_queue: if service == Service::Xrc {
            ReceiveQueue::XrcDomain(0)
        } else {
            ReceiveQueue::Own
        },
        access: Access::all(),
        mtu: MTU,
        longest_message: 1 << 30,
        remote_qp: QP,

        send_psn: 0xff_fff0,
        receive_psn: 0xff_fff0,
        ack_timeout: 8,
        retry_count: 7,
        rnr_retry: 7,
        min_rnr_timer: 12,
        initiator_depth: 4,
        responder_depth: 4,
        ..Attributes::default()
    }
}

impl Rig {
    pub fn new(attributes: Attributes, encapsulation: Encapsulation) -> Self {
        Self::with(Settings::default(), attributes, encapsulation)
    }

    pub fn with(settings: Settings, attributes: Attributes, encapsulation: Encapsulation) -> Self {
        let address = |node: usize| {
            let gid = Gid::from(std::net::IpAddr::from([192, 0, 2, node as u8 + 1]));
            Address {
                gid,
                mac: MacAddress([2, 0, 0, 0, 0, node as u8]),
                vlan_id: Some(5),
                encapsulation,
            }
        };
        let mut lab = Lab::new(settings);
        let queues = [0, 1].map(|node| {
            let mut keys = Keys::new(KEY >> 8..16);
            let key = Key {
                valid: true,
                access: Access::all(),
                length: Some(MEMORY as u64),
                ..Key::default()
            };
            keys.insert(key, Translation::Physical);
            let mut port = RocePort::new(ethernet::Port::new(9000));
            port.set_address(0, Some(address(node)));
            let moves = vec![State::Init, State::ReadyToReceive, State::ReadyToSend];
            let (counters, sends, receives, sent, received, events) = Default::default();
            let queues = Arc::new(Mutex::new(Queues {
                keys,
                port,
                counters,
                sends,
                receives,
                sent,
                received,
                events,
                moves,
            }));

            let peer = address(1 - node);
            let path = Path {
                destination_mac: peer.mac,
                destination_gid: peer.gid,
                ..Path::default()
            };
            let mut engine = Engine::new(QP..QP + 1);
            engine.create(None, Attributes { path, ..attributes });
            lab.add_card(
                Box::new(TestCard {
                    engine,
                    queues: queues.clone(),
                }),
                0,
            );
            let backing = Some((Ram::anonymous(MEMORY).unwrap(), 0));
            lab.memory(node)
                .map(Mapping {
                    address: 0,
                    size: MEMORY as u64,
                    backing,
                    writable: true,
                })
                .unwrap();
            lab.memory(node).set_bus_master(true);
            lab.write_bar(node, 0, 0, &[0]);
            queues
        });
        Self {
            lab,
            now: Time::ZERO,
            queues,
        }
    }

    /// Adds a rule as a fault file has it.
    pub fn rule(&mut self, yaml: &str) {
        self.lab.add_rule(serde_saphyr::from_str(yaml).unwrap());
    }

    pub fn card(&self, node: usize) -> MutexGuard<'_, Queues> {
        self.queues[node].lock().unwrap()
    }

    pub fn state(&mut self, node: usize) -> u8 {
        let mut state = [0];
        self.lab.read_bar(node, 0, 0, &mut state);
        state[0]
    }

    pub fn move_to(&mut self, node: usize, state: State) {
        self.card(node).moves.push(state);
        self.lab.write_bar(node, 0, 0, &[0]);
    }

    /// Posts a signalled request on card 0.
    pub fn post(&mut self, tag: u32, operation: Operation, address: u64, length: u32) {
        self.card(0).sends.push_back(SendRequest {
            tag,
            name: "TEST",
            operation,
            segments: [Segment {
                key: Some(KEY),
                address,
                length,
            }][..]
                .into(),
            signaled: true,
            solicited: false,
            fence: false,
            destination: None,
            xrc_queue: 0,
        });
        self.lab.write_bar(0, 0, 0, &[0]);
    }

    /// Posts a receive on card 1.
    pub fn post_receive(&mut self, tag: u32, address: u64, length: u32) {
        let segments = [Segment {
            key: Some(KEY),
            address,
            length,
        }][..]
            .into();
        self.card(1).receives.push_back(ReceiveRequest {
            tag,
            shared: None,
            pd: 0,
            segments,
            inline_limit: 0,
            skipped: 0,
            failure: None,
        });
    }

    pub fn read(&mut self, node: usize, address: u64, length: u32) -> Vec<u8> {
        let mut data = vec![0; length as usize];
        self.lab.memory(node).read(address, &mut data).unwrap();
        data
    }

    /// Lets `duration` pass on the device clock.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.lab.advance(self.now);
        while let Some(due) = self.lab.next_due().filter(|&due| due <= end) {
            self.lab.advance(due);
            self.lab.run();
        }
        self.now = end;
        self.lab.advance(end);
    }
}
