//! Intel's X722, as Linux's `i40e`, `irdma` and `i40iw` and rdma-core's `irdma` see it.

mod admin;
mod cqp;
pub mod defs;
mod events;
mod health;
mod hmc;
mod interrupts;
mod lan;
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
use firmware_model::ib::{Counters, Posted};
use firmware_model::iwarp::{Burst, Engine, Failure, Order};
use firmware_model::pci::Identity;
use firmware_model::subnet::{self, PortEvent};
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context, codes};
use rustc_hash::FxHashMap;

use defs::AeCode;
use events::Event;
use queues::Rdma;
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
    lan: lan::Lan,
    cqp: cqp::Cqp,
    engine: Engine,
    rdma: Rdma,
}

/// The card's own kinds of scheduled step.
#[derive(Clone, Copy)]
enum Job {
    Send,
    Receive,
    FailQp,
}

impl Job {
    const ALL: [Self; 3] = [Self::Send, Self::Receive, Self::FailQp];

    fn task(self, queue: usize) -> Task {
        Task::Card {
            kind: self as u8,
            object: queue as u32,
        }
    }
}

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

    fn hca(&self) -> Option<subnet::Hca> {
        None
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
        // i40e resets the card at shutdown, before the report is made.
        let counters = self.counters();
        *self = Self::new(self.mac);
        self.rdma.statistics.counters = counters;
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
            Task::Connection(task) => self.engine.run(cx, &mut self.rdma, task),
            Task::Transport(_) => {}
            Task::Card { kind, object } => match Job::ALL[usize::from(kind)] {
                Job::Send => self.send_next(cx, object as usize),
                Job::Receive => self.poll_receiver(cx, object as usize),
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
            self.rdma.write_event(cx, event);
        } else if let Some(completion) = step.downcast_ref::<Completion>() {
            self.rdma.write_completion(cx, completion);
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
        samples.push(lan::request_sample());
        samples.extend(Completion::samples());
        samples.extend(admin::samples().chain(cqp::samples()));
        samples.extend(Event::blanks().map(|event| Box::new(event) as _));
        samples
    }

    fn blank_event(&self, name: &str) -> Option<Box<dyn Step>> {
        let event = Event::blanks().find(|it| it.name().eq_ignore_ascii_case(name))?;
        Some(Box::new(event))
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
            "CQ" => self.rdma.cqs.get(number).map(|cq| cq.inspect()),
            "STAG" => self.rdma.stags.keys.inspect(number),
            _ => None,
        }
    }

    fn counters(&self) -> Counters {
        self.rdma.statistics.counters.clone()
    }
}
