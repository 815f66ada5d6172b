//! What rules have set off, in the order of its times.

use std::collections::BTreeMap;

use super::rule::Emission;
use crate::clock::Time;

/// An effect beyond these is lost, and the lab reports it. Each held step may have one.
pub const MOST_PENDING: usize = 2 * super::MOST_HELD;

/// What a rule has set off. It needs the whole lab, so it waits until the step is over.
pub(crate) enum Effect {
    Resume(u64),
    Release(String),
    Discard(String),
    Fault(String),
    Emit(Emission),
    /// The timer of the rule that was armed with this number.
    Tick(u64),
    /// For the rules that wait for this one to fire.
    Fired(String),
}

#[derive(Default)]
pub(super) struct Agenda {
    /// Each with its node. The serial number keeps those of equal time in order.
    effects: BTreeMap<(Time, u64), (usize, Effect)>,
}

impl Agenda {
    /// `false` if it is full.
    pub fn add(&mut self, at: Time, serial: u64, node: usize, effect: Effect) -> bool {
        let has_room = self.effects.len() < MOST_PENDING;
        if has_room {
            self.effects.insert((at, serial), (node, effect));
        }
        has_room
    }

    #[inline]
    pub fn next_due(&self) -> Option<Time> {
        self.effects.first_key_value().map(|(&(at, _), _)| at)
    }

    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<(usize, Effect)> {
        let first = self.effects.first_entry();
        first
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove())
    }
}
