//! Calls `vrnic run` and reads its report. Each test program uses only a part of this, so it says `pub mod common`.
//!
//! ```ignore
//! let outcome = Run::on("connectx5").guests(2).script("ping -c1 $VRNIC_PEER").passes();
//! assert!(outcome.output(1).contains("1 received"));
//! ```

pub mod capture;
pub mod checks;
pub mod matrix;
pub mod served;
pub mod usage;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub fn vrnic() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vrnic"));
    command.stdin(Stdio::null());
    command
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Returns what it says on standard error.
#[track_caller]
pub fn ends_with(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy_owned(output.stderr);
    assert_eq!(output.status.code(), Some(status), "{said}");
    said
}

pub fn write_script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
pub fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !is_so() {
        assert!(Instant::now() < deadline, "it is not so that {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub struct Run {
    /// With commas between them.
    models: String,
    options: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
    command: Vec<OsString>,
    folder: Folder,
}

impl Run {
    fn new() -> Self {
        Self {
            models: matrix::model(),
            options: Vec::new(),
            variables: Vec::new(),
            command: Vec::new(),
            folder: Folder(TempDir::with_prefix("vrnic-test-").unwrap()),
        }
    }

    /// `models` is what `--device` takes.
    pub fn on(models: &str) -> Self {
        let run = Self {
            models: models.into(),
            ..Self::new()
        };
        run.option("--device", models)
    }

    /// Takes the guests from a lab file with this text.
    pub fn in_lab(yaml: &str) -> Self {
        Self::new().lab(yaml)
    }

    pub fn lab(self, yaml: &str) -> Self {
        let path = self.folder.0.path().join("lab.yaml");
        fs::write(&path, yaml).unwrap();
        self.flag(path)
    }

    /// Gives it a fault file with this text.
    pub fn faults(self, yaml: &str) -> Self {
        let path = self.folder.0.path().join("faults.yaml");
        fs::write(&path, yaml).unwrap();
        self.option("--faults", path)
    }

    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.options.push(flag.into());
        self
    }

    pub fn option(self, name: &str, value: impl Into<OsString>) -> Self {
        self.flag(name).flag(value)
    }

    /// Sets it for vrnic itself.
    pub fn variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn guests(self, count: usize) -> Self {
        self.option("--guests", count.to_string())
    }

    pub fn kernel(self, kernel: &str) -> Self {
        self.option("--kernel", kernel)
    }

    /// Starts the command in this folder of the repository, which stays unchanged.
    pub fn share(self, folder: &str) -> Self {
        let mut value = repository(folder).into_os_string();
        value.push(":ro");
        self.option("--share", value)
    }

    pub fn command(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command = words.into_iter().map(|w| w.as_ref().into()).collect();
        self
    }

    /// A bash script that stops at its first failing command. `--pair` gives the client `$1`.
    pub fn script(self, script: &str) -> Self {
        self.command(["bash", "-euo", "pipefail", "-c", script, "script"])
    }

    /// The `--out` folder.
    pub fn out(&self) -> PathBuf {
        self.folder.out()
    }

    /// For a test that handles the process itself, and then calls [`Self::outcome`].
    pub fn process(&self) -> Command {
        let mut process = vrnic();
        process.envs(self.variables.clone());
        process.arg("run").args(&self.options);
        process.arg("--out").arg(self.out());
        process.arg("--").args(&self.command);
        process
    }

    /// Reads the report, and asserts that the drivers met no emulator gap that is not waived.
    pub fn outcome(self, output: Output) -> Outcome {
        let outcome = self.outcome_with_gaps(output);
        let gaps = outcome.report["gaps"].as_array().unwrap();
        assert!(gaps.iter().all(|gap| gap["waived"] == true), "{gaps:#?}");
        outcome
    }

    pub fn outcome_with_gaps(self, output: Output) -> Outcome {
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        // The test runner shows these if the test fails.
        print!("{stdout}");
        eprint!("{stderr}");
        let report = fs::read(self.out().join("report.json")).expect("vrnic wrote no report");
        Outcome {
            status: output.status.code(),
            stdout,
            stderr,
            report: serde_json::from_slice(&report).unwrap(),
            folder: self.folder,
        }
    }

    pub fn finish(self) -> Outcome {
        let output = self.process().output().unwrap();
        self.outcome(output)
    }

    #[track_caller]
    pub fn passes(self) -> Outcome {
        self.finish().expect("pass", 0)
    }
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub report: Value,
    folder: Folder,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, verdict: &str, status: i32) -> Self {
        let found = (self.report["verdict"].as_str(), self.status);
        assert_eq!(found, (Some(verdict), Some(status)));
        self
    }

    /// Asserts that one of the report's problems has this in its message.
    #[track_caller]
    pub fn because(self, cause: &str) -> Self {
        let problems = self.report["problems"].as_array().unwrap();
        let names_it = |problem: &Value| problem["message"].as_str().unwrap().contains(cause);
        assert!(problems.iter().any(names_it), "{cause:?}: {problems:#?}");
        self
    }

    /// The path of an evidence file.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.out().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy_owned(fs::read(self.file(name)).unwrap())
    }

    /// What COMMAND wrote in one guest, with no prefixes.
    pub fn output(&self, node: usize) -> String {
        self.read(&format!("output-{node}.log"))
    }

    pub fn console(&self, node: usize) -> String {
        self.read(&format!("console-{node}.log"))
    }
}

/// A scratch folder that stays if the test fails.
struct Folder(TempDir);

impl Folder {
    fn out(&self) -> PathBuf {
        self.0.path().join("out")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the evidence is in {}", self.out().display());
        }
    }
}
