//! Transport counters, which cards show to their drivers.

use std::ops::Index;

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    WriteRequests,
    ReadRequests,
    AtomicRequests,
    OutOfBuffer,
    OutOfSequence,
    DuplicateRequests,
    RnrNaksReceived,
    SequenceNaksReceived,
    ImpliedNaks,
    AckTimeouts,
    BadPkeys,
    BadQkeys,
}

#[derive(Clone, Default, Debug)]
pub struct Counters([u64; Counter::BadQkeys as usize + 1]);

impl Counters {
    #[inline]
    pub fn add(&mut self, counter: Counter) {
        self.0[counter as usize] += 1;
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}
