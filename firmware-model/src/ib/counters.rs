//! Transport counters, which cards show to their drivers.

use std::ops::Index;

use crate::Context;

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

const COUNTERS: usize = Counter::BadQkeys as usize + 1;

#[derive(Clone, Copy, Default, Debug)]
pub struct Counters([u64; COUNTERS]);

impl Counter {
    /// Counts in the card's set, if it has one, and in the lab's. A card forgets its own when its
    /// driver unloads or its guest stops.
    #[inline]
    pub fn increment(self, cx: &mut Context, own: Option<&mut Counters>) {
        cx.lasting_counters().0[self as usize] += 1;
        if let Some(own) = own {
            own.0[self as usize] += 1;
        }
    }
}

impl Counters {
    pub fn named(self) -> impl Iterator<Item = (&'static str, u64)> {
        let names: [_; COUNTERS] = [
            "write_requests",
            "read_requests",
            "atomic_requests",
            "out_of_buffer",
            "out_of_sequence",
            "duplicate_requests",
            "rnr_naks_received",
            "sequence_naks_received",
            "implied_naks",
            "ack_timeouts",
            "bad_pkeys",
            "bad_qkeys",
        ];
        names.into_iter().zip(self.0)
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl<'a> std::iter::Sum<&'a Counters> for Counters {
    fn sum<I: Iterator<Item = &'a Self>>(sets: I) -> Self {
        sets.fold(Self::default(), |sum, set| {
            Self(std::array::from_fn(|index| sum.0[index] + set.0[index]))
        })
    }
}
