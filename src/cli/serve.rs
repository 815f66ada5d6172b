//! `vrnic serve` and `vrnic wrap`: their options.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::{LabOptions, Usage};
use crate::evidence::{Evidence, Recordings};
use crate::host::{Interrupts, say};
use crate::image::Cache;
use crate::lab::Lab;
use crate::qemu::{Accelerator, Arguments, Qemu};
use crate::run::accelerator::Choice;
use crate::serve::wrap::{self, Machine};
use crate::serve::{Service, libvirt};
use crate::sockets::Sockets;
use crate::timing::Mode;

#[derive(Args)]
#[command(mut_group("Recordings", |group| group.requires("out")))]
struct EvidenceOptions {
    /// Keep the reports in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    recordings: Recordings,
}

impl EvidenceOptions {
    fn start(&self, lab: Lab, sockets: Sockets) -> Result<Service> {
        let evidence = Evidence::in_or_temporary(self.out.as_deref(), None).map_err(Usage)?;
        Service::start(lab, sockets, evidence, self.recordings)
    }
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    lab: LabOptions,
    #[command(flatten)]
    evidence: EvidenceOptions,
    /// Fixes the sockets' paths [default: the lowest free number, or with --libvirt "lab"]
    #[arg(long)]
    name: Option<String>,
    /// Let QEMUs of this group's members connect too
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<String>,
    /// Print each guest as libvirt's domain XML
    #[arg(long)]
    libvirt: bool,
    /// What runs the domains' instructions
    #[arg(long, default_value = "auto", requires = "libvirt")]
    accel: Choice,
}

impl Options {
    /// Serves until a signal comes, and returns vrnic's exit status.
    pub async fn execute(self) -> Result<u8> {
        let lab = self.lab.into_lab().map_err(Usage)?;
        if lab.timing.mode() == Mode::Lockstep && (self.libvirt || self.socket_group.is_some()) {
            let rule =
                anyhow!("lock-step timing needs a QEMU of your own account, without libvirt");
            return Err(Usage(rule).into());
        }
        let name = self.name.as_deref().or(self.libvirt.then_some("lab"));
        let mut sockets = Sockets::lasting(name).map_err(Usage)?;
        if let Some(group) = &self.socket_group {
            sockets.admit(group).map_err(Usage)?;
        }
        let mut interrupts = Interrupts::catch()?;
        let emulators = match self.libvirt {
            true => Some(emulators(&lab, self.accel, &mut interrupts).await?),
            false => None,
        };

        let mut service = self.evidence.start(lab, sockets)?;
        for (index, guest) in service.lab.guests.iter().enumerate() {
            let nodes = service.nodes_of(index);
            for node in &nodes {
                say(format!("guest {index}: {} at {}", node.model, node.mac));
            }
            let line = if let Some(((qemus, accelerator), name)) = emulators.as_ref().zip(name) {
                let name = format!("vrnic-{name}-{index}");
                libvirt::domain(&name, guest, &nodes, &qemus[index], *accelerator)
            } else {
                let architecture = guest.model.architecture();
                Arguments::default()
                    .attach(&nodes, guest, architecture)
                    .to_string()
            };
            writeln!(io::stdout(), "{line}")?;
        }
        say("each line above is for one guest; Ctrl-C stops the lab");

        loop {
            tokio::select! {
                _ = interrupts.next() => return Ok(service.finish().exit_status()),
                news = service.next() => news.into_iter().for_each(say),
            }
        }
    }
}

async fn emulators(
    lab: &Lab,
    choice: Choice,
    interrupts: &mut Interrupts,
) -> Result<(Vec<Qemu>, Accelerator)> {
    let (cache, mut qemus) = (Cache::locate()?, Vec::new());
    for guest in &lab.guests {
        let qemu = Qemu::for_guest(&cache, guest, guest.model.architecture());
        qemus.push(interrupts.or(qemu).await?);
    }
    let each = lab.guests.iter().zip(&qemus);
    let each = each.map(|(guest, qemu)| (guest.model.architecture(), qemu, &guest.kernel));
    let accelerator = choice.decide(&cache, each, interrupts).await?;
    Ok((qemus, accelerator))
}

#[derive(Args)]
pub struct WrapOptions {
    #[command(flatten)]
    lab: LabOptions,
    #[command(flatten)]
    evidence: EvidenceOptions,
    /// QEMU and its arguments. With no program ahead of the options, vrnic's own QEMU runs
    #[arg(last = true, required = true, value_name = "QEMU")]
    command: Vec<OsString>,
}

impl WrapOptions {
    pub async fn execute(mut self) -> Result<u8> {
        let has_program = !self.command[0].as_encoded_bytes().starts_with(b"-");
        let program = has_program.then(|| self.command.remove(0).into());
        let checked = || {
            let lab = self.lab.into_lab()?;
            let count = lab.guests.len();
            ensure!(count == 1, "wrap starts one guest, not {count}");
            Ok((lab, Machine::read(&self.command)?))
        };
        let (lab, machine) = checked().map_err(Usage)?;

        let (guest, mut interrupts) = (&lab.guests[0], Interrupts::catch()?);
        let qemu = if let Some(program) = program {
            Qemu::check(program).await.map_err(Usage)?
        } else {
            let cache = Cache::locate()?;
            let qemu = Qemu::for_guest(&cache, guest, guest.model.architecture());
            interrupts.or(qemu).await?
        };
        let service = self.evidence.start(lab, Sockets::temporary()?)?;
        wrap::wrap(service, &qemu, &self.command, &machine, &mut interrupts).await
    }
}
