//! What a card is to the lab.

use std::any::Any;

use crate::Context;
use crate::clock::Task;
use crate::contract::Id;
use crate::faults::Fault;
use crate::hook::Step;
use crate::iwarp::Burst;
use crate::pci::Identity;
use crate::subnet::{Hca, PortEvent};
use crate::trace::Readings;
use crate::wire::Frame;

/// One PCI function's behaviour. The lab supplies its config space, memory and interrupts.
pub trait Card: Send {
    fn identity(&self) -> Identity;
    /// What the card is to an InfiniBand subnet; `None` if its port is Ethernet.
    fn hca(&self) -> Option<Hca> {
        None
    }
    /// The little-endian value of the `size` bytes at `offset`; `size` is 1 to 8.
    fn read(&mut self, cx: &mut Context, bar: u8, offset: u64, size: usize) -> u64;
    fn write(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]);
    /// Returns to the power-on state.
    fn reset(&mut self);
    /// Takes a frame from the wire. A train that is kept must first be detached.
    fn receive(&mut self, cx: &mut Context, frame: &Frame);
    /// The same for TCP segments, which a card with no iWARP takes as frames.
    fn receive_burst(&mut self, cx: &mut Context, burst: &Burst) {
        burst
            .cut()
            .for_each(|frame| self.receive(cx, &Frame::Ethernet(frame)));
    }
    /// Hears what the subnet has done to its InfiniBand port.
    fn port_changed(&mut self, cx: &mut Context, event: PortEvent);
    fn run(&mut self, cx: &mut Context, task: Task);
    /// Goes on with a step that [`Context::gate`] held.
    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>);

    /// One of each command, reply, request and completion, from which rules get their names.
    fn samples(&self) -> Vec<Box<dyn Step>>;
    /// One of each event with no fields set, addressed to the queue that takes its type.
    fn blank_events(&self) -> Vec<Box<dyn Step>>;
    /// The faults that are this family's own.
    fn faults(&self) -> &'static [Fault];
    fn suffer(&mut self, cx: &mut Context, fault: Fault);
    /// The types that it gives [`Context::created`].
    fn object_types(&self) -> &'static [&'static str];
    /// The state of an object, if it has any worth showing.
    fn inspect(&self, id: Id) -> Option<Readings>;
}
