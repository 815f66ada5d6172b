//! A lab: cards and links, the wire between them, and one clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::clock::{Clock, Time};
use crate::contract::{Findings, Ledger};
use crate::copy::LargeCopy;
use crate::ethernet::MacAddress;
use crate::faults::Gate;
use crate::memory::GuestMemory;
use crate::pci::{ConfigSpace, RegisterMap};
use crate::subnet::Subnet;
use crate::timing::Timing;
use crate::trace::Record;
use crate::wire::{Charge, Frame, Hop, Wire};
use crate::{Card, Context};

mod bus;
mod control;
mod delivery;
mod journal;
mod settings;
mod tape;
mod timed;

use journal::Journal;
pub use settings::Settings;
pub use tape::Input;

/// What the lab asks of the world outside.
pub enum Output {
    Msix {
        node: usize,
        vector: u16,
    },
    /// The level of a card's interrupt pin.
    Intx {
        node: usize,
        is_asserted: bool,
    },
    /// A frame for a link. It counts against the link's room until `charge` is dropped.
    Frame {
        node: usize,
        bytes: Bytes,
        charge: Charge,
    },
    /// A real frame, never a train.
    Captured {
        at: Time,
        frame: Frame,
    },
    Traced(Vec<Record>),
    /// A rule has fired. What it does waits for [`Lab::go_on`].
    Stop {
        node: usize,
        rule: String,
    },
}

/// The parts of a lab that every card reaches through its [`Context`].
#[derive(Default)]
pub(crate) struct Shared {
    pub settings: Settings,
    pub clock: Clock,
    pub timing: Option<Box<Timing>>,
    pub wire: Wire,
    pub subnet: Subnet,
    pub gate: Gate,
    pub journal: Journal,
    /// By node.
    pub ledgers: Vec<Ledger>,
    pub findings: Findings,
    pub outputs: Vec<Output>,
}

struct Function {
    card: Box<dyn Card>,
    is_infiniband: bool,
    /// It does not answer on the bus.
    is_gone: bool,
    registers: &'static RegisterMap,
    config: ConfigSpace,
    memory: GuestMemory,
}

/// Nodes are numbered in the order of their adding. Methods that name a card's config space,
/// registers or memory panic if the node is a link.
#[derive(Default)]
pub struct Lab {
    /// `None` for a link.
    functions: Vec<Option<Function>>,
    shared: Shared,
    /// As [`Lab::advance`] last gave it. A timed lab's clock may be behind.
    told: Time,
    /// Whether the next large copy is left to the caller, and that copy.
    may_defer: bool,
    deferred: Option<Arc<LargeCopy>>,
    tape: Vec<Input>,
}

/// A card's tasks would only wait for its copy, so they are passed over meanwhile.
#[inline]
fn is_free(functions: &[Option<Function>], node: usize) -> bool {
    (functions[node].as_ref()).is_none_or(|function| !function.memory.is_copying())
}

impl Lab {
    /// One call of [`Lab::run`] stops after moving about this many bytes.
    const SLICE: usize = 4 << 20;
    /// What a task counts as, beside the bytes that it moves.
    const TASK_COST: usize = 8 << 10;

    pub fn new(settings: Settings) -> Self {
        let subnet = Subnet::new(&settings.topology);
        let timing = settings.timing.as_ref();
        Self {
            functions: Vec::new(),
            told: Time::ZERO,
            may_defer: false,
            deferred: None,
            tape: Vec::new(),
            shared: Shared {
                timing: timing.map(|timing| Box::new(Timing::new(timing, settings.seed))),
                gate: Gate::new(&settings),
                settings,
                subnet,
                ..Shared::default()
            },
        }
    }

    /// An InfiniBand port is cabled to `switch` of the topology. Ethernet has only one switch.
    pub fn add_card(&mut self, card: Box<dyn Card>, switch: usize) -> usize {
        let (node, hca) = (self.add_node(false), card.hca());
        if let Some(hca) = hca {
            self.shared.subnet.attach(node, hca, switch);
        }
        let config = ConfigSpace::new(&card.identity());
        let memory = GuestMemory::new(&self.shared.settings);
        self.functions.push(Some(Function {
            registers: card.identity().registers,
            card,
            is_gone: false,
            is_infiniband: hca.is_some(),
            config,
            memory,
        }));
        node
    }

    /// Adds a switch port whose frames come from [`Lab::inject`] and leave as [`Output::Frame`].
    pub fn add_link(&mut self) -> usize {
        self.functions.push(None);
        self.add_node(true)
    }

    fn add_node(&mut self, is_link: bool) -> usize {
        self.shared.gate.nodes += 1;
        self.shared.ledgers.push(Ledger::default());
        self.shared.wire.add_port(is_link)
    }

