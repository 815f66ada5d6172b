//! Runs a random test on a few seeds, or for as long as a fuzzing run asks. docs/testing.md has more.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};

/// Both are far above what a seed needs, and tell of an endless walk or an unbounded allocation.
const MOST_CPU_TIME: Duration = Duration::from_secs(30);
const MOST_HEAP_BYTES: u64 = 512 << 20;

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("it is not negative")
}

/// Runs `test` on the `finds`, which once failed, and then on `count` seeds. It goes on after a
/// failure, so that one long run shows them all.
pub fn run(count: u64, finds: &[u64], test: impl Fn(&mut Rng)) {
    let number = |name| env::var(name).ok().map(|it| it.parse().expect(name));
    let (first, started) = (number("VRNIC_FUZZ_SEED").unwrap_or(0), cpu_time());
    let seconds = number("VRNIC_FUZZ_SECONDS");
    let seeds = (first..).take_while(|seed| match seconds {
        Some(seconds) => (cpu_time() - started).as_secs() < seconds,
        None => seed - first < count,
    });
    let fails = |&seed: &u64| {
        // If it hangs, this is the last line.
        println!("seed {seed}");
        catch_unwind(AssertUnwindSafe(|| {
            within_bounds(|| test(&mut Rng::with_seed(seed)))
        }))
        .is_err()
    };
    let failed: Vec<_> = finds.iter().copied().chain(seeds).filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

pub fn within_bounds(work: impl FnOnce()) {
    let (started, mut result) = (cpu_time(), Ok(()));
    // The counter cannot be unwound through.
    let heap = allocation_counter::measure(|| result = catch_unwind(AssertUnwindSafe(work)));
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let (spent, bytes) = (cpu_time() - started, heap.bytes_max);
    assert!(spent < MOST_CPU_TIME, "it took {spent:?}");
    assert!(bytes < MOST_HEAP_BYTES, "it took {bytes} bytes");
}

/// Changes a bit, or a field of up to 8 bytes. Fields in use are more likely than reserved ones.
pub fn spoil(data: &mut [u8], rng: &mut Rng) {
    let mut tries = std::iter::repeat_with(|| rng.usize(..data.len())).take(8);
    let used = tries.find(|&at| data[at] != 0);
    let at = (used.filter(|_| rng.bool())).unwrap_or_else(|| rng.usize(..data.len()));
    let width = 1 << rng.u8(..4);
    let field = data
        .chunks_mut(width)
        .nth(at / width)
        .expect("`at` is in it");
    match rng.u8(..6) {
        0 => field.fill(0),
        1 | 2 => field.fill(0xff),
        3 => rng.fill(field),
        _ => data[at] ^= 1 << rng.u8(..8),
    }
}
