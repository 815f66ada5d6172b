//! A large copy between guests, which a thread can carry out while others use the lab.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::payload::Payload;

/// Both guests' memories hold it, and finish it before any other DMA of theirs.
pub struct LargeCopy {
    /// Source and target.
    ends: Mutex<Option<(Payload, Payload)>>,
    is_done: AtomicBool,
}

impl LargeCopy {
    /// A shorter one costs less than giving the lab up and taking it again.
    pub(crate) const SHORTEST: usize = 64 << 10;

    pub(crate) fn new(source: Payload, target: Payload) -> Self {
        Self {
            ends: Mutex::new(Some((source, target))),
            is_done: AtomicBool::new(false),
        }
    }

    /// Carries it out, or waits for the thread that does.
    pub fn finish(&self) {
        let mut ends = self.ends.lock().expect("a copy does not panic");
        if let Some((source, target)) = ends.take() {
            target.fill_from(&mut source.reader());
            self.is_done.store(true, Ordering::Release);
        }
    }

    pub fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Acquire)
    }
}
