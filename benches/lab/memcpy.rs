//! The ceiling: what one host core copies between two memory files, as the model must.

use std::fs::File;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

use crate::rows::{MIB, Program, Row, Setup, Unit};
use crate::{Figure, median};

const SAMPLE_TIME: Duration = Duration::from_millis(200);

/// For the rows of plain RDMA bandwidth.
pub fn measure(rows: &[Row], repeats: usize) -> Result<Vec<Option<Figure>>> {
    let figure = |row: &Row| match (row.unit, row.setup, &row.program) {
        (Unit::Bandwidth(size), Setup::Plain, Program::Checker(_)) => {
            let samples = (0..repeats).map(|_| seconds_per_copy(size).map(Figure::from));
            samples.collect::<Result<_>>().map(median)
        }
        _ => Ok(None),
    };
    rows.iter().map(figure).collect()
}

/// Like the guests, it moves the same buffer again and again.
fn seconds_per_copy(size: usize) -> Result<f64> {
    let (source, destination) = (memory_file(size)?, memory_file(size)?);
    let (source, destination) = (source.as_volatile_slice(), destination.as_volatile_slice());
    // A look at the clock costs more than a small copy.
    let batch = (MIB / size).max(1) as u32;
    let (started, mut copies) = (Instant::now(), 0);
    while started.elapsed() < SAMPLE_TIME {
        for _ in 0..batch {
            black_box(source).copy_to_volatile_slice(black_box(destination));
        }
        copies += batch;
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
