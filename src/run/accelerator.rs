//! Chooses between KVM and TCG.
//!
//! `/dev/kvm` can open and still be unable to run a stock kernel, notably in nested virtual
//! machines. So KVM has to pass a trial, whose result is cached.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::Printer;
use super::{Parts, Plan, Testbed, Work};
use crate::architecture::Architecture;
use crate::evidence::Evidence;
use crate::host::{Interrupts, say};
use crate::image::{Cache, digest};
use crate::kernel::{Kernel, Source};
use crate::lab::{Guest, Lab, Seconds};
use crate::qemu::{Accelerator, Qemu};
use crate::report::Report;

/// A KVM that takes longer than this to boot, or to run the trial, is no better than TCG.
const TRIAL_LIMIT: Duration = Duration::from_secs(10);

/// A loopback ping-pong through the card, with its data checked.
const TRIAL_SCRIPT: &str = r#"
pingpong() { ibv_rc_pingpong -d "$VRNIC_DEV" -g "$VRNIC_GID" -n 100 -c "$@"; }
pingpong >/tmp/server &
until ss -Hltn | grep -q .; do sleep 0.05; done
pingpong 127.0.0.1 && wait $! && ! grep invalid /tmp/server
"#;

const WORKS: &str = "works";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Choice {
    /// KVM if it has passed a trial on this host, or else TCG
    Auto,
    /// The host's CPU
    Kvm,
    /// QEMU's emulated CPU
    Tcg,
}

impl Choice {
    /// For guests of these architectures, of which only the host's own can use KVM.
    pub async fn decide(
        self,
        cache: &Cache,
        guests: impl IntoIterator<Item = (Architecture, &Qemu, &Source)>,
        interrupts: &mut Interrupts,
    ) -> Result<Accelerator> {
        let Some((_, qemu, kernel)) = guests.into_iter().find(|it| it.0.is_native()) else {
            ensure!(
                !matches!(self, Self::Kvm),
                "KVM cannot run arm64 guests on this host"
            );
            return Ok(Accelerator::Tcg);
        };
        let kernel = match *kernel {
            Source::Stock(kernel) => kernel,
            Source::Own(_) => Kernel::Stable,
        };
        let use_kvm = match self {
            Self::Tcg => false,
            Self::Kvm => open_kvm().map(|()| true)?,
            Self::Auto if open_kvm().is_err() => false,
            Self::Auto => match fs::read_to_string(record(cache, qemu)?) {
                Ok(result) => result == WORKS,
                Err(_) => try_kvm(cache, qemu, kernel, interrupts).await?.is_none(),
            },
        };
        Ok(if use_kvm {
            Accelerator::Kvm
        } else {
            Accelerator::Tcg
        })
    }
}

pub fn open_kvm() -> Result<()> {
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.map(drop).context("cannot open /dev/kvm")
}

/// Runs the trial and records its result. Returns why KVM failed, if it did.
pub async fn try_kvm(
    cache: &Cache,
    qemu: &Qemu,
    kernel: Kernel,
    interrupts: &mut Interrupts,
) -> Result<Option<String>> {
    let images = interrupts
        .or(cache.images(Architecture::X86_64, kernel))
        .await?;
    say("trying whether KVM works on this host");
    let plan = Plan {
        lab: Lab {
            guests: vec![Guest::default()],
            settle: Seconds(Duration::ZERO),
            boot_timeout: Seconds(TRIAL_LIMIT),
            ..Lab::default()
        },
        work: Work::Everywhere,
        command: ["sh", "-c", TRIAL_SCRIPT].map(Into::into).into(),
        share: None,
        recordings: Default::default(),
        timeout: Some(TRIAL_LIMIT),
    };
    let testbed = Testbed {
        plan: &plan,
        parts: &Parts {
            guests: vec![(qemu.clone(), images)],
            accelerator: Accelerator::Kvm,
        },
        evidence: &Evidence::temporary(None)?,
        printer: Printer::discarding(),
    };
    let mut report = Report::incomplete(&plan.lab, &plan.command);
    testbed.run(&mut report, interrupts).await?;

    let failure = report.problems.first().map(|first| first.message.clone());
    match &failure {
        None => say("KVM works"),
        Some(cause) => say(format!("KVM does not work ({cause}), so guests use TCG")),
    }
    fs::write(record(cache, qemu)?, failure.as_deref().unwrap_or(WORKS))?;
    Ok(failure)
}

/// A result holds for one host kernel, processor, QEMU and vrnic. Caches get copied between hosts.
fn record(cache: &Cache, qemu: &Qemu) -> Result<PathBuf> {
    let host_kernel = fs::read_to_string("/proc/version")?;
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let features = processors.lines().find(|line| line.starts_with("flags"));
    let key = [
        &host_kernel,
        features.unwrap_or_default(),
        &qemu.version,
        env!("CARGO_PKG_VERSION"),
    ];
    Ok(cache.subfolder("kvm-trials")?.join(digest(key.concat())))
}
