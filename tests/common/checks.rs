//! Runs the scripts of tests/guest/, and reads what they report.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempDir;
use vrnic::architecture::Architecture;

use super::{Outcome, Run, matrix, repository, stdout_of, vrnic};

/// A folder to share with guests of these models: the scripts, and `verbs-check`.
pub fn toolbox(models: &str) -> TempDir {
    let folder = copy_of("tests/guest");
    for model in models.split(',') {
        let (builder, machine) = match matrix::architecture(model) {
            Architecture::X86_64 => ("soft-roce", "x86_64"),
            Architecture::Arm64 => ("hip09", "aarch64"),
        };
        let place = folder.path().join(format!("verbs-check-{machine}"));
        fs::copy(compiled_checker(builder), place).unwrap();
    }
    folder
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository(folder)).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.is_file());
    files.sort();
    files
}

fn copy_of(folder: &str) -> TempDir {
    let copy = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for file in files_in(folder) {
        fs::copy(&file, copy.path().join(file.file_name().unwrap())).unwrap();
    }
    copy
}

/// A guest compiles it, once for each version of the source and of the guest image.
fn compiled_checker(model: &str) -> PathBuf {
    const SOURCE: &str = "tests/guest/checker";
    let architecture = matrix::architecture(model).to_string();
    let images = stdout_of(vrnic().args(["image", "build", "--arch", &architecture]));
    let mut hash = Sha256::new_with_prefix(&architecture);
    let part = match matrix::architecture(model) {
        Architecture::X86_64 => "root: ".into(),
        other => format!("root-{other}: "),
    };
    hash.update(images.lines().find(|line| line.starts_with(&part)).unwrap());
    for file in files_in(SOURCE) {
        hash.update(fs::read(file).unwrap());
    }
    let key = u64::from_be_bytes(hash.finalize()[..8].try_into().unwrap());

    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("verbs-check-{key:016x}"));
    if !program.exists() {
        let build = copy_of(SOURCE);
        let run = Run::on(model).option("--share", build.path());
        run.command(["make"]).passes();
        fs::rename(build.path().join("verbs-check"), &program).unwrap();
    }
    program
}

impl Run {
    /// Runs a script, with any arguments, in every guest. Each of its checks must pass, and so must the run.
    #[track_caller]
    pub fn checks(self, script: &str) -> Outcome {
        let toolbox = toolbox(&self.models);
        let (models, kernel) = (self.models.clone(), matrix::kernel());
        let depth = if matrix::is_full() { "1" } else { "" };
        let outcome = self
            .option("--share", toolbox.path())
            .option("--timeout", "1500")
            .script(&format!(
                "VRNIC_TEST_MODELS={models} VRNIC_TEST_KERNEL={kernel} VRNIC_TEST_FULL={depth} bash {script}"
            ))
            .finish();

        let mut unpassed = Vec::new();
        for node in 0..outcome.report["guests"].as_array().unwrap().len() {
            let names = unpassed_checks(&outcome.output(node));
            unpassed.extend(names.iter().map(|name| format!("guest {node}: {name}")));
        }
        assert!(unpassed.is_empty(), "these did not pass: {unpassed:#?}");
        let outcome = outcome.expect("pass", 0);
        assert!(outcome.stdout.contains(PASSED), "{script} checked nothing");
        outcome
    }
}

const STARTED: &str = "check: started ";
const PASSED: &str = "check: status 0 ";

/// The checks that failed, or never ended.
fn unpassed_checks(output: &str) -> Vec<String> {
    let sections = output.split(STARTED).skip(1);
    let unpassed = sections.filter(|section| !section.contains(PASSED));
    unpassed
        .map(|section| section.lines().next().unwrap_or_default().to_owned())
        .collect()
}
