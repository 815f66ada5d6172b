//! The Mellanox InfiniHost family, as Linux's `ib_mthca` and rdma-core's `mthca` see it.

mod command;
pub mod defs;
mod events;
mod health;
mod queues;
mod registers;

use std::any::Any;

use firmware_model::clock::Task;
use firmware_model::contract::Id;
use firmware_model::ethernet::MacAddress;
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::{self, Engine};
use firmware_model::pci::Identity;
use firmware_model::subnet::{self, PortEvent};
use firmware_model::table::Table;
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context};

use command::firmware::Firmware;
use command::limits::{self, LOG_CQS, LOG_QPS, LOG_SRQS};
use command::memory::Memory;
use command::multicast::MulticastTable;
use command::{Command, CommandRegister, Reply};
use defs::*;
use events::{Event, EventQueues};
use queues::cq::{Completion, Cq};
use queues::qp::Qp;
use queues::srq::Srq;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Generation {
    /// MT23108: contexts in the card's own memory, and a doorbell for everything.
    Tavor,
    /// MT25208 in its mem-free mode: contexts and doorbell records in host memory.
    Arbel,
}

/// An InfiniHost with one port.
pub struct InfiniHost {
    mac: MacAddress,
    register: CommandRegister,
    doorbell_register: CommandRegister,
    /// The first dword of the error buffer.
    catastrophe: u32,
    latch: DoorbellLatch,
    firmware: Firmware,
    engine: Engine,
    hca: Hca,
}

/// The objects that commands make, by the numbers that the driver gave them. To the transport
/// engine, this is the card.
struct Hca {
    generation: Generation,
    memory: Memory,
    eqs: EventQueues,
    cqs: Table<Cq>,
    qps: Table<Qp>,
    srqs: Table<Srq>,
    multicast: MulticastTable,
    /// The numbers that CONF_SPECIAL_QP gave QP0 and QP1.
    special_qps: [Option<u32>; 2],
}

impl Hca {
    fn new(generation: Generation) -> Self {
        Self {
            generation,
            memory: Memory::new(generation),
            eqs: EventQueues::default(),
            cqs: Table::new(0..1 << LOG_CQS),
            qps: Table::new(0..1 << LOG_QPS),
            srqs: Table::new(0..1 << LOG_SRQS),
            multicast: MulticastTable::default(),
            special_qps: [None; 2],
        }
    }
}

impl InfiniHost {
    /// The card has no MAC address, but derives its GUIDs from this one.
    pub fn new(mac: MacAddress, generation: Generation) -> Self {
        Self {
            mac,
            register: CommandRegister::default(),
            doorbell_register: CommandRegister::default(),
            catastrophe: 0,
            latch: DoorbellLatch::default(),
            firmware: Firmware::default(),
            engine: Engine::new(0..1 << LOG_QPS),
            hca: Hca::new(generation),
        }
    }
}

impl Card for InfiniHost {
    fn identity(&self) -> Identity {
        registers::identity(self.hca.generation)
    }

    fn hca(&self) -> Option<subnet::Hca> {
        Some(limits::describe_port(
            self.hca.generation,
            node_guid(self.mac),
        ))
    }

    fn read(&mut self, _: &mut Context, bar: u8, offset: u64, size: usize) -> u64 {
        read_dwords(offset, size, |offset| self.read_register(bar, offset))
    }

    fn write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        self.write_register(cx, bar, offset, data);
    }

    fn reset(&mut self) {
        *self = Self::new(self.mac, self.hca.generation);
    }

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        if let Some(train) = frame.train() {
            self.engine.receive(cx, &mut self.hca, &train);
        }
    }

    /// The driver learns of the other changes by watching the SMPs that it relays.
    fn port_changed(&mut self, cx: &mut Context, event: PortEvent) {
        let subtype = match event {
            PortEvent::Active => PortChange::ACTIVE,
            PortEvent::Down => PortChange::DOWN,
            _ => return,
        };
        self.hca.raise_event(
            cx,
            Eqe::default()
                .with_event_type(EventType::PORT_CHANGE)
                .with_subtype(subtype)
                .with_port(1),
        );
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        if let Task::Transport(task) = task {
            self.engine.run(cx, &mut self.hca, task);
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        if let Some(event) = step.downcast_ref::<Event>() {
            self.hca.write_event(cx, event);
        } else if let Some(completion) = step.downcast_ref::<Completion>() {
            self.hca.write_completion(cx, completion);
        } else if let Some(command) = step.downcast_ref::<Command>() {
            self.run_command(cx, command);
        } else if let Some(reply) = step.downcast_ref::<Reply>() {
            self.write_reply(cx, reply);
        } else if let Ok(posted) = step.downcast::<ib::Posted>() {
            self.engine.resume(cx, &mut self.hca, *posted);
        }
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        let requests =
            ib::request_samples(SEND_OPCODES.iter().filter_map(|opcode| opcode.sample()));
        let others = command::samples().chain(Completion::samples());
        requests.into_iter().chain(others).collect()
    }

    fn blank_events(&self) -> Vec<Box<dyn Step>> {
        Event::blanks(|event_type| self.hca.eqs.subscriber(event_type))
    }

    fn faults(&self) -> &'static [Fault] {
        health::FAULTS
    }

    fn suffer(&mut self, _: &mut Context, fault: Fault) {
        self.fall_ill(fault);
    }

    fn object_types(&self) -> &'static [&'static str] {
        command::objects::TYPES
    }

    fn inspect(&self, id: Id) -> Option<Readings> {
        match id.kind {
            "QP" => self.engine.inspect(id.number as u32),
            "CQ" => self.hca.cqs.get(id.number as u32).map(Cq::inspect),
            "MPT" => self.hca.memory.keys.inspect(id.number as u32),
            _ => None,
        }
    }
}
