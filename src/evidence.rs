//! The folder that keeps a run's reports and logs.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::{TempDir, TempPath};

use crate::host::say;
use crate::qemu::Share;
use crate::report::{Logs, Report};
use crate::server;
use crate::verdict::{Problem, Verdict};

pub const CAPTURE: &str = "wire.pcapng";
pub const TRACE: &str = "trace.jsonl";
pub const JSON: &str = "report.json";
const JUNIT: &str = "junit.xml";
const HTML: &str = "report.html";
const UNFINISHED: &str = ".vrnic-unfinished";

/// Bytes kept in each log.
const LOG_CAP: usize = 64 << 20;

/// The evidence that is kept only on request.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Recordings {
    /// Capture the wire in wire.pcapng
    #[arg(long)]
    pub pcap: bool,
    /// Record every step of every card in trace.jsonl
    #[arg(long)]
    pub trace: bool,
}

impl Recordings {
    pub fn any(self) -> bool {
        self.pcap || self.trace
    }
}

/// The logs that each guest has.
#[derive(Clone, Copy)]
pub enum LogKind {
    Console,
    Output,
    Qemu,
}

impl LogKind {
    const ALL: [Self; 3] = [Self::Console, Self::Output, Self::Qemu];

    fn file_name(self, node: usize) -> String {
        format!("{}{node}.log", self.prefix())
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Console => "console-",
            Self::Output => "output-",
            Self::Qemu => "qemu-",
        }
    }
}

pub struct Evidence {
    folder: PathBuf,
    /// Set while the folder is ours to remove.
    scratch: Option<TempDir>,
    _lock: File,
}

impl Evidence {
    /// Takes over the user's folder, and clears it of an earlier run's files.
    pub fn open(folder: &Path, share: Option<&Share>) -> Result<Self> {
        let lock = lock(folder, share)?;
        let unusable = || unusable(folder);
        for entry in fs::read_dir(folder).with_context(unusable)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(is_ours) {
                fs::remove_file(entry.path()).with_context(unusable)?;
            }
        }
        Ok(Self {
            folder: folder.to_owned(),
            scratch: None,
            _lock: lock,
        })
    }

    /// A folder that goes away, unless [`Self::hand_over`] keeps it.
    pub fn temporary(share: Option<&Share>) -> Result<Self> {
        let parent = [env::temp_dir(), "/var/tmp".into()]
            .into_iter()
            .filter_map(|path| path.canonicalize().ok())
            .find(|path| !share.is_some_and(|share| share.exposes(path)))
            .context("guests could change the evidence in any temporary folder; give --out")?;
        let scratch = TempDir::with_prefix_in("vrnic-evidence-", parent)
            .context("cannot make a folder for the evidence")?;
        let mut evidence = Self::open(scratch.path(), None)?;
        evidence.scratch = Some(scratch);
        Ok(evidence)
    }

    pub fn in_or_temporary(folder: Option<&Path>, share: Option<&Share>) -> Result<Self> {
        folder.map_or_else(|| Self::temporary(share), |it| Self::open(it, share))
    }

    /// Tells the user the verdict. A pass with no recordings needs no evidence.
    pub fn hand_over(mut self, report: &Report, recordings: Recordings) {
        report.summarize();
        if report.verdict == Verdict::Pass && !recordings.any() {
            return;
        }
        if let Some(scratch) = &mut self.scratch {
            scratch.disable_cleanup(true);
        }
        say(format!("the evidence is in {}", self.folder.display()));
    }

    pub fn paths(&self, wanted: Recordings) -> server::Paths {
        server::Paths {
            capture: wanted.pcap.then(|| self.folder.join(CAPTURE)),
            trace: wanted.trace.then(|| self.folder.join(TRACE)),
        }
    }

    pub fn write_reports(&self, report: &Report) -> Result<()> {
        let logs = (0..report.guests.len()).map(|node| Logs {
            console: self.read_log(LogKind::Console, node),
            output: self.read_log(LogKind::Output, node),
        });
        let html = report.html(&logs.collect::<Vec<_>>());
        // Renaming them once all are written means that none is cut, and that they agree.
        let mut written = Vec::new();
        for (name, text) in [
            (HTML, html),
            (JUNIT, report.junit()?),
            (JSON, report.json()?),
        ] {
            let (path, unfinished) = (
                self.folder.join(name),
                self.folder.join(format!("{UNFINISHED}-{name}")),
            );
            let unfinished = TempPath::try_from_path(unfinished)?;
            fs::write(&unfinished, text)
                .with_context(|| format!("cannot write {}", path.display()))?;
            written.push((unfinished, path));
        }
        for (unfinished, path) in written {
            unfinished
                .persist(&path)
                .with_context(|| format!("cannot replace {}", path.display()))?;
        }
        Ok(())
    }

    /// Gives the verdict, and writes the last reports. If that fails, so has the lab.
    pub fn conclude(&self, report: &mut Report, elapsed: Duration) {
        report.conclude(elapsed);
        if let Err(error) = self.write_reports(report) {
            (report.problems).push(Problem::in_lab(Verdict::LabError, format!("{error:#}")));
            report.conclude(elapsed);
        }
    }

    /// Empty if the guest never started.
    pub fn read_log(&self, kind: LogKind, node: usize) -> String {
        let bytes = fs::read(self.folder.join(kind.file_name(node)));
        String::from_utf8_lossy_owned(bytes.unwrap_or_default())
    }

    pub fn create_log(&self, kind: LogKind, node: usize) -> Result<Log> {
        let name = kind.file_name(node);
        let path = self.folder.join(&name);
        let file =
            File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Log {
            name,
            file,
            room: LOG_CAP,
            cut: false,
        })
    }
}

