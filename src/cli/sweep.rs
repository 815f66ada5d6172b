//! `vrnic sweep`: its options.

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};
use serde_json::{Value, json};

use super::{RunOptions, Usage};
use crate::sweep::{Sweep, Variation};
use crate::yaml;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten, next_help_heading = "What to vary")]
    variation: Variation,
}

impl Options {
    pub async fn execute(self, matches: &ArgMatches) -> Result<u8> {
        let choice = self.run.accel;
        let sweep = self.into_sweep(matches).map_err(Usage)?;
        sweep.execute(choice).await
    }

    fn into_sweep(mut self, matches: &ArgMatches) -> Result<Sweep> {
        let folder = self.run.out.take().context("a sweep needs --out DIR")?;
        ensure!(!self.run.command.is_empty(), "a sweep needs a COMMAND");
        ensure!(
            !self.run.gdb,
            "--gdb is for one run; give it to a reproducer"
        );
        let file = self.run.lab.faults.take();
        let lab_file = self.run.lab.file.as_ref().map(|it| yaml::read("lab", it));
        let lab_file = lab_file.transpose()?;
        let plan = self.run.into_plan()?;

        let mut faults = json!({});
        if let Some(path) = file {
            let text = yaml::read("fault", &path)?;
            // So that a mistake is named with its line in the user's own file.
            plan.lab.clone().add_faults(&text, &path)?;
            faults = yaml::parse::<Option<Value>>(&text, &path)?.unwrap_or(faults);
        }
        Ok(Sweep {
            plan,
            faults,
            variation: self.variation,
            folder,
            options: run_options(matches),
            lab_file,
        })
    }
}

/// Those that the user gave, but for the ones that name a sweep's files.
fn run_options(matches: &ArgMatches) -> Vec<String> {
    let mut options = Vec::new();
    for option in RunOptions::augment_args(Command::new("run")).get_arguments() {
        let id = option.get_id().as_str();
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        let Some(name) = option.get_long().filter(|_| is_given) else {
            continue;
        };
        if !option.get_action().takes_values() {
            options.push(format!("--{name}"));
        } else if !matches!(name, "out" | "faults") {
            let values = matches.get_raw(id).into_iter().flatten();
            options.extend(values.map(|value| format!("--{name}={}", value.display())));
        }
    }
    options
}
