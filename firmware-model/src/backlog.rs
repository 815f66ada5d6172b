//! Packets that wait, in order and for a bounded time, for a receive buffer.
//!
//! The wire is far faster than an emulated guest, which would otherwise look as if it never
//! posted its buffers in time.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Context;
use crate::clock::{Task, Time, Timer};
use crate::wire::Charge;

/// How long a queue may be without buffers before its packets are dropped or refused.
pub const GRACE: Duration = Duration::from_millis(100);

pub struct Backlog<T> {
    waiting: VecDeque<(T, Charge)>,
    dry_since: Option<Time>,
    poll: Timer,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            dry_since: None,
            poll: Timer::default(),
        }
    }
}

impl<T> Backlog<T> {
    const SHORTEST_POLL: Duration = Duration::from_micros(50);

    pub fn front(&self) -> Option<&T> {
        self.waiting.front().map(|(packet, _)| packet)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.waiting.pop_front().map(|(packet, _)| packet)
    }

    /// Keeps a packet of `bytes`, unless the port has no room for it.
    pub fn push(&mut self, cx: &mut Context, packet: T, bytes: usize) {
        self.waiting
            .extend(cx.reserve(bytes).map(|charge| (packet, charge)));
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// Whether the next packet should wait, given whether there is a buffer for it. If so, `task`
    /// will run, since posting a buffer rings no doorbell on most cards.
    #[inline]
    pub fn must_wait(&mut self, cx: &mut Context, has_buffer: bool, task: Task) -> bool {
        if has_buffer {
            self.dry_since = None;
            return false;
        }
        let dry_for = cx.now() - *self.dry_since.get_or_insert(cx.now());
        if dry_for < GRACE && !self.poll.is_running() {
            self.poll.start(cx, Self::SHORTEST_POLL + dry_for / 8, task);
        }
        dry_for < GRACE
    }

    /// Whether `task` has run because it is time to look for a buffer again.
    pub fn is_due(&mut self, cx: &mut Context, task: Task) -> bool {
        self.poll.expired(cx, task)
    }
}