    fn function(&mut self, node: usize) -> &mut Function {
        self.functions[node]
            .as_mut()
            .expect("a link has no PCI function")
    }

    fn enter(&mut self, node: usize) -> (&mut dyn Card, Context<'_>) {
        let Function {
            card,
            config,
            memory,
            is_infiniband,
            ..
        } = self.functions[node]
            .as_mut()
            .expect("a link has no PCI function");
        (
            &mut **card,
            Context {
                memory,
                config,
                is_infiniband: *is_infiniband,
                node,
                lab: &mut self.shared,
            },
        )
    }

    /// Puts a frame on the wire, as if the node had sent it.
    pub fn inject(&mut self, node: usize, frame: Frame) {
        self.shared.wire.send(node, Hop::Switch, frame);
        self.deliver();
    }

    /// How long a link should hold back a frame for `destination`, if its port is full.
    pub fn pause_for(&mut self, destination: MacAddress) -> Option<Duration> {
        let Shared {
            wire,
            clock,
            timing,
            ..
        } = &mut self.shared;
        let node = wire.port_of(destination)?;
        let is_queue_full = timing.as_mut().is_some_and(|timing| timing.is_full(node));
        (wire.pause_for(node, clock.now())).or(is_queue_full.then_some(Wire::PAUSE))
    }

    /// Tells the lab the time, which is every guest's too. What falls due waits for [`Lab::run`].
    #[inline]
    pub fn advance(&mut self, now: Time) {
        if self.shared.timing.is_none() {
            self.record(|| Input::Time(now));
            return self.shared.clock.advance(now);
        }
        self.told = now;
        (0..self.functions.len()).for_each(|node| self.reach(node, now));
        self.set_clock(self.next_step().map_or(now, |due| due.min(now)));
    }

    /// When [`Lab::run`] next has something to do.
    pub fn next_due(&self) -> Option<Time> {
        let landing = self.shared.timing.as_ref().and_then(|it| it.next_landing());
        self.next_step().into_iter().chain(landing).min()
    }

    #[inline]
    fn next_step(&self) -> Option<Time> {
        let Shared {
            clock,
            gate,
            timing,
            ..
        } = &self.shared;
        let event = timing.as_ref().and_then(|timing| timing.next_due());
        let task = clock.next_due(|node| is_free(&self.functions, node));
        let tasks = task.into_iter().chain(gate.next_due());
        tasks.chain(event).min()
    }

    /// Runs one bounded slice of the tasks that are due.
    pub fn run(&mut self) {
        if self.shared.timing.is_some() {
            return self.catch_up(self.told.max(self.shared.clock.now()));
        }
        let mut spent = 0;
        while spent < Self::SLICE && self.deferred.is_none() && self.run_task() {
            spent += Self::TASK_COST + self.deliver();
        }
    }

    /// The same, but it stops at a large copy. The caller finishes that, and then comes back, since
    /// neither of its cards has a task due until then.
    pub fn run_to_copy(&mut self) -> Option<Arc<LargeCopy>> {
        // With two nodes, nobody else could use the lab meanwhile.
        self.may_defer = self.shared.timing.is_none() && self.functions.len() > 2;
        self.run();
        self.may_defer = false;
        self.deferred.take()
    }

    /// Returns whether anything was due.
    #[inline]
    fn run_task(&mut self) -> bool {
        let effect = self.shared.gate.pop(self.shared.clock.now());
        let task = self.shared.clock.pop(|node| is_free(&self.functions, node));
        let was_due = effect.is_some() || task.is_some();
        if was_due {
            self.record(|| Input::Task);
        }
        // They take turns, so that neither a storm nor traffic starves the other.
        if let Some((node, effect)) = effect {
            self.apply(node, effect);
        }
        if let Some((node, task)) = task {
            let (card, mut cx) = self.enter(node);
            card.run(&mut cx, task);
        }
        was_due
    }

    pub fn outputs(&mut self) -> &mut Vec<Output> {
        let Shared { outputs, gate, .. } = &mut self.shared;
        if !gate.records.is_empty() {
            outputs.push(Output::Traced(std::mem::take(&mut gate.records)));
        }
        if let Some((node, rule)) = gate.stop.take() {
            outputs.push(Output::Stop { node, rule });
        }
        outputs
    }

    /// Each emulator gap so far: node, name and count.
    pub fn gaps(&self) -> impl Iterator<Item = (usize, &str, u64)> {
        self.shared
            .journal
            .gaps
            .iter()
            .map(|((node, name), &count)| (*node, &**name, count))
    }
}
