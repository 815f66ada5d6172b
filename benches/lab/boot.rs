//! Times whole runs, from the command line to the verdict.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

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
        shell.args(["-c", &bare]);
        shell
    } else {
        let mut run = subject.vrnic();
        run.arg("run").args(subject.choices());
        run.args([&format!("--guests={guests}"), "--", "true"]);
        run
    };
    let sample = |_| {
        let started = Instant::now();
        ensure!(command.output()?.status.success(), "{command:?} failed");
        Ok(Figure::from(started.elapsed().as_secs_f64()))
    };
    (0..subject.repeats).map(sample).collect()
}
