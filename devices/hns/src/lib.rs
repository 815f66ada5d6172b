//! HiSilicon's HIP08 and HIP09, as Linux's `hns3`, `hclge` and `hns_roce` and rdma-core's `hns` see them.

mod command;
pub mod defs;
mod ethernet;
mod events;
mod health;
mod queues;
mod registers;

use std::any::Any;

use firmware_model::clock::Task;
use firmware_model::contract::Id;
use firmware_model::ethernet::{MacAddress, Port};
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::roce::RocePort;
use firmware_model::ib::{self, Counters, Engine};
use firmware_model::pci::Identity;
use firmware_model::subnet::{self, PortEvent};
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context};

use command::{Channels, Message, limits};
use ethernet::{Ethernet, Filters};
use events::Event;
use health::Health;
use queues::Roce;
use queues::cq::Completion;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Revision {
    /// Its driver gives programs no UD, and has no fast registration.
    Hip08,
    Hip09,
}

/// One physical function, with one port.
pub struct Hns {
    mac: MacAddress,
    health: Health,
    channels: Channels,
    ethernet: Ethernet,
    /// These outlive a reset of the function.
    filters: Filters,
    engine: Engine,
    roce: Roce,
}

/// The card's own kinds of scheduled step.
#[derive(Clone, Copy)]
enum Job {
    Send,
    Receive,
}

impl Job {
    const ALL: [Self; 2] = [Self::Send, Self::Receive];

    fn task(self) -> Task {
        Task::Card {
            kind: self as u8,
            object: 0,
        }
    }
}

impl Hns {
    pub fn new(mac: MacAddress, revision: Revision) -> Self {
        let mut link = Port::new(limits::LONGEST_FRAME);
        link.up = false;
        Self {
            mac,
            health: Health::default(),
            channels: Channels::default(),
            ethernet: Ethernet::default(),
            filters: Filters::default(),
            engine: Engine::new(0..1 << limits::LOG_QPS),
            roce: Roce::new(revision, link),
        }
    }

    fn revision(&self) -> Revision {
        self.roce.revision
    }

    fn port(&mut self) -> &mut RocePort {
        &mut self.roce.port
    }

    /// Forgets all that the RoCE driver has made or set.
    fn clear_roce(&mut self) {
        let fresh = Self::new(self.mac, self.revision());
        let old = std::mem::replace(&mut self.roce, fresh.roce);
        (self.engine, self.roce.port.link) = (fresh.engine, old.port.link);
    }
}

impl Card for Hns {
    fn identity(&self) -> Identity {
        registers::identity(self.revision())
    }

    fn hca(&self) -> Option<subnet::Hca> {
        None
    }

    fn read(&mut self, _: &mut Context, bar: u8, offset: u64, _size: usize) -> u64 {
        self.read_register(bar, offset).into()
    }

    fn write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        self.write_register(cx, bar, offset, data);
    }

    fn reset(&mut self) {
        *self = Self {
            filters: std::mem::take(&mut self.filters),
            ..Self::new(self.mac, self.revision())
        };
    }

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        let is_roce_on = self.roce.is_on;
        match self.port().admit(cx, frame, is_roce_on).as_deref() {
            Some(Frame::Train(train)) if is_roce_on => {
                self.engine.receive(cx, &mut self.roce, train)
            }
            Some(Frame::Train(train)) => {
                train.cut().for_each(|frame| self.receive_frame(cx, frame))
            }
            Some(Frame::Ethernet(frame)) => self.receive_frame(cx, frame.clone()),
            Some(Frame::InfiniBand(_) | Frame::Burst(_)) | None => {}
        }
    }

    fn port_changed(&mut self, cx: &mut Context, _: PortEvent) {
        self.announce_link(cx);
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        match task {
            Task::Transport(task) => self.engine.run(cx, &mut self.roce, task),
            Task::Connection(_) => {}
            Task::Card { kind, .. } => match Job::ALL[usize::from(kind)] {
                Job::Send => self.send_next(cx),
                Job::Receive => self.ethernet.poll_receiver(cx),
            },
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        if let Some(&event) = step.downcast_ref::<Event>() {
            self.roce.events.write(cx, event);
        } else if let Some(completion) = step.downcast_ref::<Completion>() {
            self.roce.write_completion(cx, completion);
        } else if let Some(message) = step.downcast_ref::<Message>() {
            self.take_step(cx, message.clone());
        } else if let Ok(posted) = step.downcast::<ib::Posted>() {
            self.engine.resume(cx, &mut self.roce, *posted);
        }
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        let mut samples = queues::request_samples();
        samples.push(ethernet::request_sample());
        samples.extend(Completion::samples());
        samples.extend(command::samples());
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
        &["QP", "CQ", "SRQ", "MPT", "EQ"]
    }

    fn inspect(&self, id: Id) -> Option<Readings> {
        let number = id.number as u32;
        match id.kind {
            "QP" => self.engine.inspect(number),
            "CQ" => self.roce.cqs.get(number).map(|cq| cq.inspect()),
            "MPT" => self.roce.keys.inspect(number),
            _ => None,
        }
    }

    fn counters(&self) -> Counters {
        self.roce.counters.clone()
    }
}
