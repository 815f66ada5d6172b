//! Runs rows in guests, one boot for each lab, and watches the server meanwhile.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::common::checks::toolbox;
use crate::common::usage::Usage;
use crate::rows::{Program, Row, Setup, Unit};
use crate::{Figure, Subject};

const LIBRARY: &str = include_str!("guest.sh");
/// Runs its arguments twice, as labs with the addresses 1 and 2.
const TWO_LABS: &str = r#"ip link add wire up type bridge
    for side in 1 2; do
      ip tuntap add tap$side mode tap && ip link set tap$side up master wire mtu 4200
      echo "{first_address: $side, host_links: [tap: tap$side]}" >"$SCRATCH/$side.yaml"
    done
    "$1" run "$SCRATCH/1.yaml" "${@:3}" >/dev/null &
    exec "$1" run "$SCRATCH/2.yaml" "${@:3}""#;

/// A line of the client's output, and how things stood on the host when it came.
struct Line {
    text: String,
    seen: Instant,
    server: Usage,
}

/// Gives the samples of each row. The rows share one lab.
pub fn measure(subject: &Subject, rows: &[&Row]) -> Result<Vec<Vec<Figure>>> {
    // Rounds spread each row's samples over the run, so one disturbance spoils only one of them.
    let leaves_a_mark = |&index: &usize| matches!(rows[index].setup, Setup::Crowded | Setup::Fresh);
    let (lasting, plain): (Vec<_>, Vec<_>) = (0..rows.len()).partition(leaves_a_mark);
    let mut order = plain.repeat(subject.repeats);
    let rounds_end = order.len();
    for index in lasting {
        let is_single = rows[index].has_one_sample();
        order.extend([index].repeat(if is_single { 1 } else { subject.repeats }));
    }

    let setup = rows[0].setup;
    let programs = |part: &[usize]| commands(part.iter().map(|&index| &rows[index].program));
    let (rounds, last) = match setup {
        // A barrier before each sample keeps the pairs in step.
        Setup::Guests(_) => (order.chunks(1).map(programs).collect(), String::new()),
        _ => (
            programs(&order[..rounds_end]),
            programs(&order[rounds_end..]),
        ),
    };
    let clock = "echo clock $EPOCHREALTIME\n";
    let lines = run(
        subject,
        setup,
        &[LIBRARY, clock, &rounds, &last, clock, "finish"].concat(),
    )?;
    if setup != Setup::Lockstep {
        check_clock(&lines)?;
    }

    let marks = ["timing", "measured "];
    let is_mark = |line: &&Line| marks.iter().any(|mark| line.text.starts_with(mark));
    let marks: Vec<_> = lines.iter().filter(is_mark).collect();
    ensure!(marks.len() == 2 * order.len(), "a sample printed no result");
    let mut samples = vec![Vec::new(); rows.len()];
    for (&index, &[start, end]) in order.iter().zip(marks.as_chunks().0) {
        match read_sample(rows[index], start, end) {
            Ok(figure) => samples[index].push(figure),
            Err(why) => eprintln!("dropped a sample of {}: {why}", rows[index].name),
        }
    }
    Ok(samples)
}

/// Neighbouring samples of one program share a process.
fn commands<'a>(programs: impl Iterator<Item = &'a Program>) -> String {
    let line = |program: &Program| match program {
        Program::Checker(words) => ("checker", format!("sample/{words}")),
        Program::Mlx5(action) => ("mlx5_samples", action.to_string()),
        Program::Shell(line) => ("", line.clone()),
        Program::Boot(_) | Program::Alone => unreachable!("these are timed from outside"),
    };
    let lines: Vec<_> = programs.map(line).collect();
    let join = |group: &[(&str, String)]| {
        let words: Vec<_> = group.iter().map(|(_, words)| &**words).collect();
        format!("{} {}\n", group[0].0, words.join(" "))
    };
    let groups = lines.chunk_by(|a, b| a.0 == b.0 && !a.0.is_empty());
    groups.map(join).collect()
}

