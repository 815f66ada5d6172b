//! The ceiling: what one host core copies between two memory files, as the model must.

use std::fs::File;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

use crate::workloads::{Quantity, Workload};
use crate::{Options, median};

const SAMPLE_TIME: Duration = Duration::from_millis(200);
/// Copies between two looks at the clock, which costs more than a small copy.
const BATCH: u32 = 256;

pub fn measure(workloads: &[&Workload], options: &Options) -> Result<Vec<Option<f64>>> {
    let row = |workload: &&Workload| {
        if workload.quantity == Quantity::Latency {
            return Ok(None);
        }
        let samples = (0..options.repeats).map(|_| seconds_per_copy(workload.size));
        samples.collect::<Result<_>>().map(median)
    };
    workloads.iter().map(row).collect()
}

/// Like perftest, it moves the same buffer again and again.
fn seconds_per_copy(size: usize) -> Result<f64> {
    let (source, destination) = (memory_file(size)?, memory_file(size)?);
    let (source, destination) = (source.as_volatile_slice(), destination.as_volatile_slice());
    let (started, mut copies) = (Instant::now(), 0);
    while started.elapsed() < SAMPLE_TIME {
        for _ in 0..BATCH {
            black_box(source).copy_to_volatile_slice(black_box(destination));
        }
        copies += BATCH;
    }
    Ok(started.elapsed().as_secs_f64() / f64::from(copies))
}

fn memory_file(size: usize) -> Result<MmapRegion> {
    let file = File::from(memfd_create("bench", MemfdFlags::CLOEXEC)?);
    file.set_len(size as u64)?;
    let region = MmapRegion::from_file(FileOffset::new(file, 0), size)?;
    region.as_volatile_slice().copy_from(&vec![1_u8; size]);
    Ok(region)
}
