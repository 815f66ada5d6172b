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
use firmware_model::ib::{self, Engine};
use firmware_model::pci::Identity;
use firmware_model::subnet::PortEvent;
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context};

use command::{Channels, Message, limits};
use ethernet::{Ethernet, Filters};
use events::Event;
use health::Health;
use queues::Hca;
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
    hca: Hca,
}

firmware_model::jobs!(Send, Receive);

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
            hca: Hca::new(revision, link),
        }
    }

    fn revision(&self) -> Revision {
        self.hca.revision
    }

    fn port(&mut self) -> &mut RocePort {
        &mut self.hca.port
    }

    /// Forgets all that the RoCE driver has made or set.
    fn clear_roce(&mut self) {
        let fresh = Self::new(self.mac, self.revision());
        let old = std::mem::replace(&mut self.hca, fresh.hca);
        (self.engine, self.hca.port.link) = (fresh.engine, old.port.link);
    }
}

impl Card for Hns {
    fn identity(&self) -> Identity {
        registers::identity(self.revision())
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
        let is_roce_on = self.hca.is_on;
        match self.port().admit(cx, frame, is_roce_on).as_deref() {
            Some(Frame::Train(train)) if is_roce_on => {
                self.engine.receive(cx, &mut self.hca, train)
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
            Task::Transport(task) => self.engine.run(cx, &mut self.hca, task),
            Task::Connection(_) => {}
            Task::Card { kind, .. } => match Job::of(kind) {
                Job::Send => self.send_next(cx),
                Job::Receive => self.ethernet.poll_receiver(cx),
            },
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        if let Some(&event) = step.downcast_ref::<Event>() {
            self.hca.events.write(cx, event);
        } else if let Some(completion) = step.downcast_ref::<Completion>() {
            self.hca.write_completion(cx, completion);
        } else if let Some(message) = step.downcast_ref::<Message>() {
            self.take_step(cx, message.clone());
        } else if let Ok(posted) = step.downcast::<ib::Posted>() {
            self.engine.resume(cx, &mut self.hca, *posted);
        }
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        let mut samples = queues::request_samples();
        samples.push(ethernet::request_sample());
        samples.extend(Completion::samples());
        samples.extend(command::samples());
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
        &["QP", "CQ", "SRQ", "MPT", "EQ"]
    }

    fn inspect(&self, id: Id) -> Option<Readings> {
        let number = id.number as u32;
        match id.kind {
            "QP" => self.engine.inspect(number),
            "CQ" => self.hca.cqs.get(number).map(|cq| cq.inspect()),
            "MPT" => self.hca.keys.inspect(number),
            _ => None,
        }
    }
}
