//! The model alone: plays a tape of small writes, with no guest and no socket.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use firmware_model::Lab;
use firmware_model::lab::Input;
use firmware_model::wire::RDMA_BYTES;
use vrnic::server::tape::{self, Tape};

use crate::common::checks::toolbox;
use crate::{Figure, Subject, folder};

const SIZE: f64 = 64.0;
const CLIENT: usize = 1;
const SCRIPT: &str = "vrnic-mark go; checker sample/write/list=32";

/// Boots two guests, and returns where their tape is.
pub fn record(subject: &Subject) -> Result<PathBuf> {
    let path = folder().join(format!("{}.tape", subject.model));
    let (tools, script) = (toolbox(subject.model.name()), include_str!("guest.sh"));
    let mut run = subject.vrnic();
    run.env(tape::VARIABLE, &path)
        .arg("run")
        .args(subject.choices());
    run.args(["--guests=2", "--share"]).arg(tools.path());
    run.args(["--", "bash", "-c", &[script, SCRIPT].concat()]);
    ensure!(run.output()?.status.success(), "the guests failed");
    Ok(path)
}

pub fn measure(path: &Path, repeats: usize) -> Result<Vec<Figure>> {
    let tape = Tape::of_bytes(&fs::read(path)?)?;
    let is_mark = |input: &Input| matches!(input, Input::Mark(_));
    let start = tape.inputs.iter().position(is_mark).context("no mark")?;
    // The middle of the sample has no setting up.
    let quarter = (tape.inputs.len() - start) / 4;
    let (before, rest) = tape.inputs.split_at(start + quarter);
    let sample = |_| {
        let mut lab = tape.lab(Default::default())?;
        before.iter().for_each(|input| lab.play(input));
        let (earlier, mut spent) = (payload(&lab), Duration::ZERO);
        let made = allocation_counter::measure(|| spent = timed(&mut lab, &rest[..2 * quarter]));
        let requests = (payload(&lab) - earlier) / SIZE;
        ensure!(requests > 1000.0, "the tape carried only {requests} writes");
        Ok(Figure {
            allocations: made.count_total as f64 / requests,
            ..Figure::from(spent.as_secs_f64() / requests)
        })
    };
    (0..repeats).map(sample).collect()
}

/// Filling the rings is the guest's work, and does not count.
#[inline(never)]
fn timed(lab: &mut Lab, inputs: &[Input]) -> Duration {
    let is_memory = |input: &Input| matches!(input, Input::Memory { .. });
    let mut spent = Duration::ZERO;
    for inputs in inputs.chunk_by(|a, b| is_memory(a) == is_memory(b)) {
        let started = Instant::now();
        inputs.iter().for_each(|input| lab.play(input));
        if !is_memory(&inputs[0]) {
            spent += started.elapsed();
        }
    }
    spent
}

fn payload(lab: &Lab) -> f64 {
    let mut counters = lab.counters(CLIENT).into_iter();
    let found = counters.find(|&(name, _)| name == RDMA_BYTES);
    found.map_or(0.0, |(_, bytes)| bytes as f64)
}
