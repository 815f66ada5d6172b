//! `vrnic doctor`: checks that this host can run guests.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::host::{self, Interrupts};
use crate::image::{self, Cache, Part};
use crate::lab::Kernel;
use crate::qemu::Qemu;
use crate::run::accelerator;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Prints a line for each check, and returns vrnic's exit status. Downloads nothing.
pub async fn doctor() -> Result<u8> {
    let mut interrupts = Interrupts::catch()?;
    let mut checks = Checks { healthy: true };

    for tool in [host::SETPRIV, host::NICE].into_iter().chain(image::TOOLS) {
        let path = tool.find().map(|path| path.display().to_string());
        checks.show(tool.name, path)?;
    }
    let keyring = Path::new(KEYRING).exists().then(|| KEYRING.to_owned());
    let advice = "missing; install the package debian-archive-keyring";
    checks.show("keyring", keyring.context(advice))?;

    let cache = Cache::locate()?;
    let writable = cache
        .subfolder("locks")
        .and_then(|folder| Ok(tempfile::tempfile_in(folder)?));
    let folder = cache.folder().display().to_string();
    checks.show("cache", writable.map(|_| folder))?;

    let qemu = match Qemu::own().await.transpose() {
        None if cache.find(Part::Qemu).is_some() => Some(Qemu::get(&cache).await),
        own => own,
    };
    let unbuilt = || "not built yet; the first run that needs it builds it".to_owned();
    let (qemu, finding) = match qemu {
        None => (None, Ok(unbuilt())),
        Some(Err(error)) => (None, Err(error)),
        Some(Ok(qemu)) => {
            let version = qemu.version.clone();
            (Some(qemu), Ok(version))
        }
    };
    checks.show("qemu", finding)?;
    for part in Part::ALL.into_iter().filter(|&part| part != Part::Qemu) {
        let version = cache.find(part).map_or_else(unbuilt, |entry| entry.version);
        checks.show(&part.to_string(), Ok(version))?;
    }

    let bootable = Kernel::ALL.into_iter().find(|&kernel| {
        cache.find(Part::Root).is_some() && cache.find(Part::Kernel(kernel)).is_some()
    });
    let finding = match (accelerator::open_kvm(), qemu.zip(bootable)) {
        (Err(error), _) => format!("tcg: {error:#}"),
        (Ok(()), Some((qemu, kernel))) if checks.healthy => {
            match accelerator::try_kvm(&cache, &qemu, kernel, &mut interrupts).await? {
                None => "kvm".to_owned(),
                Some(cause) => format!("tcg: KVM failed its trial: {cause}"),
            }
        }
        (Ok(()), _) => "/dev/kvm opens; the first run tries whether it works".to_owned(),
    };
    checks.show("accelerator", Ok(finding))?;
    Ok(u8::from(!checks.healthy))
}

struct Checks {
    healthy: bool,
}

impl Checks {
    fn show(&mut self, subject: &str, finding: Result<String>) -> io::Result<()> {
        self.healthy &= finding.is_ok();
        let (mark, text) = match finding {
            Ok(text) => ("ok", text),
            Err(error) => ("FAIL", format!("{error:#}")),
        };
        writeln!(io::stdout(), "{mark:4}  {subject:13}  {text}")
    }
}