fn process(subject: &Subject, setup: Setup, scratch: &Path) -> Result<Command> {
    let mut process = subject.vrnic();
    if setup == Setup::Tap {
        process = Command::new("unshare");
        process.args(["--map-root-user", "--net", "bash", "-euc", TWO_LABS, "labs"]);
        process.arg(&subject.program).env("SCRATCH", scratch);
    }
    process.arg("run").args(subject.choices());
    let file = |text: &str| {
        let path = scratch.join("file.yaml");
        fs::write(&path, text).map(|()| path)
    };
    match setup {
        Setup::Tap => return Ok(process),
        Setup::Flag(flag) => process.arg(flag),
        Setup::Lockstep => process.arg("--timing=lockstep"),
        Setup::DirectWqes => process.arg(file("direct_wqe: true")?),
        Setup::Faults(rules) => process.arg("--faults").arg(file(rules)?),
        // Broadcom's driver needs more than the usual for 10,000 QPs.
        Setup::Plain | Setup::Crowded => process.arg("--memory=4096"),
        Setup::Fresh | Setup::Guests(_) => &mut process,
    };
    process.arg(format!("--guests={}", guests_of(setup)));
    // A capture and a trace need it.
    process.arg("--out").arg(scratch.join("out"));
    Ok(process)
}

fn guests_of(setup: Setup) -> usize {
    match setup {
        Setup::Guests(count) => count,
        _ => 2,
    }
}

fn run(subject: &Subject, setup: Setup, script: &str) -> Result<Vec<Line>> {
    let (tools, scratch) = (toolbox(subject.model.name()), tempfile::tempdir()?);
    fs::write(tools.path().join("tcp.py"), include_str!("tcp.py"))?;
    let mut process = process(subject, setup, scratch.path())?
        .args(["--timeout=3600", "--share"])
        .arg(tools.path())
        .args(["--", "bash", "-c", script])
        .stdout(Stdio::piped())
        .spawn()?;
    let client = if setup == Setup::Tap { "" } else { "[1] " };
    let (mut lines, mut output) = (Vec::new(), String::new());
    for line in BufReader::new(process.stdout.take().context("no pipe")?).lines() {
        let (line, seen) = (line?, Instant::now());
        output = output + &line + "\n";
        if let Some(text) = line.strip_prefix(client) {
            lines.push(Line {
                text: text.into(),
                seen,
                server: Usage::of(process.id()).unwrap_or_default(),
            });
        }
    }
    ensure!(process.wait()?.success(), "{output}the guests failed");
    Ok(lines)
}

/// Figures come from the guest's clock, which an emulated machine may calibrate wrongly.
fn check_clock(lines: &[Line]) -> Result<()> {
    let reading = |line: &Line| Some((line.seen, line.text.strip_prefix("clock ")?.parse().ok()?));
    let readings: Vec<(Instant, f64)> = lines.iter().filter_map(reading).collect();
    let [first, last] = readings[..] else {
        anyhow::bail!("the guest gave no time");
    };
    let (host, guest) = ((last.0 - first.0).as_secs_f64(), last.1 - first.1);
    ensure!(
        (guest - host).abs() < 0.02 * host + 0.3,
        "the guest's clock counted {guest:.1} s in {host:.1} s"
    );
    Ok(())
}

fn read_sample(row: &Row, start: &Line, end: &Line) -> Result<Figure> {
    let (seconds, count) = (end.text["measured ".len()..].split_once(' ')).context("no count")?;
    let (seconds, count): (f64, f64) = (seconds.parse()?, count.parse()?);
    // That is what perftest prints when the host preempts its calibration.
    ensure!(seconds.is_normal(), "the result is zero or infinite");
    let elapsed = (end.seen - start.seen).as_secs_f64();
    let server_load = (end.server.seconds - start.server.seconds) / elapsed;
    let value = match row.unit {
        Unit::Load => server_load,
        Unit::Memory => end.server.bytes / guests_of(row.setup) as f64,
        _ if row.setup == Setup::Lockstep => elapsed / count,
        _ => seconds,
    };
    Ok(Figure {
        value,
        server_load,
        server_bytes: end.server.bytes,
        ..Figure::default()
    })
}
