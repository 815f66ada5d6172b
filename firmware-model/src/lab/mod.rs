//! A lab: cards and links, the wire between them, and one clock.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::card::{Card, Context};
use crate::clock::{Clock, Time};
use crate::ethernet::MacAddress;
use crate::hook::{Gate, Hook, Ticket};
use crate::memory::GuestMemory;
use crate::pci::{ConfigSpace, Identity, Interrupt, RegisterAccess};
use crate::subnet::{Subnet, Topology};
use crate::wire::{Charge, Frame, Traffic, Wire};

mod delivery;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A reliable connection gives up only after this long without progress, since a slow guest
    /// must not look like loss.
    pub give_up_after: Duration,
    /// Whether every frame on the switch comes out as [`Output::Captured`].
    pub capture: bool,
    pub topology: Topology,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            give_up_after: Duration::from_secs(3),
            capture: false,
            topology: Topology::default(),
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
    pub wire: Wire,
    pub subnet: Subnet,
    pub gate: Gate,
    pub journal: Journal,
    pub outputs: Vec<Output>,
}

struct Function {
    card: Box<dyn Card>,
    is_infiniband: bool,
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
}

impl Lab {
    /// One call of [`Lab::run`] stops after moving about this many bytes.
    const SLICE: usize = 4 << 20;
    /// What a task counts as, beside the bytes that it moves.
    const TASK_COST: usize = 8 << 10;

    pub fn new(settings: Settings) -> Self {
        let subnet = Subnet::new(&settings.topology);
        Self {
            functions: Vec::new(),
            shared: Shared {
                settings,
                subnet,
                ..Shared::default()
            },
        }
    }

    /// An InfiniBand port is cabled to `switch` of the topology. Ethernet has only one switch.
    pub fn add_card(&mut self, card: Box<dyn Card>, switch: usize) -> usize {
        let (node, hca) = (self.shared.wire.add_port(), card.hca());
        if let Some(hca) = hca {
            self.shared.subnet.attach(node, hca, switch);
        }
        let (config, memory) = (ConfigSpace::new(&card.identity()), GuestMemory::default());
        self.functions.push(Some(Function {
            card,
            is_infiniband: hca.is_some(),
            config,
            memory,
        }));
        node
    }

    /// Adds a switch port whose frames come from [`Lab::inject`] and leave as [`Output::Frame`].
    pub fn add_link(&mut self) -> usize {
        self.functions.push(None);
        self.shared.wire.add_port()
    }

    pub fn set_hook(&mut self, hook: Box<dyn Hook>) {
        self.shared.gate.hook = Some(hook);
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

    pub fn read_config(&mut self, node: usize, offset: u64, data: &mut [u8]) {
        self.function(node).config.read(offset, data);
    }

    /// Returns whether the write reset the function.
    pub fn write_config(&mut self, node: usize, offset: u64, data: &[u8]) -> bool {
        let function = self.function(node);
        let resets = function.config.write(offset, data);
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
        let function = self.function(node);
        function.card.reset();
        function.config = ConfigSpace::new(&function.card.identity());
        function.memory.set_bus_master(false);
        if function.is_infiniband {
            self.shared.subnet.reset(node);
        }
        self.shared.outputs.push(Output::Intx {
            node,
            is_asserted: false,
        });
        self.deliver();
    }

    pub fn read_bar(&mut self, node: usize, bar: u8, offset: u64, data: &mut [u8]) {
        let (card, mut cx) = self.enter(node);
        for (chunk, offset) in data.chunks_mut(8).zip((offset..).step_by(8)) {
            let value = card.read(&mut cx, bar, offset, chunk.len());
            let mut access = RegisterAccess {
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

    pub fn write_bar(&mut self, node: usize, bar: u8, offset: u64, data: &[u8]) {
        let (card, mut cx) = self.enter(node);
        for (chunk, offset) in data.chunks(8).zip((offset..).step_by(8)) {
            let value = u64::from_le_bytes(crate::layout::zero_extended(chunk));
            let access = RegisterAccess {
                write: true,
                bar,
                offset,
                size: chunk.len(),
                value,
            };
            if let Some(access) = cx.gate(access).passed() {
                access.apply(card, &mut cx);
            }
        }
        self.deliver();
    }

    /// Puts a frame from a link on the wire.
    pub fn inject(&mut self, node: usize, bytes: Bytes) {
        self.shared.wire.send(node, Frame::Ethernet(bytes));
        self.deliver();
    }

    /// How long a link should hold back a frame for `destination`, if its port is full.
    pub fn pause_for(&mut self, destination: MacAddress) -> Option<Duration> {
        let Shared { wire, clock, .. } = &mut self.shared;
        wire.pause_for(wire.port_of(destination)?, clock.now())
    }

    /// Tells the lab the time. The tasks that fall due wait for [`Lab::run`].
    pub fn advance(&mut self, now: Time) {
        self.shared.clock.advance(now);
    }

    /// When [`Lab::run`] next has something to do.
    pub fn next_due(&self) -> Option<Time> {
        self.shared.clock.next_due()
    }

    /// Runs one bounded slice of the tasks that are due.
    pub fn run(&mut self) {
        let mut spent = 0;
        while spent < Self::SLICE
            && let Some((node, task)) = self.shared.clock.pop()
        {
            let (card, mut cx) = self.enter(node);
            card.run(&mut cx, task);
            spent += Self::TASK_COST + self.deliver();
        }
    }

    /// Lets the steps that the hook held under `ticket` go on, in their order.
    pub fn release(&mut self, ticket: Ticket) {
        for (node, step) in self.shared.gate.release(ticket) {
            match step.downcast::<Frame>() {
                Ok(frame) => self.switch(node, *frame),
                Err(step) => {
                    let (card, mut cx) = self.enter(node);
                    if let Some(access) = step.downcast_ref::<RegisterAccess>() {
                        access.apply(card, &mut cx);
                    } else if let Some(&interrupt) = step.downcast_ref::<Interrupt>() {
                        cx.signal(interrupt);
                    } else {
                        card.resume(&mut cx, step);
                    }
                }
            }
            self.deliver();
        }
    }

    pub fn outputs(&mut self) -> &mut Vec<Output> {
        &mut self.shared.outputs
    }

    /// Each emulator gap so far: node, name and count.
    pub fn gaps(&self) -> impl Iterator<Item = (usize, &str, u64)> {
        self.shared
            .journal
            .gaps
            .iter()
            .map(|((node, name), &count)| (*node, &**name, count))
    }

    pub fn traffic(&self, node: usize) -> Traffic {
        self.shared.wire.traffic(node)
    }
}
