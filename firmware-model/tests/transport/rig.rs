//! Three minimal cards on one wire. Cards 0 and 1 are connected, and card 2 has the same QP and key.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use firmware_model::Lab;
use firmware_model::clock::Time;
use firmware_model::ethernet::{self, MacAddress};
use firmware_model::ib::roce::{Address, Encapsulation, RocePort};
use firmware_model::ib::*;
use firmware_model::iwarp::{Flow, Offload};
use firmware_model::keys::{Access, Key, Keys, Segment, Segments, Translation};
use firmware_model::lab::Settings;
use firmware_model::memory::{Mapping, Ram};

use crate::card::{Queues, TestCard};

pub const MEMORY: usize = 512 << 10;
/// Covers all of a card's memory.
pub const KEY: u32 = 0x200;
pub const MTU: u32 = 256;
pub const QP: u32 = 0x10;
/// Where a test sees the memory again, whatever it has unmapped.
const MIRROR: u64 = 1 << 32;

pub struct Rig {
    pub lab: Lab,
    pub now: Time,
    queues: [Arc<Mutex<Queues>>; 3],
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

fn peer(node: usize) -> usize {
    usize::from(node == 0)
}

fn mac(node: usize) -> MacAddress {
    MacAddress([2, 0, 0, 0, 0, node as u8])
}

fn ip(node: usize) -> IpAddr {
    [192, 0, 2, node as u8 + 1].into()
}

pub fn segment(address: u64, length: u32) -> Segment {
    Segment {
        key: Some(KEY),
        address,
        length,
    }
}

/// It is signalled.
pub fn request(tag: u32, operation: Operation, segments: Segments) -> SendRequest {
    SendRequest {
        tag,
        name: "TEST",
        operation,
        segments,
        signaled: true,
        solicited: false,
        fence: false,
        destination: None,
        xrc_queue: 0,
    }
}

impl Rig {
    pub fn new(attributes: Attributes, encapsulation: Encapsulation) -> Self {
        Self::with(Settings::default(), attributes, encapsulation)
    }

    pub fn with(settings: Settings, attributes: Attributes, encapsulation: Encapsulation) -> Self {
        let mut rig = Self::unconnected(settings, attributes, encapsulation);
        for node in 0..3 {
            for state in [State::Init, State::ReadyToReceive, State::ReadyToSend] {
                rig.move_to(node, state);
            }
        }
        rig.run_for(Duration::ZERO);
        rig
    }

    /// Sequence numbers start just short of their wrap. Each end expects `ahead` more than its peer sends.
    pub fn iwarp(settings: Settings, ahead: u32) -> Self {
        let mut rig = Self::unconnected(settings, Attributes::default(), Encapsulation::V2Ipv4);
        for node in 0..3 {
            let flow = Flow {
                source_mac: mac(node),
                destination_mac: mac(peer(node)),
                vlan: None,
                source: (ip(node), 1).into(),
                destination: (ip(peer(node)), 1).into(),
                traffic_class: 0,
                hop_limit: 1,
            };
            rig.card(node).offload = Some(Offload {
                flow,
                mss: 2 * MTU as u16,
                send_next: u32::MAX - 1000,
                send_window: 32 << 10,
                send_scale: 0,
                receive_next: (u32::MAX - 1000).wrapping_add(ahead),
                receive_window: 32 << 10,
                receive_scale: 0,
                retries: 15,
                outbound_reads: 4,
                inbound_reads: 4,
                pd: 0,
            });
            rig.lab.write_bar(node, 0, 0, &[0]);
        }
        rig
    }

    fn unconnected(
        settings: Settings,
        attributes: Attributes,
        encapsulation: Encapsulation,
    ) -> Self {
        let mut lab = Lab::new(settings);
        let queues = [0, 1, 2].map(|node| {
            let mut keys = Keys::new(KEY >> 8..16);
            let key = Key {
                valid: true,
                access: Access::all(),
                length: Some(MEMORY as u64),
                ..Key::default()
            };
            keys.insert(key, Translation::Physical);
            let mut port = RocePort::new(ethernet::Port::new(9000));
            let address = Address {
                gid: ip(node).into(),
                mac: mac(node),
                vlan_id: Some(5),
                encapsulation,
            };
            port.set_address(0, Some(address));
            let queues = Arc::new(Mutex::new(Queues::new(keys, port)));

            let path = Path {
                destination_mac: mac(peer(node)),
                destination_gid: ip(peer(node)).into(),
                ..Path::default()
            };
            let mut card = TestCard {
                engine: Engine::new(QP..QP + 1),
                iwarp: Default::default(),
                queues: queues.clone(),
            };
            card.engine.create(None, Attributes { path, ..attributes });
            lab.add_card(Box::new(card), 0);
            let ram = Ram::anonymous(MEMORY).unwrap();
            for address in [0, MIRROR] {
                let mapping = Mapping {
                    address,
                    size: MEMORY as u64,
                    backing: Some((ram.clone(), 0)),
                    writable: true,
                };
                lab.memory(node).map(mapping).unwrap();
            }
            lab.memory(node).set_bus_master(true);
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
        self.post_request(request(tag, operation, [segment(address, length)].into()));
    }

    pub fn post_request(&mut self, request: SendRequest) {
        self.card(0).sends.push_back(request);
        self.lab.write_bar(0, 0, 0, &[0]);
    }

    /// Posts a receive on card 1.
    pub fn post_receive(&mut self, tag: u32, address: u64, length: u32) {
        self.card(1).receives.push_back(ReceiveRequest {
            tag,
            segments: [segment(address, length)].into(),
            ..ReceiveRequest::default()
        });
    }

    pub fn read(&mut self, node: usize, address: u64, length: u32) -> Vec<u8> {
        let mut data = vec![0; length as usize];
        self.lab
            .memory(node)
            .read(MIRROR + address, &mut data)
            .unwrap();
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
