//! `./dev bench`: measures cards beside Soft-RoCE and the host's `memcpy`, all in one run.
//! docs/performance.md has the method.

mod boot;
mod guests;
mod memcpy;
mod table;
mod workloads;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;
use vrnic::models::Model;

use table::Column;
use workloads::WORKLOADS;

#[derive(Parser)]
#[command(bin_name = "./dev bench")]
struct Options {
    /// The models to measure [default: all but soft-iwarp]
    #[arg(long, value_delimiter = ',')]
    model: Vec<Model>,
    /// The guests' kernel
    #[arg(long, default_value = "6.12")]
    kernel: String,
    /// How many samples each median has
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Measure only the rows with one of these in their name, such as "RC write" or "boot"
    rows: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|part| row.contains(part))
    }

    fn models(&self) -> impl Iterator<Item = Model> {
        let all = Model::ALL.iter().copied();
        let is_usual = |model| self.model.is_empty() && model != Model::SoftIwarp;
        all.filter(move |&model| is_usual(model) || self.model.contains(&model))
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let workloads = WORKLOADS.iter().filter(|it| options.wants(&it.name()));
    let workloads: Vec<_> = workloads.collect();
    ensure!(
        !workloads.is_empty() || options.wants("boot"),
        "no row has such a name"
    );

    if !workloads.is_empty() {
        let memcpy = Column {
            name: "host memcpy",
            figures: memcpy::measure(&workloads, &options)?,
        };
        let (mut cards, mut baseline) = (Vec::new(), None);
        for model in options.models() {
            let column = Column {
                name: model.name(),
                figures: guests::measure(model, &workloads, &options)?,
            };
            if model == Model::SoftRoce {
                baseline = Some(column);
            } else {
                cards.push(column);
            }
        }
        table::print(&workloads, &memcpy, baseline.as_ref(), &cards);
    }
    if options.wants("boot") {
        boot::compare(&options)?;
    }
    Ok(())
}

fn vrnic() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vrnic"));
    command.stdin(Stdio::null()).stderr(Stdio::inherit());
    command
}

fn median(mut samples: Vec<f64>) -> Option<f64> {
    samples.sort_by(f64::total_cmp);
    let below = samples.get(samples.len().checked_sub(1)? / 2)?;
    Some(below.midpoint(samples[samples.len() / 2]))
}
