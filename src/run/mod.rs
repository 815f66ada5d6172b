//! `vrnic run`: boots a lab's guests, runs a command in them, and gives a verdict.

pub mod accelerator;
mod kernel_log;
mod output;
mod protocol;
mod shell;
mod supervisor;
mod vm;

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc::{self, UnboundedSender};

use self::accelerator::Choice;
use self::output::Printer;
use self::supervisor::{Action, Supervisor};
use self::vm::{Launch, Vm};
use crate::architecture::Architecture;
use crate::evidence::{Evidence, Recordings};
use crate::guest::{Input, Settings};
use crate::host::{self, Interrupted, Interrupts};
use crate::image::{Cache, Images};
use crate::lab::Lab;
use crate::qemu::{Accelerator, Arguments, Machine, Qemu, Share};
use crate::report::Report;
use crate::server::{Node, Server};
use crate::timing::Mode;
use crate::verdict::{Problem, Verdict};

/// What the user asked for.
pub struct Plan {
    pub lab: Lab,
    pub work: Work,
    pub command: Vec<OsString>,
    pub share: Option<Share>,
    pub recordings: Recordings,
    /// Counted from the start of COMMAND.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// Every guest runs COMMAND at once.
    Everywhere,
    /// Guest 0 runs it as the server, then guest 1 as the client.
    Pair,
    /// Guest 0 runs a shell.
    Shell,
}

/// Returns vrnic's exit status.
pub async fn run(plan: Plan, choice: Choice, mut evidence: Evidence) -> Result<u8> {
    let started = Instant::now();
    let mut interrupts = Interrupts::catch()?;
    let mut report = Report::incomplete(&plan.lab, &plan.command);
    evidence.write_reports(&report)?;
    let (printer, printing) = Printer::start();

    let outcome = async {
        let cache = Cache::locate()?;
        let mut parts = Vec::new();
        for guest in &plan.lab.guests {
            let architecture = guest.model.architecture();
            let qemu = interrupts.or(Qemu::get(&cache, architecture)).await?;
            parts.push((qemu, interrupts.or(cache.images_for(guest)).await?));
        }
        let guests = plan.lab.guests.iter().zip(&parts);
        let guests =
            guests.map(|(guest, (qemu, images))| (images.architecture, qemu, guest.kernel));
        let accelerator = match plan.lab.timing.mode() {
            Mode::Lockstep => Accelerator::Tcg,
            _ => choice.decide(&cache, guests, &mut interrupts).await?,
        };
        let testbed = Testbed {
            plan: &plan,
            parts: &parts,
            accelerator,
            evidence: &evidence,
            printer,
        };
        testbed.run(&mut report, &mut interrupts).await
    }
    .await;

    let mut interrupted = None;
    if let Err(error) = outcome {
        interrupted = error.downcast_ref::<Interrupted>().copied();
        let verdict = interrupted.map_or(Verdict::LabError, |_| Verdict::Incomplete);
        let problem = Problem::in_lab(verdict, format!("{error:#}"));
        report.problems.push(problem);
    }
    report.conclude(started.elapsed());
    let written = evidence.write_reports(&report);

    if interrupted.is_none() {
        let _ = interrupts.or(async { Ok(printing.await?) }).await;
    }
    report.summarize();
    if report.verdict != Verdict::Pass || plan.recordings.any() {
        evidence.keep();
    }
    written?;
    Ok(interrupted.map_or(report.verdict.exit_status(), Interrupted::exit_status))
}

/// A plan, with everything that it takes to carry it out.
struct Testbed<'a> {
    plan: &'a Plan,
    /// For each guest.
    parts: &'a [(Qemu, Images)],
    accelerator: Accelerator,
    evidence: &'a Evidence,
    printer: Printer,
}

