//! Compiles the lock-step plugin, which the binary carries inside it.

use std::env;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/plugin/lib.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let status = Command::new(variable("RUSTC"))
        .args([SOURCE, "--edition=2024", "--crate-type=cdylib", "-O"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("lockstep.so"))
        .status()
        .expect("cannot run rustc");
    assert!(status.success(), "cannot compile {SOURCE}");
}
