//! A lab: cards and links, the wire between them, and one clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::card::{Card, Context};
use crate::clock::{Clock, Time};
use crate::contract::{Check, Findings, Ledger};
use crate::copy::LargeCopy;
use crate::ethernet::MacAddress;
use crate::faults::Gate;
use crate::hook::{Kind, Signal};
use crate::memory::GuestMemory;
use crate::pci::{ConfigSpace, Identity, RegisterAccess, RegisterMap};
use crate::subnet::{Subnet, Topology};
use crate::timing::{self, Timing};
use crate::trace::Record;
use crate::wire::{Charge, Frame, Hop, Wire};

mod control;
mod delivery;
mod tape;
mod timed;

pub use tape::Input;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A reliable connection gives up only after this long without progress, since a slow guest
    /// must not look like loss.
    pub give_up_after: Duration,
    /// Whether every frame on the switch comes out as [`Output::Captured`].
    pub capture: bool,
    pub topology: Topology,
    /// Whether every step comes out as [`Output::Traced`].
    pub trace: bool,
    /// For the rules' random choices.
    pub seed: u64,
    /// What a card tells a driver that asks how long to wait for a command.
    pub command_timeout: Option<Duration>,
    /// Whether a card that can take a whole request through its doorbell offers that.
    pub direct_wqe: bool,
    /// `None` if steps cost no time.
    pub timing: Option<timing::Settings>,
    /// Whether a rule that fires comes out as [`Output::Stop`].
    pub stops_at_rules: bool,
    /// Whether it keeps its inputs for [`Lab::take_tape`].
    pub tape: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            give_up_after: Duration::from_secs(3),
            capture: false,
            topology: Topology::default(),
            trace: false,
            seed: 0,
            command_timeout: None,
            direct_wqe: false,
            timing: None,
            stops_at_rules: false,
            tape: false,
        }
    }
}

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

/// Emulator gaps, and the allowance for log lines that a guest can cause.
#[derive(Default)]
pub(crate) struct Journal {
    gaps: BTreeMap<(usize, String), u64>,
    log_second: u64,
    log_lines: u32,
}

impl Journal {
    const MOST_GAPS: usize = 256;
    const LINES_PER_SECOND: u32 = 20;

    pub fn gap(&mut self, node: usize, name: String) {
        let mut key = (node, name);
        if self.gaps.len() >= Self::MOST_GAPS && !self.gaps.contains_key(&key) {
            key.1 = "others".into();
        }
        *self.gaps.entry(key).or_default() += 1;
    }

    pub fn may_log(&mut self, now: Time) -> bool {
        if self.log_second != now.as_secs() {
            (self.log_second, self.log_lines) = (now.as_secs(), 0);
        }
        self.log_lines = self.log_lines.saturating_add(1);
        self.log_lines <= Self::LINES_PER_SECOND
    }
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

    pub fn identity(&mut self, node: usize) -> Identity {
        self.function(node).card.identity()
    }

    /// The card's view of guest memory. No train refers to it between calls, so ranges can be
    /// unmapped at any time.
    pub fn memory(&mut self, node: usize) -> &mut GuestMemory {
        &mut self.function(node).memory
    }

    /// The guest has taken a range away from the card.
    pub fn unmap(&mut self, node: usize, address: u64, size: u64) {
        self.clear_bus(node);
        let (_, mut cx) = self.enter(node);
        // A driver's unmaps come one mapping at a time. A wider one is the IOMMU being turned off.
        if cx.memory.is_bus_master()
            && cx.memory.is_one_mapping(address, size)
            && let Some((page, user)) = cx.lab.ledgers[node].a_user_in(address..address + size)
        {
            cx.violation(
                Check::UnmapInUse,
                user,
                format_args!("its page at {page:#x} is unmapped"),
            );
        }
        self.memory(node).unmap(address, size);
    }

    pub fn read_config(&mut self, node: usize, offset: u64, data: &mut [u8]) {
        match self.function(node) {
            function if function.is_gone => data.fill(0xff),
            function => function.config.read(offset, data),
        }
    }