impl Testbed<'_> {
    async fn run(self, report: &mut Report, interrupts: &mut Interrupts) -> Result<()> {
        report.accelerator = Some(self.accelerator);
        for (guest, (qemu, images)) in report.guests.iter_mut().zip(self.parts) {
            report.versions.qemu = Some(qemu.version.clone());
            report.versions.image = Some(images.root.version.clone());
            guest.kernel = Some(images.kernel.version.clone());
        }
        self.evidence.write_reports(report)?;

        let sockets = host::socket_folder()?;
        let paths = self.evidence.paths(self.plan.recordings);
        let (server, mut server_events) =
            Server::start(&self.plan.lab, sockets.path(), paths).context("cannot start the lab")?;

        let (sender, mut guest_events) = mpsc::unbounded_channel();
        let mut vms = Vec::new();
        let mut supervisor = Supervisor::new(self.plan, report, Instant::now());
        let outcome = async {
            for (index, node) in server.nodes().iter().enumerate() {
                vms.push(self.boot(index, node, sockets.path(), sender.clone())?);
            }
            while !supervisor.is_over() {
                tokio::select! {
                    Some((node, event)) = guest_events.recv() => supervisor.on_guest_event(node, event),
                    Some(event) = server_events.recv() => supervisor.on_server_event(event),
                    () = sleep_until(supervisor.deadline()) => {}
                    signal = interrupts.next() => return Err(signal.into()),
                }
                for action in supervisor.advance(Instant::now()) {
                    match action {
                        Action::Send(node, order) => vms[node].send(order),
                        Action::Mark(node, name) => server.mark(node, &name),
                    }
                }
            }
            Ok(())
        }
        .await;

        let mut cut = Vec::new();
        for stopping in vms.into_iter().map(Vm::stop).collect::<Vec<_>>() {
            cut.extend(stopping.await?);
        }
        // A kernel's last words count too.
        while let Ok((node, event)) = guest_events.try_recv() {
            supervisor.on_guest_event(node, event);
        }
        supervisor.close();
        report.cut = cut;
        report.add_findings(server.stop());
        outcome
    }

    fn boot(
        &self,
        index: usize,
        node: &Node,
        socket_folder: &Path,
        events: UnboundedSender<(usize, vm::Event)>,
    ) -> Result<Vm> {
        let Plan { lab, share, .. } = self.plan;
        let (guest, (qemu, images)) = (&lab.guests[index], &self.parts[index]);
        let token = format!("{:016x}", RandomState::new().hash_one(index));
        let input = match (self.plan.work, index) {
            (Work::Shell, 0) => shell::input(),
            _ => Input::None,
        };

        let settings = Settings {
            node: index,
            guest_count: lab.guests.len(),
            model: Some(guest.model),
            mtu: lab.mtu,
            wait_for_port: lab.wait_for_ports,
            has_manager: lab.fabric().0.has_manager,
            share: share.as_ref(),
            command: &self.plan.command,
            input: input.clone(),
            token: Some(&token),
        };
        let initramfs = socket_folder.join(format!("initramfs-{index}"));
        fs::write(&initramfs, settings.initramfs(images)?)
            .with_context(|| format!("cannot write {}", initramfs.display()))?;

        // Calibrating that timer takes seconds in lock-step, and one vCPU does as well with the HPET.
        let skips_local_timer = node.tether.is_some()
            && guest.vcpus() == 1
            && images.architecture == Architecture::X86_64;
        let mut arguments = Arguments::default();
        arguments
            .boot(&Machine {
                guest,
                accelerator: self.accelerator,
                images,
                initramfs: &initramfs,
                share: share.as_ref(),
                extra_kernel_arguments: skips_local_timer.then_some("nolapic_timer"),
            })
            .attach(node, guest);

        Vm::start(Launch {
            node: index,
            qemu,
            arguments,
            input,
            token: &token,
            socket_folder,
            evidence: self.evidence,
            printer: self.printer.clone(),
            labelled: lab.guests.len() > 1 && self.plan.work != Work::Shell,
            events,
        })
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