/// Makes the folder, out of the guests' reach, and keeps other vrnics out of it.
pub fn lock(folder: &Path, share: Option<&Share>) -> Result<File> {
    let name = folder.display();
    let unusable = || unusable(folder);
    let absolute = path::absolute(folder).with_context(unusable)?;
    let existing = absolute.ancestors().find_map(|a| a.canonicalize().ok());
    ensure!(
        !existing.is_some_and(|path| share.is_some_and(|share| share.exposes(&path))),
        "{name} is in the shared folder, where guests could change the evidence; \
             choose another folder, or share with :ro"
    );

    fs::create_dir_all(folder).with_context(unusable)?;
    let lock = File::open(folder).with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!("another vrnic is writing to {name}"),
        Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
    }
    Ok(lock)
}

fn unusable(folder: &Path) -> String {
    format!("cannot use {} for the evidence", folder.display())
}

fn is_ours(name: &str) -> bool {
    let is_log = |kind: LogKind| {
        let node = name.strip_prefix(kind.prefix());
        let node = node.and_then(|rest| rest.strip_suffix(".log"));
        node.is_some_and(|node| node.parse::<u8>().is_ok())
    };
    [JSON, JUNIT, HTML, CAPTURE, TRACE].contains(&name)
        || name.starts_with(UNFINISHED)
        || LogKind::ALL.into_iter().any(is_log)
}

/// A file that stops growing at its cap.
pub struct Log {
    name: String,
    file: File,
    room: usize,
    cut: bool,
}

impl Log {
    /// Returns the part of `bytes` that fitted.
    pub fn append<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let kept = &bytes[..bytes.len().min(self.room)];
        self.room -= kept.len();
        self.cut |= kept.len() < bytes.len();
        self.file
            .write_all(kept)
            .with_context(|| format!("cannot write {}", self.name))?;
        Ok(kept)
    }

    pub fn name_if_cut(self) -> Option<String> {
        self.cut.then_some(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_stops_at_its_cap_and_says_so() {
        let evidence = Evidence::temporary(None).unwrap();
        let mut log = evidence.create_log(LogKind::Output, 3).unwrap();
        log.room = 5;
        assert_eq!(log.append(b"abc").unwrap(), b"abc");
        assert_eq!(log.append(b"defg").unwrap(), b"de");
        assert_eq!(log.name_if_cut().unwrap(), "output-3.log");
        let written = fs::read(evidence.folder.join("output-3.log")).unwrap();
        assert_eq!(written, b"abcde");
    }
}
