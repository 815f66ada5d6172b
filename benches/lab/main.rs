//! `./dev bench`: measures cards beside Soft-RoCE and the host's `memcpy`, all in one run.
//! docs/performance.md has the method.

mod alone;
mod boot;
#[path = "../../tests/common/mod.rs"]
pub mod common;
mod guests;
mod memcpy;
mod plot;
mod revision;
mod rows;
mod table;
mod targets;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;
use vrnic::models::Model;

use rows::{Program, Row, Setup};
use table::{Column, Table};

const OWN_BUILD: &str = env!("CARGO_BIN_EXE_vrnic");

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
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Also build this git revision, and measure each card on it too
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,
    /// Only play a tape that the row "model alone" has left, as under a profiler
    #[arg(long, value_name = "TAPE")]
    play: Option<PathBuf>,
    /// Leave out the rows with this in their name
    #[arg(long, value_name = "TEXT")]
    without: Vec<String>,
    /// Measure only the rows with one of these in their name, such as "RC write" or "boot"
    rows: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, row: &Row) -> bool {
        let names = |parts: &[String]| parts.iter().any(|part| row.name.contains(part));
        (self.rows.is_empty() || names(&self.rows)) && !names(&self.without)
    }
}

/// One model on one build of vrnic.
struct Subject {
    program: PathBuf,
    model: Model,
    kernel: String,
    repeats: usize,
}

impl Subject {
    fn vrnic(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.stdin(Stdio::null()).stderr(Stdio::inherit());
        command
    }

    fn choices(&self) -> [&str; 4] {
        ["--device", self.model.name(), "--kernel", &self.kernel]
    }

    /// The median of each row that fits the model.
    fn measure(&self, rows: &[Row], is_first_card: bool) -> Result<Vec<Option<Figure>>> {
        let lab_of = |index: usize| match (&rows[index].program, rows[index].setup) {
            (own @ (Program::Boot(_) | Program::Alone), _) => Err(own),
            (_, Setup::Crowded) => Ok(Setup::Plain),
            (_, setup) => Ok(setup),
        };
        let mut left: Vec<_> = (0..rows.len()).collect();
        left.retain(|&index| rows[index].runs_on(self.model, is_first_card));
        let mut figures = vec![None; rows.len()];
        while let Some(&first) = left.first() {
            let together = left.extract_if(.., |&mut index| lab_of(index) == lab_of(first));
            let together: Vec<_> = together.collect();
            let (name, count) = (&rows[first].name, together.len());
            eprintln!("{}: {count} rows from \"{name}\" on", self.model);
            let samples = match lab_of(first) {
                Err(&Program::Boot(guests)) => vec![boot::measure(self, guests)?],
                // This program plays the tape, so it says nothing of another revision.
                Err(_) if self.program != *OWN_BUILD => Vec::new(),
                Err(_) => vec![alone::measure(&alone::record(self)?, self.repeats)?],
                Ok(_) => {
                    guests::measure(self, &Vec::from_iter(together.iter().map(|&it| &rows[it])))?
                }
            };
            for (index, samples) in together.into_iter().zip(samples) {
                figures[index] = median(samples);
            }
        }
        Ok(figures)
    }
}

#[derive(Clone, Copy, Default)]
struct Figure {
    /// See [`rows::Unit`].
    value: f64,
    /// The cores that the server kept busy, and its memory at the end.
    server_load: f64,
    server_bytes: f64,
    /// For each request of the model alone.
    allocations: f64,
}

impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }
}

/// Of an even number, the slower of the middle two.
fn median(mut samples: Vec<Figure>) -> Option<Figure> {
    samples.sort_by(|a, b| a.value.total_cmp(&b.value));
    samples.get(samples.len() / 2).copied()
}

/// Where the table, the plots and the tapes go.
fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench")
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(tape) = &options.play {
        let samples = alone::measure(tape, options.repeats.into())?;
        let Figure {
            value, allocations, ..
        } = median(samples).unwrap_or_default();
        println!(
            "{:.0} ns and {allocations:.3} allocations for each write",
            value * 1e9
        );
        return Ok(());
    }
    let mut rows = rows::all();
    rows.retain(|row| options.wants(row));
    ensure!(!rows.is_empty(), "no row has such a name");
    let mut models = options.model.clone();
    if models.is_empty() {
        models.extend(Model::ALL.iter().filter(|&&it| it != Model::SoftIwarp));
    }
    let folder = folder();
    fs::create_dir_all(&folder)?;
    let mut builds = vec![(None, PathBuf::from(OWN_BUILD))];
    if let Some(name) = &options.against {
        builds.push((Some(name.clone()), revision::build(name, &folder)?));
    }

    let repeats = options.repeats.into();
    let mut table = Table {
        memcpy: memcpy::measure(&rows, repeats)?,
        columns: Vec::new(),
        rows,
    };
    let first_card = models.iter().copied().find(|model| model.is_card());
    let mut failed = Vec::new();
    for model in models {
        for (revision, program) in builds.iter().cloned() {
            let subject = Subject {
                program,
                model,
                kernel: options.kernel.clone(),
                repeats,
            };
            let figures = subject.measure(&table.rows, first_card == Some(model));
            let Ok(figures) = figures.inspect_err(|error| eprintln!("{model}: {error}")) else {
                failed.push(model.name());
                continue;
            };
            table.columns.push(Column {
                figures,
                model,
                revision,
            });
            // An interruption then loses nothing.
            fs::write(folder.join("table.md"), report(&table))?;
        }
    }
    println!("\n{}", report(&table));
    plot::draw_all(&table, &folder)?;
    eprintln!("the table and its plots are in {}", folder.display());
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn report(table: &Table) -> String {
    format!("{}\n{}", table.figures(), targets::judge(table))
}
