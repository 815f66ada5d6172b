//! Makes the user's build tree, package or modules into what a guest boots from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::config::{self, Config};
use crate::architecture::Architecture;
use crate::host::{self, Family, say};
use crate::image::{Cache, Entry, digest};
use crate::models::Model;

/// The kernel's own fault, and not the lab's.
#[derive(Debug, thiserror::Error)]
#[error("the kernel in {} did not build", .0.display())]
pub struct DidNotBuild(PathBuf);

/// Refuses, before anything starts, a path that cannot be a kernel.
pub fn check(path: &Path) -> Result<()> {
    let name = path.display();
    let metadata = fs::metadata(path).with_context(|| format!("cannot read the kernel {name}"))?;
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    if metadata.is_dir() {
        ensure!(
            path.join(".config").exists(),
            "{name} has no .config; give the folder of the build, or run `vrnic image kernel`"
        );
    } else if !file_name.ends_with(".deb") && !file_name.contains(".tar") {
        bail!("{name} is neither a build tree, nor a .deb or a tar archive of a kernel");
    }
    Ok(())
}

/// The file that [`Config`] reads, once [`prepare`] has run.
pub const CONFIG: &str = "config";

/// A tree gets an incremental `make` first.
pub async fn prepare(cache: &Cache, path: &Path) -> Result<Entry> {
    let path = path.canonicalize()?;
    // Two makes in one tree break each other.
    let name = format!("the-kernel-{}", digest(path.as_os_str().as_encoded_bytes()));
    let _lock = cache.lock(name).await?;
    if path.is_dir() {
        let architecture = Config::read(&path.join(".config"))?.architecture()?;
        say(format!("building the kernel in {}", path.display()));
        make(&path, architecture, &[]).await?;
    }
    cache.own_kernel(&path).await
}

/// Gives a source tree the configuration of the debugging kernel.
pub async fn configure(tree: &Path) -> Result<()> {
    let (name, current) = (tree.display(), tree.join(".config"));
    ensure!(
        tree.join("Kbuild").exists(),
        "{name} is not a Linux source tree"
    );
    if current.exists() {
        let kept = tempfile::Builder::new()
            .prefix(".config.before-vrnic-")
            .disable_cleanup(true)
            .tempfile_in(tree)?;
        fs::copy(&current, kept.path())?;
        say(format!("its .config is kept as {}", kept.path().display()));
    }
    let architecture = Architecture::X86_64;
    let fragment = tempfile::NamedTempFile::new()?;
    fs::write(&fragment, config::fragment(architecture, Model::ALL, true))?;
    let setting = format!("KCONFIG_ALLCONFIG={}", fragment.path().display());
    make(tree, architecture, &[&setting, "allnoconfig"]).await
}

/// The compiler's messages go to standard error. `LLVM` and `CROSS_COMPILE` come from the environment.
async fn make(tree: &Path, architecture: Architecture, arguments: &[&str]) -> Result<()> {
    let architecture = match architecture {
        Architecture::X86_64 => "ARCH=x86",
        Architecture::Arm64 => "ARCH=arm64",
    };
    let mut make = Family::spawn(
        host::head_of_family(host::MAKE.find()?)?
            .args(["-s", architecture])
            .arg(format!("-j{}", thread::available_parallelism()?))
            .args(arguments)
            .current_dir(tree)
            .stdout(Stdio::from(io::stderr())),
    )?;
    ensure!(make.head.wait().await?.success(), DidNotBuild(tree.into()));
    Ok(())
}

/// Refuses a module that the kernel of this release would refuse.
pub fn check_module(path: &Path, release: Option<&str>) -> Result<()> {
    let name = path.display();
    let is_named_so = path.extension().is_some_and(|extension| extension == "ko");
    ensure!(is_named_so, "{name} is not an uncompressed .ko module");
    let bytes = fs::read(path).with_context(|| format!("cannot read the module {name}"))?;
    const KEY: &[u8] = b"\0vermagic=";
    let start = memmem::find(&bytes, KEY).with_context(|| format!("{name} is not a module"))?;
    let built_for = bytes[start + KEY.len()..]
        .split(|&byte| byte == b' ')
        .next();
    let built_for = String::from_utf8_lossy(built_for.unwrap_or_default());
    if let Some(release) = release {
        ensure!(
            built_for == release,
            "{name} is built for Linux {built_for}, but the guest has {release}"
        );
    }
    Ok(())
}