    /// Returns whether the write reset the function.
    pub fn write_config(&mut self, node: usize, offset: u64, data: &[u8]) -> bool {
        self.record(|| Input::WriteConfig {
            node,
            offset,
            data: data.into(),
        });
        self.clear_bus(node);
        let function = self.function(node);
        let resets = !function.is_gone && function.config.write(offset, data);
        function
            .memory
            .set_bus_master(function.config.is_bus_master());
        let is_asserted = function.config.asserts_intx();
        self.shared.outputs.push(Output::Intx { node, is_asserted });
        if resets {
            self.reset(node);
        }
        resets
    }

    /// Resets the card and its config space. DMA maps stay, since QEMU does not send them again.
    pub fn reset(&mut self, node: usize) {
        self.record(|| Input::Reset { node });
        self.clear_bus(node);
        let function = self.function(node);
        function.config = ConfigSpace::new(&function.card.identity());
        function.memory.set_bus_master(false);
        self.reset_card(node);
        self.enter(node)
            .1
            .admit(&mut Signal::new(Kind::PowerOn, "reset"));
        self.deliver();
    }

    fn reset_card(&mut self, node: usize) {
        if let Some(timing) = &mut self.shared.timing {
            timing.forget_commands(node);
        }
        let (card, mut cx) = self.enter(node);
        card.reset();
        cx.objects_lost();
        cx.clear_intx();
        if cx.is_infiniband {
            cx.reset_ib_port();
        }
    }

    pub fn read_bar(&mut self, node: usize, bar: u8, offset: u64, data: &mut [u8]) {
        self.record(|| Input::ReadBar {
            node,
            bar,
            offset,
            size: data.len(),
        });
        self.take_registers(node, true);
        self.memory(node).finish_copy();
        let &mut Function {
            is_gone,
            registers: map,
            ..
        } = self.function(node);
        let (card, mut cx) = self.enter(node);
        for (chunk, offset) in data.chunks_mut(8).zip((offset..).step_by(8)) {
            let value = if is_gone {
                u64::MAX
            } else {
                card.read(&mut cx, bar, offset, chunk.len())
            };
            let mut access = RegisterAccess {
                map,
                write: false,
                bar,
                offset,
                size: chunk.len(),
                value,
            };
            let value = if cx.admit(&mut access) {
                access.value
            } else {
                u64::MAX
            };
            chunk.copy_from_slice(&value.to_le_bytes()[..chunk.len()]);
        }
    }

    /// In a timed lab, the write starts on its way at the guest's next known time.
    pub fn write_bar(&mut self, node: usize, bar: u8, offset: u64, data: &[u8]) {
        self.record(|| Input::WriteBar {
            node,
            bar,
            offset,
            data: data.into(),
        });
        let map = self.function(node).registers;
        for (chunk, offset) in data.chunks(8).zip((offset..).step_by(8)) {
            let value = u64::from_le_bytes(crate::layout::zero_extended(chunk));
            let access = RegisterAccess {
                map,
                write: true,
                bar,
                offset,
                size: chunk.len(),
                value,
            };
            match &mut self.shared.timing {
                Some(timing) => timing.post_register(node, access),
                None => self.write_register(node, access),
            }
        }
        self.deliver();
    }

    #[inline]
    fn write_register(&mut self, node: usize, access: RegisterAccess) {
        let is_gone = self.function(node).is_gone;
        let (card, mut cx) = self.enter(node);
        if let Some(access) = cx.gate(access).passed().filter(|_| !is_gone) {
            access.apply(card, &mut cx);
        }
    }

    /// Puts a frame from a link on the wire.
    pub fn inject(&mut self, node: usize, bytes: Bytes) {
        (self.shared.wire).send(node, Hop::Switch, Frame::Ethernet(bytes));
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
            let now = self.told.max(self.shared.clock.now());
            self.run_until(now, |_| now);
            return;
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
