//! How much longer a whole lab takes than one bare guest.

use std::collections::hash_map::{Entry, HashMap};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::table::verdict;
use crate::{Options, median, vrnic};

const MOST_BARE_BOOTS: f64 = 4.0;

pub fn compare(options: &Options) -> Result<()> {
    let kernel = ["--kernel", &options.kernel];
    let mut bare_boots = HashMap::new();
    for card in options.models().filter(|model| model.is_card()) {
        let architecture = card.architecture().to_string();
        let bare = match bare_boots.entry(architecture) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let bare = bare_boot(new.key(), options)?;
                *new.insert(bare)
            }
        };
        let mut lab = vrnic();
        lab.args(["run", "--device", card.name(), "--guests", "2"]);
        let lab = seconds(lab.args(kernel).args(["--", "true"]), options)?;
        let ratio = lab / bare;
        println!(
            "{card}: a run of two guests takes {lab:.1} s, {ratio:.1} times the {bare:.1} s of one \
             guest with no card. Target: at most {MOST_BARE_BOOTS} times, {}",
            verdict(ratio <= MOST_BARE_BOOTS)
        );
    }
    Ok(())
}

fn bare_boot(architecture: &str, options: &Options) -> Result<f64> {
    // This also warms the cache.
    let mut describe = vrnic();
    describe.args(["image", "command", "--arch", architecture]);
    describe.args(["--kernel", &options.kernel, "--", "true"]);
    let line = String::from_utf8(describe.output()?.stdout)?;
    ensure!(!line.is_empty(), "vrnic gave no command line");
    seconds(Command::new("sh").args(["-c", &line]), options)
}

fn seconds(command: &mut Command, options: &Options) -> Result<f64> {
    let sample = |_| {
        let started = Instant::now();
        ensure!(command.output()?.status.success(), "{command:?} failed");
        Ok(started.elapsed().as_secs_f64())
    };
    let samples = (0..options.repeats).map(sample).collect::<Result<_>>()?;
    median(samples).context("no samples")
}
