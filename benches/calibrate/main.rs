//! `./dev calibrate`: runs stock perftest in lock-step, and sets it against published figures.
//! It rewrites each setup's page and plots in docs/calibration/.

mod plot;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde::Deserialize;

const HARNESS: &str = include_str!("../../tests/guest/harness.sh");
/// That of every source that names one.
const ITERATIONS: u32 = 1000;
/// From this many points on, perftest runs all its sizes, and the curve gets a plot.
const SWEEP: usize = 10;

#[derive(Parser)]
#[command(bin_name = "./dev calibrate")]
struct Options {
    /// Run only these setups of benches/calibrate/setups.yaml
    names: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Setup {
    name: String,
    source: String,
    lab: String,
    curves: Vec<Curve>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Curve {
    command: String,
    unit: String,
    bounds: Vec<Bound>,
    points: Vec<(u64, f64)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bound {
    from: Option<u64>,
    to: Option<u64>,
    percent: (f64, f64),
}

struct Point {
    bytes: u64,
    published: f64,
    ours: f64,
}

impl Point {
    /// In percent.
    fn error(&self) -> f64 {
        100.0 * (self.ours / self.published - 1.0)
    }
}

impl Curve {
    fn script(&self) -> String {
        let run = |sizes| format!("perftest {} --iters {ITERATIONS} {sizes}\n", self.command);
        if self.points.len() >= SWEEP {
            return run("--all".into());
        }
        let sizes = self.points.iter().map(|(size, _)| format!("--size {size}"));
        sizes.map(run).collect()
    }

    /// Reads the median latency or the mean bandwidth from perftest's rows.
    fn read(&self, output: &str) -> Result<Vec<Point>> {
        const MIB: f64 = (1 << 20) as f64;
        let (column, factor) = match &*self.unit {
            "us" => (4, 1.0),
            "MiB/s" => (3, 1.0),
            "MB/s" => (3, MIB / 1e6),
            "Gb/s" => (3, MIB * 8.0 / 1e9),
            unit => anyhow::bail!("unknown unit {unit}"),
        };
        let row = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let figure: f64 = words.get(column)?.parse().ok()?;
            Some((words[0].parse().ok()?, figure * factor))
        };
        let rows: BTreeMap<u64, f64> = output.lines().filter_map(row).collect();
        let point = |&(bytes, published)| {
            let ours = rows.get(&bytes);
            Ok(Point {
                ours: *ours.with_context(|| format!("no row for {bytes} bytes in:\n{output}"))?,
                bytes,
                published,
            })
        };
        self.points.iter().map(point).collect()
    }

    fn bound(&self, bytes: u64) -> Option<(f64, f64)> {
        let covers = |it: &&Bound| (it.from.unwrap_or(0)..=it.to.unwrap_or(!0)).contains(&bytes);
        self.bounds.iter().find(covers).map(|bound| bound.percent)
    }
}

impl Setup {
    /// The client's output for each curve.
    fn run(&self) -> Result<Vec<String>> {
        const NEXT: &str = "next curve";
        let mut script = format!("{HARNESS}\nset -e\n");
        for curve in &self.curves {
            write!(script, "echo {NEXT}\n{}", curve.script())?;
        }
        let folder = tempfile::tempdir()?;
        let (lab, out) = (folder.path().join("lab.yaml"), folder.path().join("out"));
        fs::write(&lab, &self.lab)?;
        let run = Command::new(env!("CARGO_BIN_EXE_vrnic"))
            .args(["run", "--guests", "2", "--timing", "lockstep"])
            .args(["--timeout", "3600", "--out"])
            .args([&out, &lab])
            .args(["--", "bash", "-c", &format!("{script}finish")])
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output()?;
        let said = String::from_utf8_lossy(&run.stdout);
        ensure!(run.status.success(), "the guests failed:\n{said}");
        let output = fs::read_to_string(out.join("output-1.log"))?;
        Ok(output.split(NEXT).skip(1).map(String::from).collect())
    }

    /// Returns how many points are out of their bounds.
    fn calibrate(&self, folder: &Path) -> Result<usize> {
        let Self {
            name, source, lab, ..
        } = self;
        let mut page = format!("# {name}\n\nAgainst {source}\n\nThe lab file is `{lab}`.\n");
        let mut misses = 0;
        for (curve, output) in self.curves.iter().zip(self.run()?) {
            let (Curve { command, unit, .. }, points) = (curve, curve.read(&output)?);
            writeln!(page, "\n## `{command}`\n")?;
            if points.len() >= SWEEP {
                let program = command.split(' ').next().unwrap_or_default();
                let file = format!("{name}-{program}.svg");
                plot::draw(&folder.join(&file), unit, &points)?;
                writeln!(page, "![{program} by message size]({file})\n")?;
            }
            writeln!(
                page,
                "| Bytes | Reference, {unit} | vrnic | Error | Bound |"
            )?;
            writeln!(page, "|---|---|---|---|---|")?;
            for point in &points {
                let (error, bound) = (point.error(), curve.bound(point.bytes));
                let is_missed = bound.is_some_and(|(low, high)| !(low..=high).contains(&error));
                misses += usize::from(is_missed);
                let bound = bound.map_or_default(|(low, high)| format!("{low:+}% to {high:+}%"));
                let verdict = if is_missed { ", **missed**" } else { "" };
                let digits = if point.published < 0.1 { 4 } else { 2 };
                writeln!(
                    page,
                    "| {} | {} | {:.digits$} | {error:+.1}% | {bound}{verdict} |",
                    point.bytes, point.published, point.ours
                )?;
            }
        }
        println!("{page}");
        fs::write(folder.join(format!("{name}.md")), page)?;
        Ok(misses)
    }
}

fn main() -> Result<()> {
    let names = Options::parse().names;
    let mut setups: Vec<Setup> = serde_saphyr::from_str(include_str!("setups.yaml"))?;
    for name in &names {
        let is_known = setups.iter().any(|setup| setup.name == *name);
        ensure!(is_known, "no setup is called {name}");
    }
    setups.retain(|setup| names.is_empty() || names.contains(&setup.name));

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/calibration");
    fs::create_dir_all(&folder)?;
    let mut misses = 0;
    for setup in setups {
        misses += setup.calibrate(&folder)?;
    }
    ensure!(misses == 0, "{misses} points are out of their bounds");
    Ok(())
}
