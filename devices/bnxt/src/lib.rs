//! The Broadcom NetXtreme-E family, as Linux's `bnxt_en` and `bnxt_re` and rdma-core's `bnxt_re` see it.

mod command;
pub mod defs;
mod ethernet;
mod events;
mod health;
mod pages;
mod queues;
mod registers;

use std::any::Any;

use firmware_model::clock::Task;
use firmware_model::contract::Id;
use firmware_model::ethernet::MacAddress;
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::roce::RocePort;
use firmware_model::ib::{self, Engine};
use firmware_model::pci::Identity;
use firmware_model::subnet::PortEvent;
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context};

use command::{Mailboxes, Message, limits};
use defs::FuncQcfgOut;
use ethernet::Ethernet;
use events::{Notice, NoticeRings};
use health::Health;
use queues::Roce;
use queues::cq::Completion;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Chip {
    /// 25 Gb/s. Its QP1 carries raw frames, and it has no atomics.
    Bcm57414,
    /// 100 Gb/s, of the generation that the drivers call P5.
    Bcm57508,
}

/// A NetXtreme-E with one port.
pub struct NetXtreme {
    mac: MacAddress,
    health: Health,
    mailboxes: Mailboxes,
    /// The rings and contexts that the driver has set aside.
    reserved: FuncQcfgOut,
    engine: Engine,
    hca: Hca,
}

/// The objects that commands make. To the transport engine, this is the card.
struct Hca {
    chip: Chip,
    port: RocePort,
    notices: NoticeRings,
    ethernet: Ethernet,
    roce: Roce,
}

firmware_model::jobs!(Send, Receive, Statistics, Reboot);

impl NetXtreme {
    pub fn new(mac: MacAddress, chip: Chip) -> Self {
        Self {
            mac,
            health: Health::default(),
            mailboxes: Mailboxes::default(),
            reserved: FuncQcfgOut::default(),
            engine: Engine::new(limits::QPS),
            hca: Hca {
                chip,
                port: RocePort::new(firmware_model::ethernet::Port::new(limits::LONGEST_FRAME)),
                notices: NoticeRings::default(),
                ethernet: Ethernet::default(),
                roce: Roce::default(),
            },
        }
    }

    /// Forgets all that the driver has made or set.
    fn clear(&mut self) {
        let health = std::mem::take(&mut self.health);
        *self = Self {
            health,
            ..Self::new(self.mac, self.hca.chip)
        };
    }
}

impl Card for NetXtreme {
    fn identity(&self) -> Identity {
        registers::identity(self.hca.chip)
    }

    fn read(&mut self, cx: &mut Context, bar: u8, offset: u64, _size: usize) -> u64 {
        if bar == 0 {
            self.health.read(cx.now(), offset).into()
        } else {
            0
        }
    }

    fn write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        self.write_register(cx, bar, offset, data);
    }

    fn reset(&mut self) {
        self.health = self.health.after_reboot();
        self.clear();
    }

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        let is_roce_on = self.hca.roce.is_on;
        match self.hca.port.admit(cx, frame, is_roce_on).as_deref() {
            Some(Frame::Train(train)) if is_roce_on => {
                self.engine.receive(cx, &mut self.hca, train)
            }
            Some(Frame::Train(train)) => train
                .cut()
                .for_each(|frame| self.hca.receive_frame(cx, frame)),
            Some(Frame::Ethernet(frame)) => self.hca.receive_frame(cx, frame.clone()),
            Some(Frame::InfiniBand(_) | Frame::Burst(_)) | None => {}
        }
    }

    fn port_changed(&mut self, cx: &mut Context, _: PortEvent) {
        if self.hca.port.link.up {
            self.hca.announce_link(cx);
        }
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        match task {
            Task::Transport(task) => self.engine.run(cx, &mut self.hca, task),
            Task::Connection(_) => {}
            Task::Card { kind, object } => match Job::of(kind) {
                Job::Send => self.hca.send_next(cx, object),
                Job::Receive => self.hca.poll_receiver(cx),
                Job::Statistics => self.hca.update_statistics(cx, object),
                Job::Reboot => self.reboot_if_due(cx),
            },
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        if let Some(notice) = step.downcast_ref::<Notice>() {
            self.hca.notices.write(cx, notice);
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
        let blanks = self.hca.notices.blanks(self.mailboxes.creq());
        blanks.map(|notice| Box::new(notice) as _).collect()
    }

    fn faults(&self) -> &'static [Fault] {
        health::FAULTS
    }

    fn suffer(&mut self, cx: &mut Context, fault: Fault) {
        self.fall_ill(cx, fault);
    }

    fn object_types(&self) -> &'static [&'static str] {
        &[
            "QP",
            "CQ",
            "SRQ",
            "MRW",
            "AH",
            "GID",
            "RING",
            "RING_GRP",
            "VNIC",
            "RSS_CTX",
            "L2_FILTER",
            "STAT_CTX",
        ]
    }

    fn inspect(&self, id: Id) -> Option<Readings> {
        let number = id.number as u32;
        match id.kind {
            "QP" => self.engine.inspect(number),
            "CQ" => self.hca.roce.cqs.get(number).map(|cq| cq.inspect()),
            "MRW" => self.hca.roce.keys.inspect(number),
            _ => None,
        }
    }
}
