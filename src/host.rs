//! The host's tools, processes, signals and scratch space.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::process::{Child, ChildStdin, Command};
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
pub const TAR: Tool = Tool::new("tar", "tar");
pub const NICE: Tool = Tool::new("nice", "coreutils");

/// `PATH`, and the folders that Debian leaves out of it for ordinary users.
pub fn search_path() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&path).collect();
    folders
        .into_iter()
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
}

/// A command that dies with vrnic, however vrnic ends.
///
/// It runs at a low priority: spinning vCPUs can fill every core, and the model must preempt them.
pub fn dependant(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(SETPRIV.find()?);
    command
        .args(["--pdeathsig", "KILL", "--"])
        .arg(NICE.find()?)
        .args(["-n", "10", "--"])
        .arg(program)
        .kill_on_drop(true);
    Ok(command)
}

/// A [`dependant`] that leaves the terminal, and so Ctrl-C, to vrnic.
pub fn subordinate(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = dependant(program)?;
    command.stdin(Stdio::null()).process_group(0);
    Ok(command)
}

/// A [`subordinate`] whose own children die with it, once [`Family::spawn`] has started it.
pub fn head_of_family(program: impl AsRef<OsStr>) -> Result<Command> {
    // Standard input ends when vrnic drops it or dies, even by SIGKILL.
    const WATCH: &str = r#"( (read -r; kill -KILL 0) <&0 &>/dev/null & ); exec "$@" </dev/null"#;
    let mut command = subordinate("bash")?;
    command
        .args(["-c", WATCH, "bash"])
        .arg(program)
        .stdin(Stdio::piped());
    Ok(command)
}

pub struct Family {
    pub head: Child,
    _lifeline: Option<ChildStdin>,
}

impl Family {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut head = command.spawn()?;
        let _lifeline = head.stdin.take();
        Ok(Self { head, _lifeline })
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

/// Tells the user something. Unlike `eprintln!`, this survives a closed terminal.
pub fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("vrnic: {message}\n").as_bytes());
}
