//! The one place through which every step of every card passes.

use std::any::Any;
use std::collections::BTreeMap;

use crate::clock::Time;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Register,
    Command,
    WorkRequest,
    Completion,
    Event,
    Interrupt,
    Packet,
}

/// Is shown each field of a step by name, and may replace its value.
pub type Visitor<'a> = dyn FnMut(&str, &mut u64) + 'a;

/// Something that a card is about to do. It owns its bytes, so it can outlive its object.
pub trait Step: Any + Send {
    fn kind(&self) -> Kind;
    /// What the card's driver calls this step.
    fn name(&self) -> String;
    fn visit(&mut self, visitor: &mut Visitor);
}

/// Shows one plain field to `visitor`. A replacement that does not fit is ignored.
pub fn expose<T: Copy + Into<u64> + TryFrom<u64>>(
    visitor: &mut Visitor,
    name: &str,
    field: &mut T,
) {
    let mut value = (*field).into();
    visitor(name, &mut value);
    *field = T::try_from(value).unwrap_or(*field);
}

/// Names held steps, for [`Lab::release`](crate::Lab::release).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Decision {
    /// Go on, with whatever the hook replaced through [`Step::visit`].
    Pass,
    Drop,
    /// Keep the step until the ticket is released. A step that cannot wait, such as a register
    /// read, is dropped instead.
    Hold(Ticket),
}

pub trait Hook: Send {
    fn inspect(&mut self, now: Time, node: usize, step: &mut dyn Step) -> Decision;

    /// Whether trains must be cut, so that the hook sees single packets.
    fn wants_packets(&self) -> bool {
        false
    }
}

/// What became of a step.
pub enum Gated<S> {
    Passed(S),
    Dropped,
    Held,
}

impl<S> Gated<S> {
    #[inline]
    pub fn passed(self) -> Option<S> {
        match self {
            Self::Passed(step) => Some(step),
            Self::Dropped | Self::Held => None,
        }
    }
}

/// A held step, and the node whose step it is.
pub(crate) type Held = (usize, Box<dyn Any + Send>);

/// The lab's hook, if it has one, and the steps that it holds.
#[derive(Default)]
pub(crate) struct Gate {
    pub hook: Option<Box<dyn Hook>>,
    held: BTreeMap<Ticket, Vec<Held>>,
}

impl Gate {
    #[inline]
    pub fn decide(&mut self, now: Time, node: usize, step: &mut dyn Step) -> Decision {
        self.hook
            .as_mut()
            .map_or(Decision::Pass, |hook| hook.inspect(now, node, step))
    }

    #[inline]
    pub fn pass<S: Step>(&mut self, now: Time, node: usize, mut step: S) -> Gated<S> {
        match self.decide(now, node, &mut step) {
            Decision::Pass => Gated::Passed(step),
            Decision::Drop => Gated::Dropped,
            Decision::Hold(ticket) => {
                self.held
                    .entry(ticket)
                    .or_default()
                    .push((node, Box::new(step)));
                Gated::Held
            }
        }
    }

    pub fn release(&mut self, ticket: Ticket) -> Vec<Held> {
        self.held.remove(&ticket).unwrap_or_default()
    }

    pub fn wants_packets(&self) -> bool {
        self.hook.as_ref().is_some_and(|hook| hook.wants_packets())
    }
}
