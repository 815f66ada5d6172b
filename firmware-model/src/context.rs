//! What the lab offers a card.

use std::fmt::Display;
use std::time::Duration;

use crate::clock::{Task, Time};
use crate::ethernet::MacAddress;
use crate::hook::{Gated, Kind, Step};
use crate::ib::Counters;
use crate::lab::{Output, Settings, Shared};
use crate::memory::GuestMemory;
use crate::pci::{ConfigSpace, Interrupt};
use crate::timing::{Congestion, NETDEV, Origin};
use crate::wire::{Charge, Frame, Hop};

/// A card's view of the lab during one step.
pub struct Context<'a> {
    pub memory: &'a GuestMemory,
    pub(crate) config: &'a mut ConfigSpace,
    pub(crate) is_infiniband: bool,
    pub(crate) node: usize,
    pub(crate) lab: &'a mut Shared,
}

impl Context<'_> {
    #[inline]
    pub fn now(&self) -> Time {
        self.lab.clock.now()
    }

    pub fn settings(&self) -> &Settings {
        &self.lab.settings
    }

    #[inline]
    pub fn schedule(&mut self, at: Time, task: Task) {
        self.lab.clock.schedule(at, self.node, task);
    }

    /// Passes a step through the hook. A held step comes back through [`resume`](crate::Card::resume), as does
    /// a command once the firmware has spent its time on it.
    #[inline]
    pub fn gate<S: Step + Clone>(&mut self, step: S) -> Gated<S> {
        let is_command = step.kind() == Kind::Command;
        match self.lab.gate.pass(self.lab.clock.now(), self.node, step) {
            Gated::Passed(step) if is_command && let Some(timing) = &mut self.lab.timing => {
                timing.queue_command(self.node, Box::new(step));
                Gated::Held
            }
            gated => gated,
        }
    }

    /// Passes a step that cannot wait through the hook, and says whether it goes on.
    #[inline]
    pub fn admit(&mut self, step: &mut dyn Step) -> bool {
        self.lab.gate.admit(self.lab.clock.now(), self.node, step)
    }

    pub fn interrupt(&mut self, interrupt: Interrupt) {
        if let Some(interrupt) = self.gate(interrupt).passed() {
            self.signal(interrupt);
        }
    }

    pub(crate) fn signal(&mut self, interrupt: Interrupt) {
        match interrupt {
            Interrupt::Msix(vector) if self.memory.is_bus_master() => {
                self.raise(Output::Msix {
                    node: self.node,
                    vector,
                });
            }
            Interrupt::Msix(_) => {}
            Interrupt::Intx => self.set_intx(true),
        }
    }

    pub fn clear_intx(&mut self) {
        self.set_intx(false);
    }

    fn set_intx(&mut self, is_pending: bool) {
        self.config.set_intx_pending(is_pending);
        self.raise(Output::Intx {
            node: self.node,
            is_asserted: self.config.asserts_intx(),
        });
    }

    fn raise(&mut self, interrupt: Output) {
        match &mut self.lab.timing {
            Some(timing) => timing.raise(self.node, interrupt),
            None => self.lab.outputs.push(interrupt),
        }
    }

    /// Puts a frame on the wire. Unless the lab is timed, it arrives before any other task runs.
    #[inline]
    pub fn transmit(&mut self, frame: Frame) {
        self.send(Hop::Switch, frame);
    }

    /// Sends a frame to this card's own receiver, past the switch.
    #[inline]
    pub fn loop_back(&mut self, frame: Frame) {
        if let Some((_, source)) = frame.addresses() {
            self.lab.wire.learn(source, self.node);
        }
        self.send(Hop::Loopback, frame);
    }

    #[inline]
    fn send(&mut self, hop: Hop, frame: Frame) {
        match &mut self.lab.timing {
            Some(timing) => timing.launch(self.node, hop, frame),
            None => self.lab.wire.send(self.node, hop, frame),
        }
    }

    /// How long to hold back the netdev's frames for `destination`, if there is no room for them.
    #[inline]
    pub fn pause_for(&mut self, destination: MacAddress) -> Option<Duration> {
        self.hold_back(NETDEV, self.lab.wire.port_of(destination))
    }

    /// The same for any queue, and the node that it sends to.
    #[inline]
    pub(crate) fn hold_back(&mut self, queue: u32, receiver: Option<usize>) -> Option<Duration> {
        if let Some(timing) = &mut self.lab.timing
            && let Some(pause) = timing.hold_back(self.node, queue)
        {
            return Some(pause);
        }
        self.lab.wire.pause_for(receiver?, self.lab.clock.now())
    }

    /// If so, each packet travels alone.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.lab.timing.is_some()
    }

    /// Says where the next train or burst comes from.
    #[inline]
    pub(crate) fn set_origin(&mut self, origin: impl FnOnce() -> Origin) {
        if let Some(timing) = &mut self.lab.timing {
            timing.origin = origin();
        }
    }

    /// How many of a queue's packets have not left the card, if any, and when to ask again.
    #[inline]
    pub(crate) fn unsent(&mut self, queue: u32) -> Option<(u64, Duration)> {
        self.lab.timing.as_mut()?.unsent(self.node, queue)
    }

    /// A protocol's timeout, under the lab's slow-down.
    #[inline]
    pub(crate) fn slowed(&self, timeout: Duration) -> Duration {
        (self.lab.timing.as_ref()).map_or(timeout, |timing| timing.slowed(timeout))
    }

    #[inline]
    pub(crate) fn count_rdma(&mut self, bytes: usize) {
        self.lab.wire.count_rdma(self.node, bytes);
    }

    #[inline]
    pub(crate) fn lasting_counters(&mut self) -> &mut Counters {
        self.lab.wire.transport_counters(self.node)
    }

    pub fn congestion(&self) -> Congestion {
        (self.lab.timing.as_ref()).map_or_default(|timing| timing.congestion(self.node))
    }

    pub fn has_cable(&self) -> bool {
        self.lab.wire.has_cable(self.node)
    }

    /// Takes room in this card's port for a frame that must wait, if there is any.
    pub fn reserve(&mut self, bytes: usize) -> Option<Charge> {
        self.lab.wire.reserve(self.node, bytes)
    }

    /// Records that the driver asked for something that the real card does and the model lacks.
    pub fn gap(&mut self, name: impl Display) {
        self.lab.journal.gap(self.node, name.to_string());
    }

    /// As [`Self::misuse`], for a mistake that damages the guest, and so is shown by default.
    pub fn warn(&mut self, what: impl Display) {
        if self.lab.journal.may_log(self.lab.clock.now()) {
            tracing::warn!(node = self.node, "{what}");
        }
    }

    /// Logs, at a limited rate, a mistake of the guest's.
    pub fn misuse(&mut self, what: impl Display) {
        if self.lab.journal.may_log(self.lab.clock.now()) {
            tracing::info!(node = self.node, "{what}");
        }
    }
}
