//! Times whole runs, from the command line to the verdict.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::common::usage::Usage;
use crate::{Figure, Subject};

/// With no `guests`, it boots one that has no card.
pub fn measure(subject: &Subject, guests: usize) -> Result<Vec<Figure>> {
    let architecture = subject.model.architecture().to_string();
    // This also warms the cache.
    let mut describe = subject.vrnic();
    describe.args(["image", "command", "--arch", &architecture]);
    describe.args(["--kernel", &subject.kernel, "--", "true"]);
    let bare = String::from_utf8(describe.output()?.stdout)?;
    ensure!(!bare.is_empty(), "vrnic gave no command line");

    let mut command = if guests == 0 {
        let mut shell = Command::new("sh");
        shell.args(["-c", &bare]).stdin(Stdio::null());
        shell
    } else {
        let mut run = subject.vrnic();
        run.arg("run").args(subject.choices());
        run.args([&format!("--guests={guests}"), "--", "echo", "up"]);
        run
    };
    (0..subject.repeats).map(|_| sample(&mut command)).collect()
}

/// It notes the server's memory whenever a guest prints a line, and keeps the most.
fn sample(command: &mut Command) -> Result<Figure> {
    let started = Instant::now();
    let mut process = command.stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(process.stdout.take().context("no pipe")?).split(b'\n');
    let readings = lines.filter_map(|_| Usage::of(process.id()));
    let server_bytes = readings.map(|it| it.bytes).fold(0.0, f64::max);
    ensure!(process.wait()?.success(), "{command:?} failed");
    Ok(Figure {
        server_bytes,
        ..Figure::from(started.elapsed().as_secs_f64())
    })
}
