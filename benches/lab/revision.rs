//! Builds another revision of vrnic, to compare with.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

const SCRIPT: &str = r#"set -o pipefail
    commit=$(git rev-parse --verify --end-of-options "$1^{commit}")
    mkdir -p "$2/$commit"
    git archive "$commit" | tar -x -C "$2/$commit"
    cd "$2/$commit"
    cargo build --locked --release --target-dir target
    echo "$PWD/target/release/vrnic""#;

/// Returns the program's path.
pub fn build(revision: &str, folder: &Path) -> Result<PathBuf> {
    let mut shell = Command::new("bash");
    shell.args(["-euc", SCRIPT, "build", revision]).arg(folder);
    let output = shell.stderr(std::io::stderr()).output()?;
    ensure!(output.status.success(), "cannot build {revision}");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
