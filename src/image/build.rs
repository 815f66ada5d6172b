//! Runs a recipe and shows its progress.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::host::{self, Family, Tool, say};

/// For the recipes that fetch packages.
pub const MMDEBSTRAP: Tool = Tool::new("mmdebstrap", "mmdebstrap");
/// What else they call, beyond the programs that every system has.
pub const DISK_TOOLS: [Tool; 5] = [
    Tool::new("mke2fs", "e2fsprogs"),
    Tool::new("debugfs", "e2fsprogs"),
    Tool::new("depmod", "kmod"),
    Tool::new("modprobe", "kmod"),
    Tool::new("xz", "xz-utils"),
];

const LINES_SHOWN_ON_FAILURE: usize = 20;

static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// `part` is what messages call the result.
pub async fn run(
    part: &str,
    recipe: &str,
    variables: &[(&str, &Path)],
    folder: &Path,
) -> Result<()> {
    ensure!(
        env::consts::ARCH == "x86_64",
        "the recipes need an x86-64 host"
    );
    for tool in DISK_TOOLS {
        tool.find()?;
    }
    let work = folder.join("work");
    fs::create_dir_all(&work)?;

    let mut recipe = Family::spawn(
        host::head_of_family("bash")?
            .arg("-c")
            .arg(format!("exec 2>&1\n{recipe}"))
            .envs(variables.iter().copied())
            .env("PATH", env::join_paths(host::search_path())?)
            .current_dir(folder)
            .stdout(Stdio::piped()),
    )?;

    let progress = Progress::new(part)?;
    let mut last_lines = VecDeque::new();
    let output = recipe.head.stdout.take().expect("it was piped");
    let mut lines = BufReader::new(output).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy_owned(line);
        tracing::debug!(%part, "{line}");
        if let Some(step) = line.strip_prefix("step: ") {
            progress.show(step);
        }
        if last_lines.len() == LINES_SHOWN_ON_FAILURE {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    }
    let status = recipe.head.wait().await?;
    ensure!(
        status.success(),
        "the recipe ended with {status}:\n  {}",
        last_lines.make_contiguous().join("\n  ")
    );

    fs::remove_dir_all(work)?;
    let seconds = progress.spinner.elapsed().as_secs();
    SPINNERS.suspend(|| say(format!("built {part} in {seconds} s")));
    Ok(())
}

/// A spinner on a terminal, and a line for each step in a log.
struct Progress<'a> {
    part: &'a str,
    spinner: ProgressBar,
}

impl<'a> Progress<'a> {
    fn new(part: &'a str) -> Result<Self> {
        let style = ProgressStyle::with_template("{spinner} building {prefix}: {msg} ({elapsed})")?;
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_prefix(part.to_string())
            .with_finish(ProgressFinish::AndClear);
        let spinner = SPINNERS.add(spinner);
        spinner.enable_steady_tick(Duration::from_millis(120));
        Ok(Self { part, spinner })
    }

    fn show(&self, step: &str) {
        if SPINNERS.is_hidden() {
            say(format!("building {}: {step}", self.part));
        }
        self.spinner.set_message(step.to_owned());
    }
}
