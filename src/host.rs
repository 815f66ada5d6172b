//! The host's tools, processes, signals and scratch space.

use std::env;
use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

/// A program that vrnic calls, and the Debian package that has it.
#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    pub package: &'static str,
}

impl Tool {
    pub const fn new(name: &'static str, package: &'static str) -> Self {
        Self { name, package }
    }

    pub fn find(self) -> Result<PathBuf> {
        let Self { name, package } = self;
        search_path()
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
            .with_context(|| format!("`{name}` is missing; install the package {package}"))
    }
}

pub const SETPRIV: Tool = Tool::new("setpriv", "util-linux");
pub const MAKE: Tool = Tool::new("make", "make");
pub const NICE: Tool = Tool::new("nice", "coreutils");

/// `PATH`, and the folders that Debian leaves out of it for ordinary users.
pub fn search_path() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&path).collect();
    folders
        .into_iter()
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
}

/// A command that dies with vrnic, however vrnic ends, and that leaves Ctrl-C for vrnic to handle.
///
/// It runs at a low priority: spinning vCPUs can fill every core, and the model must preempt them.
pub fn subordinate(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(SETPRIV.find()?);
    command
        .args(["--pdeathsig", "KILL", "--"])
        .arg(NICE.find()?)
        .args(["-n", "10", "--"])
        .arg(program)
        .stdin(Stdio::null())
        .process_group(0)
        .kill_on_drop(true);
    Ok(command)
}

/// A [`subordinate`] whose own children die too when it is dropped.
pub struct Family(pub Child);

impl Drop for Family {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The signals that ask vrnic to stop.
pub struct Interrupts([unix::Signal; 3]);

impl Interrupts {
    const KINDS: [SignalKind; 3] = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ];

    pub fn catch() -> io::Result<Self> {
        let [interrupt, terminate, hangup] = Self::KINDS.map(unix::signal);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    pub async fn next(&mut self) -> Interrupted {
        let [interrupt, terminate, hangup] = &mut self.0;
        let index = tokio::select! {
            _ = interrupt.recv() => 0,
            _ = terminate.recv() => 1,
            _ = hangup.recv() => 2,
        };
        Interrupted(Self::KINDS[index].as_raw_value() as u8)
    }

    /// Drops `work` if a signal comes first.
    pub async fn or<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            signal = self.next() => Err(signal.into()),
        }
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("interrupted by signal {0}")]
pub struct Interrupted(u8);

impl Interrupted {
    pub fn exit_status(self) -> u8 {
        128 + self.0
    }
}

pub const SOCKET_FOLDER_PREFIX: &str = "vrnic-";

/// The paths of sockets are limited to 107 bytes, so a long `TMPDIR` won't do.
pub fn socket_parent() -> PathBuf {
    Some(env::temp_dir())
        .filter(|path| path.is_absolute() && path.to_str().is_some_and(|text| text.len() <= 64))
        .unwrap_or_else(|| "/tmp".into())
}

/// A private folder for sockets.
pub fn socket_folder() -> Result<TempDir> {
    let parent = socket_parent();
    tempfile::Builder::new()
        .prefix(SOCKET_FOLDER_PREFIX)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .with_context(|| format!("cannot make a folder in {}", parent.display()))
}

/// Tells the user something. Unlike `eprintln!`, this survives a closed terminal.
pub fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("vrnic: {message}\n").as_bytes());
}
