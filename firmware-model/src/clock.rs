//! The device clock: one queue of steps for the whole lab.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use crate::{Context, ib, iwarp};

/// Time since the lab was made.
pub type Time = Duration;

/// A step that a card has scheduled for itself. A task cannot be cancelled, so each one only
/// means "look at this object", and must be harmless when there is nothing to do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Task {
    Transport(ib::Task),
    Connection(iwarp::Task),
    /// One of the card's [`jobs!`](crate::jobs), and the number of its object.
    Card {
        kind: u8,
        object: u32,
    },
}

/// Declares `Job`, a card's own kinds of scheduled step.
#[macro_export]
macro_rules! jobs {
    ($($job:ident),*) => {
        #[derive(Clone, Copy)]
        enum Job {
            $($job,)*
        }

        impl Job {
            fn of(kind: u8) -> Self {
                [$(Self::$job),*][usize::from(kind)]
            }

            fn on(self, object: u32) -> $crate::clock::Task {
                $crate::clock::Task::Card { kind: self as u8, object }
            }
        }
    };
}

#[derive(Default)]
pub(crate) struct Clock {
    now: Time,
    ready: VecDeque<(usize, Task)>,
    /// The serial number keeps tasks of equal time in the order of their scheduling.
    later: BinaryHeap<Reverse<(Time, u64, usize, Task)>>,
    serial: u64,
}

impl Clock {
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn schedule(&mut self, at: Time, node: usize, task: Task) {
        if at <= self.now {
            self.ready.push_back((node, task));
        } else {
            self.serial += 1;
            self.later.push(Reverse((at, self.serial, node, task)));
        }
    }

    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        while let Some(&Reverse((at, _, node, task))) = self.later.peek()
            && at <= self.now
        {
            self.later.pop();
            self.ready.push_back((node, task));
        }
    }

    /// The place of the first task whose node is free. The search is short, since few are not.
    #[inline]
    fn first_free(&self, is_free: impl Fn(usize) -> bool) -> Option<usize> {
        const SEARCHED: usize = 64;
        let mut first = self.ready.iter().take(SEARCHED);
        first.position(|&(node, _)| is_free(node))
    }

    #[inline]
    pub fn pop(&mut self, is_free: impl Fn(usize) -> bool) -> Option<(usize, Task)> {
        match self.first_free(is_free)? {
            0 => self.ready.pop_front(),
            place => self.ready.remove(place),
        }
    }

    pub fn next_due(&self, is_free: impl Fn(usize) -> bool) -> Option<Time> {
        match self.first_free(is_free) {
            Some(_) => Some(self.now),
            None => self.later.peek().map(|&Reverse((at, ..))| at),
        }
    }
}

/// A deadline that can be moved or stopped at no cost to the clock's queue.
#[derive(Default)]
pub struct Timer {
    deadline: Option<Time>,
    /// When the task that is already in the queue will run.
    wake: Option<Time>,
}

impl Timer {
    /// A long timer wakes this often, so that the tasks of dead objects leave the queue soon.
    const LONGEST_SLEEP: Duration = Duration::from_secs(1);

    /// Sets the deadline, in place of any other. `task` must call [`Timer::expired`].
    #[inline]
    pub fn start(&mut self, cx: &mut Context, delay: Duration, task: Task) {
        self.deadline = Some(cx.now() + delay);
        let wake = cx.now() + delay.min(Self::LONGEST_SLEEP);
        if self.wake.is_none_or(|queued| wake < queued) {
            self.wake = Some(wake);
            cx.schedule(wake, task);
        }
    }

    pub fn stop(&mut self) {
        self.deadline = None;
    }

    pub fn is_running(&self) -> bool {
        self.deadline.is_some()
    }

    /// Whether the deadline has come. If it is still ahead, `task` will run again.
    #[inline]
    pub fn expired(&mut self, cx: &mut Context, task: Task) -> bool {
        let now = cx.now();
        self.wake.take_if(|wake| *wake <= now);
        match self.deadline.take() {
            Some(deadline) if deadline > now => {
                self.start(cx, deadline - now, task);
                false
            }
            deadline => deadline.is_some(),
        }
    }
}
