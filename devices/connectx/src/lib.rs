//! The Mellanox ConnectX family, as Linux's `mlx5_core` and `mlx5_ib` and rdma-core's `mlx5` see it.

mod command;
pub mod defs;
mod ethernet;
mod events;
mod health;
mod memic;
mod queues;
mod registers;

use std::any::Any;

use firmware_model::clock::{Task, Time};
use firmware_model::contract::Id;
use firmware_model::ethernet::MacAddress;
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::{self, Counters, Engine, Groups, Side};
use firmware_model::keys::Keys;
use firmware_model::pci::Identity;
use firmware_model::subnet::{self, PortEvent};
use firmware_model::table::Table;
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context};
use rustc_hash::FxHashMap;

use command::capabilities::{self as limits, Capabilities};
use command::devx::Devx;
use command::port::Port;
use command::{Command, Firmware, Reply};
use defs::{Cqe, CqeOpcode, Dctc, WqeOpcode};
use ethernet::Ethernet;
use events::{Event, EventQueues};
use memic::Memic;
use queues::cq::{Completion, CompletionQueues};
use queues::qp::Qp;
use queues::signature::Psv;
use queues::srq::Srq;
use registers::InitSegment;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum LinkLayer {
    Ethernet,
    InfiniBand,
}

/// A ConnectX-5 with one port of 100 Gb/s.
pub struct ConnectX {
    mac: MacAddress,
    segment: InitSegment,
    firmware: Firmware,
    engine: Engine,
    hca: Hca,
}

/// The objects that commands make. To the transport engine, this is the card.
struct Hca {
    link_layer: LinkLayer,
    capabilities: Capabilities,
    port: Port,
    uars: Table<()>,
    pds: Table<()>,
    xrcds: Table<()>,
    counter_sets: Table<Counters>,
    /// Counts for queues that name no counter set.
    unassigned_counters: Counters,
    keys: Keys,
    psvs: Table<Psv>,
    memic: Memic,
    devx: Devx,
    eqs: EventQueues,
    cqs: CompletionQueues,
    /// By the numbers that the engine gave them.
    qps: FxHashMap<u32, Qp>,
    /// Each is among the QPs too.
    dcts: FxHashMap<u32, Dctc>,
    srqs: Table<Srq>,
    groups: Groups,
    ethernet: Ethernet,
}

impl Hca {
    fn new(mac: MacAddress, link_layer: LinkLayer) -> Self {
        Self {
            link_layer,
            capabilities: Capabilities::new(link_layer),
            port: Port::new(mac),
            uars: Table::new(registers::UARS),
            pds: Table::new(limits::numbers(limits::LOG_OBJECTS)),
            xrcds: Table::new(limits::numbers(limits::LOG_OBJECTS)),
            counter_sets: Table::new(1..limits::COUNTER_SETS),
            unassigned_counters: Counters::default(),
            keys: Keys::new(limits::numbers(limits::LOG_MKEYS)),
            psvs: Table::new(limits::numbers(limits::LOG_MKEYS)),
            memic: Memic::default(),
            devx: Devx::default(),
            eqs: EventQueues::default(),
            cqs: CompletionQueues::default(),
            qps: FxHashMap::default(),
            dcts: FxHashMap::default(),
            srqs: Table::new(limits::numbers(limits::LOG_OBJECTS)),
            groups: Groups::new(1 << limits::LOG_GROUPS, limits::GROUP_MEMBERS as usize),
            ethernet: Ethernet::default(),
        }
    }
}

firmware_model::jobs!(CqModeration, Send, Receive);

/// The free-running clock, which timestamps completions.
fn ticks(now: Time) -> u64 {
    let khz = u64::from(limits::CLOCK_KHZ);
    now.as_secs() * khz * 1000 + u64::from(now.subsec_nanos()) * khz / 1_000_000
}

impl ConnectX {
    pub fn new(mac: MacAddress, link_layer: LinkLayer) -> Self {
        Self {
            mac,
            segment: InitSegment::default(),
            firmware: Firmware::default(),
            engine: Engine::new(limits::numbers(limits::LOG_QPS)),
            hca: Hca::new(mac, link_layer),
        }
    }

    #[inline]
    fn receive_train(&mut self, cx: &mut Context, train: &ib::Train) {
        let side = if train.header.body.is_request() {
            Side::Responder
        } else {
            Side::Requester
        };
        self.engine.receive(cx, &mut self.hca, train);
        self.hca.report_bad_blocks(cx, side);
    }

    /// A reset that the lab does not know of.
    fn reset_itself(&mut self, cx: &mut Context) {
        self.reset();
        if self.hca.link_layer == LinkLayer::InfiniBand {
            cx.reset_ib_port();
        }
    }
}

