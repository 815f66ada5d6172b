//! Runs the workloads between two guests of one model, in one boot.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use vrnic::models::Model;

use crate::workloads::{Quantity, Workload};
use crate::{Options, median, vrnic};

const HARNESS: &str = include_str!("../../tests/guest/harness.sh");

/// A line of the client's output, and when the host saw it.
struct Line {
    text: String,
    seen: Instant,
}

pub fn measure(
    model: Model,
    workloads: &[&Workload],
    options: &Options,
) -> Result<Vec<Option<f64>>> {
    // Rounds spread each row's samples over the run, so one disturbance spoils only one of them.
    let rounds = (0..options.repeats).flat_map(|_| workloads.iter().enumerate());
    let rounds = rounds.filter(|(_, workload)| workload.runs_on(model.name()));
    let mut script = format!("{HARNESS}\nset -e\n");
    for (_, workload) in rounds.clone() {
        let (name, command) = (workload.name(), workload.command(model));
        writeln!(script, "echo \"sample $EPOCHREALTIME {name}\"\n{command}")?;
    }
    script.push_str("echo \"sample $EPOCHREALTIME done\"; finish");

    let lines = run(model, &script, options)?;
    let starts = (0..lines.len()).filter(|&index| guest_time(&lines[index]).is_some());
    let starts: Vec<_> = starts.collect();
    check_clock(&lines[starts[0]], &lines[starts[starts.len() - 1]])?;

    let mut samples = vec![Vec::new(); workloads.len()];
    for ((row, workload), &[start, end]) in rounds.zip(starts.array_windows()) {
        match read_sample(workload, model, &lines[start..=end]) {
            Ok(figure) => samples[row].push(figure),
            Err(why) => eprintln!("{model}: dropped a sample of {}: {why}", workload.name()),
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

fn run(model: Model, script: &str, options: &Options) -> Result<Vec<Line>> {
    let mut process = vrnic()
        .args(["run", "--device", model.name(), "--guests", "2"])
        .args(["--kernel", &options.kernel, "--timeout", "3600"])
        .args(["--", "bash", "-c", script])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = Vec::new();
    for line in BufReader::new(process.stdout.take().context("no pipe")?).lines() {
        if let Some(text) = line?.strip_prefix("[1] ") {
            if let ["sample", _, name] = text.splitn(3, ' ').collect::<Vec<_>>()[..] {
                eprintln!("{model}: {name}");
            }
            let (text, seen) = (text.to_owned(), Instant::now());
            lines.push(Line { text, seen });
        }
    }
    ensure!(process.wait()?.success(), "the {model} guests failed");
    Ok(lines)
}

fn guest_time(line: &Line) -> Option<f64> {
    let rest = line.text.strip_prefix("sample ")?;
    rest.split(' ').next()?.parse().ok()
}

/// Every figure comes from the guest's clock, which an emulated machine may calibrate wrongly.
fn check_clock(first: &Line, last: &Line) -> Result<()> {
    let host = (last.seen - first.seen).as_secs_f64();
    let (start, end) = guest_time(first).zip(guest_time(last)).context("no time")?;
    let guest = end - start;
    ensure!(
        (guest - host).abs() < 0.02 * host + 0.1,
        "the guest's clock counted {guest:.1} s in {host:.1} s"
    );
    Ok(())
}

fn read_sample(workload: &Workload, model: Model, lines: &[Line]) -> Result<f64> {
    let figure = lines.iter().find_map(|line| workload.read(&line.text));
    let figure = figure.context("the program printed no result")?;
    // That is what perftest prints when the host preempts its calibration.
    ensure!(figure.is_normal(), "the result is zero or infinite");

    let mut claimed = figure * workload.messages(model).unwrap_or(1) as f64;
    if workload.quantity == Quantity::Latency {
        // A median says only that half of the messages took this long.
        claimed /= 2.0;
    }
    let elapsed = (lines[lines.len() - 1].seen - lines[0].seen).as_secs_f64();
    ensure!(
        claimed <= elapsed,
        "it claims {claimed:.2} s of a run of {elapsed:.2} s"
    );
    Ok(figure)
}
