//! When a completion queue raises an event, and when an event queue interrupts.

use std::collections::VecDeque;

use crate::Context;
use crate::contract::{Check, Id};

/// Notes a consumer index in an arming doorbell that is a whole ring behind, or ahead.
#[inline]
pub fn check_arm(cx: &mut Context, cqn: u32, unconsumed: u32, size: u32) {
    if unconsumed > size {
        cx.violation(
            Check::StaleArm,
            Id::new("CQ", cqn),
            "it is armed with a consumer index outside its ring",
        );
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
enum Armed {
    #[default]
    No,
    ForSolicited,
    ForAny,
}

/// A completion queue's request for an event.
#[derive(Default)]
pub struct Arming {
    armed: Armed,
    /// The entries since the last event, and since the last solicited or failed entry.
    since_event: u32,
    since_urgent: Option<u32>,
}

impl Arming {
    /// Counts a new entry, and says whether an event is due.
    #[inline]
    pub fn add_entry(&mut self, is_urgent: bool) -> bool {
        self.since_event = self.since_event.saturating_add(1);
        self.since_urgent = if is_urgent {
            Some(0)
        } else {
            self.since_urgent.and_then(|count| count.checked_add(1))
        };
        self.armed == Armed::ForAny || (self.armed == Armed::ForSolicited && is_urgent)
    }

    /// Arms the queue, and says whether an event is due already. Drivers do not look for entries
    /// that slipped in before their doorbell, so those that are neither consumed nor covered by an
    /// earlier event must be reported now.
    pub fn arm(&mut self, solicited_only: bool, unconsumed: u32) -> bool {
        self.armed = self.armed.max(if solicited_only {
            Armed::ForSolicited
        } else {
            Armed::ForAny
        });
        let newest_wanted = if self.armed == Armed::ForAny {
            Some(0)
        } else {
            self.since_urgent
        };
        newest_wanted.is_some_and(|age| age < unconsumed.min(self.since_event))
    }

    pub fn is_armed(&self) -> bool {
        self.armed != Armed::No
    }

    pub fn entries_since_event(&self) -> u32 {
        self.since_event
    }

    /// The event has been raised.
    pub fn disarm(&mut self) {
        (self.armed, self.since_event) = (Armed::No, 0);
    }
}

/// The indexes of a ring of events that interrupts once each time it is armed.
pub struct EventRing<E> {
    entries: u32,
    pub producer: u32,
    /// As the driver last gave it; only the bits that index the ring count.
    pub consumer: u32,
    pub is_armed: bool,
    /// Events that found the ring full. The doorbell that frees it may still be on its way.
    waiting: VecDeque<E>,
}

impl<E> EventRing<E> {
    const MOST_WAITING: usize = 1 << 16;

    pub fn new(log_entries: u8) -> Self {
        Self {
            entries: 1 << log_entries,
            producer: 0,
            consumer: 0,
            is_armed: false,
            waiting: VecDeque::new(),
        }
    }

    /// `false` if the event is lost.
    pub fn push(&mut self, event: E) -> bool {
        (self.waiting.len() < Self::MOST_WAITING)
            .then(|| self.waiting.push_back(event))
            .is_some()
    }

    /// Gives `write` each event that has room, with its index, and says whether to interrupt.
    /// `write` says whether it could reach the ring.
    pub fn deliver(&mut self, mut write: impl FnMut(u32, E) -> bool) -> bool {
        let unconsumed =
            |ring: &Self| ring.producer.wrapping_sub(ring.consumer) & (ring.entries - 1);
        while unconsumed(self) < self.entries - 1
            && let Some(event) = self.waiting.pop_front()
        {
            self.producer = self
                .producer
                .wrapping_add(write(self.producer, event).into());
        }
        let interrupts = self.is_armed && unconsumed(self) > 0;
        self.is_armed &= !interrupts;
        interrupts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_slipped_in_before_the_arm_is_reported_once() {
        let mut arming = Arming::default();
        assert!(!arming.add_entry(false));
        assert!(!arming.arm(true, 1));
        assert!(arming.arm(false, 1));
        arming.disarm();
        assert!(!arming.arm(false, 1));
        assert!(arming.add_entry(false));
    }

    #[test]
    fn events_wait_for_room_and_interrupt_once_for_each_arm() {
        let (mut ring, mut written) = (EventRing::new(2), Vec::new());
        let mut write = |index, event| {
            written.push((index, event));
            true
        };
        assert!("abcd".chars().all(|event| ring.push(event)));
        ring.is_armed = true;
        assert!(ring.deliver(&mut write) && !ring.deliver(&mut write));
        (ring.consumer, ring.is_armed) = (3, true);
        assert!(ring.deliver(&mut write));
        assert_eq!(written, [(0, 'a'), (1, 'b'), (2, 'c'), (3, 'd')]);
    }
}
