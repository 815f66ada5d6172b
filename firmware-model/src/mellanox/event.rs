//! An event as a step, for any family's form of entry.

use super::EventType;
use crate::hook::{Kind, Step, Visitor, expose};
use crate::layout::{self, Value};

pub trait EventEntry: Value + Copy + Send + 'static {
    /// The types that the family has.
    fn types() -> impl Iterator<Item = EventType>;
    fn of_type(event_type: EventType) -> Self;
    fn type_and_bytes(&mut self) -> (EventType, &mut [u8]);
}

/// An event on its way to a queue.
#[derive(Clone)]
pub struct Event<E> {
    pub eqn: u32,
    pub eqe: E,
}

impl<E: EventEntry> Event<E> {
    /// For [`Card::blank_events`](crate::Card::blank_events).
    pub fn blanks(subscriber: impl Fn(EventType) -> Option<u32>) -> Vec<Box<dyn Step>> {
        let blank = |event_type| {
            // A type that no queue has asked for goes where the driver takes errors, if it has a queue yet.
            let eqn = subscriber(event_type).or_else(|| subscriber(EventType::CQ_ERROR));
            Box::new(Self {
                eqn: eqn.unwrap_or(u32::MAX),
                eqe: E::of_type(event_type),
            }) as _
        };
        E::types().map(blank).collect()
    }
}

impl<E: EventEntry> Step for Event<E> {
    fn kind(&self) -> Kind {
        Kind::Event
    }

    fn name(&self) -> String {
        format!("{:?}", { self.eqe }.type_and_bytes().0)
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        expose(visitor, "eqn", &mut self.eqn);
        layout::visit(E::FIELDS, self.eqe.type_and_bytes().1, visitor);
    }
}