impl Card for ConnectX {
    fn identity(&self) -> Identity {
        match self.hca.link_layer {
            LinkLayer::Ethernet => registers::IDENTITY,
            LinkLayer::InfiniBand => Identity {
                class: registers::INFINIBAND_CLASS,
                ..registers::IDENTITY
            },
        }
    }

    fn hca(&self) -> Option<subnet::Hca> {
        (self.hca.link_layer == LinkLayer::InfiniBand)
            .then(|| command::infiniband::describe(self.mac))
    }

    fn read(&mut self, cx: &mut Context, bar: u8, offset: u64, size: usize) -> u64 {
        self.read_register(cx, bar, offset, size)
    }

    fn write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        self.write_register(cx, bar, offset, data);
    }

    fn reset(&mut self) {
        *self = Self::new(self.mac, self.hca.link_layer);
    }

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        if self.hca.link_layer == LinkLayer::InfiniBand {
            return frame
                .train()
                .into_iter()
                .for_each(|train| self.receive_train(cx, &train));
        }
        // RoCE needs no steering rule: the card takes it before its flow tables do.
        let is_roce_on = self.hca.port.is_roce_enabled();
        let Some(frame) = self.hca.port.roce.admit(cx, frame, is_roce_on) else {
            return;
        };
        match &*frame {
            Frame::Train(train) if is_roce_on => self.receive_train(cx, train),
            Frame::Train(train) => train
                .cut()
                .for_each(|bytes| self.hca.receive_frame(cx, &bytes, None)),
            Frame::Burst(_) => {}
            Frame::Ethernet(bytes) | Frame::InfiniBand(bytes) => {
                self.hca.receive_frame(cx, bytes, None)
            }
        }
    }

    fn port_changed(&mut self, cx: &mut Context, event: PortEvent) {
        // A port that the driver has turned off does not notice its cable.
        if self.hca.port.roce.link.up {
            self.hca
                .raise_port_change(cx, command::infiniband::port_change(event));
        }
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        let hca = &mut self.hca;
        match task {
            Task::Transport(task) => {
                self.engine.run(cx, hca, task);
                hca.report_bad_blocks(cx, task.side());
            }
            Task::Connection(_) => {}
            Task::Card { kind, object } => match Job::of(kind) {
                Job::CqModeration => hca.cqs.end_moderation(cx, &mut hca.eqs, object),
                Job::Send => hca.run_sq(cx, object),
                Job::Receive => hca.poll_rq(cx, object),
            },
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        let hca = &mut self.hca;
        if let Some(event) = step.downcast_ref::<Event>() {
            hca.eqs.write(cx, event);
        } else if let Some(completion) = step.downcast_ref::<Completion>() {
            hca.cqs.write(cx, &mut hca.eqs, completion);
        } else if let Some(posted) = step.downcast_ref::<ethernet::PostedFrame>() {
            hca.resume_sq(cx, posted);
        } else if let Some(command) = step.downcast_ref::<Command>() {
            self.run_command(cx, command);
        } else if let Some(reply) = step.downcast_ref::<Reply>() {
            self.write_reply(cx, reply.clone());
        } else if let Ok(posted) = step.downcast::<ib::Posted>() {
            self.engine.resume(cx, hca, *posted);
        }
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        let opcodes = WqeOpcode::ALL
            .iter()
            .filter(|&&opcode| opcode != WqeOpcode::LSO);
        let mut samples = ib::request_samples(opcodes.filter_map(|opcode| opcode.sample()));
        if self.hca.link_layer == LinkLayer::Ethernet {
            samples.extend(ethernet::PostedFrame::samples());
        }
        for &opcode in CqeOpcode::ALL
            .iter()
            .filter(|&&opcode| opcode != CqeOpcode::RESIZE_CQ)
        {
            samples.push(Box::new(Completion {
                cqe: Cqe::default().with_opcode(opcode),
                ..Completion::default()
            }));
        }
        samples.into_iter().chain(command::samples()).collect()
    }

    fn blank_events(&self) -> Vec<Box<dyn Step>> {
        Event::blanks(|event_type| self.hca.eqs.subscriber(event_type))
    }

    fn faults(&self) -> &'static [Fault] {
        health::FAULTS
    }

    fn suffer(&mut self, cx: &mut Context, fault: Fault) {
        self.fall_ill(cx, fault);
    }

    fn object_types(&self) -> &'static [&'static str] {
        command::objects::TYPES
    }

    fn inspect(&self, id: Id) -> Option<Readings> {
        match id.kind {
            "QP" => self.engine.inspect(id.number as u32),
            "CQ" => self.hca.cqs.inspect(id.number as u32),
            "MKEY" => self.hca.keys.inspect(id.number as u32),
            _ => None,
        }
    }
}
