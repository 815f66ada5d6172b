//! Intel's X722, as Linux's `i40e`, `irdma` and `i40iw` and rdma-core's `irdma` see it.

mod command;
pub mod defs;
mod ethernet;
mod events;
mod health;
mod hmc;
mod interrupts;
mod queues;
mod registers;
mod ring;
mod statistics;

use std::any::Any;

use firmware_model::clock::{Task, Time};
use firmware_model::contract::Id;
use firmware_model::ethernet::MacAddress;
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::Posted;
use firmware_model::iwarp::{Burst, Engine, Failure, Order};
use firmware_model::pci::Identity;
use firmware_model::subnet::PortEvent;
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context, codes};
use rustc_hash::FxHashMap;

use command::{admin, cqp};
use defs::AeCode;
use events::Event;
use queues::Hca;
use queues::cq::Completion;

const LONGEST_FRAME: u16 = 0x2600;

codes! {
    enum Channel: u8 {
        ADMIN = 0,
        CQP = 1,
    }
}

/// One physical function, with one port.
#[derive(Default)]
pub struct X722 {
    mac: MacAddress,
    /// The registers that only read back, where the driver has written them.
    settings: FxHashMap<u64, u32>,
    last_reset: Option<(health::ChipReset, Time)>,
    admin: admin::Admin,
    ethernet: ethernet::Ethernet,
    cqp: cqp::Cqp,
    engine: Engine,
    hca: Hca,
}

firmware_model::jobs!(Send, Receive, FailQp, Command);

impl X722 {
    pub fn new(mac: MacAddress) -> Self {
        Self {
            mac,
            ..Self::default()
        }
    }
}

impl Card for X722 {
    fn identity(&self) -> Identity {
        registers::IDENTITY
    }

    fn read(&mut self, cx: &mut Context, bar: u8, offset: u64, _size: usize) -> u64 {
        if bar == 0 {
            self.read_register(cx, offset)
        } else {
            0
        }
    }

    fn write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        match data.try_into() {
            Ok(word) if bar == 0 && offset.is_multiple_of(4) => {
                self.write_register(cx, offset, u32::from_le_bytes(word))
            }
            _ => cx.misuse(format_args!(
                "a write of {} bytes to BAR {bar} at {offset:#x}",
                data.len()
            )),
        }
    }

    fn reset(&mut self) {
        *self = Self::new(self.mac);
    }

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        self.receive_from_wire(cx, frame.clone());
    }

    fn receive_burst(&mut self, cx: &mut Context, burst: &Burst) {
        self.receive_from_wire(cx, Frame::Burst(burst.clone()));
    }

    fn port_changed(&mut self, cx: &mut Context, _: PortEvent) {
        self.announce_link(cx);
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        match task {
            Task::Connection(task) => self.engine.run(cx, &mut self.hca, task),
            Task::Transport(_) => {}
            Task::Card { kind, object } => match Job::of(kind) {
                Job::Send => self.send_next(cx, object as usize),
                Job::Receive => self.poll_receiver(cx, object as usize),
                Job::Command => self.poll_cqp(cx),
                Job::FailQp => self.order(
                    cx,
                    object,
                    Order::Fail(Failure::Card(AeCode::LCE_QP_CATASTROPHIC.0)),
                ),
            },
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        if let Some(&event) = step.downcast_ref::<Event>() {
            self.hca.write_event(cx, event);
        } else if let Some(completion) = step.downcast_ref::<Completion>() {
            self.hca.write_completion(cx, completion);
        } else if let Some(message) = step.downcast_ref::<admin::Message>() {
            self.take_admin_step(cx, message.clone());
        } else if let Some(message) = step.downcast_ref::<cqp::Message>() {
            self.take_cqp_step(cx, message.clone());
        } else if let Ok(posted) = step.downcast::<Posted>() {
            self.order(cx, posted.qp, Order::Resume(posted.request));
        }
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        let mut samples = queues::request_samples();
        samples.push(ethernet::request_sample());
        samples.extend(Completion::samples());
        samples.extend(admin::samples().chain(cqp::samples()));
        samples
    }

    fn blank_events(&self) -> Vec<Box<dyn Step>> {
        Event::blanks().map(|event| Box::new(event) as _).collect()
    }

    fn faults(&self) -> &'static [Fault] {
        health::FAULTS
    }

    fn suffer(&mut self, cx: &mut Context, fault: Fault) {
        self.fall_ill(cx, fault);
    }

    fn object_types(&self) -> &'static [&'static str] {
        &["QP", "CQ", "STAG", "CEQ", "AEQ"]
    }

    fn inspect(&self, id: Id) -> Option<Readings> {
        let number = id.number as u32;
        match id.kind {
            "QP" => self.inspect_qp(number),
            "CQ" => self.hca.cqs.get(number).map(|cq| cq.inspect()),
            "STAG" => self.hca.stags.keys.inspect(number),
            _ => None,
        }
    }
}
