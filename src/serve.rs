//! `vrnic serve`: serves a lab's sockets to QEMUs that somebody else starts.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::evidence::{Evidence, Recordings};
use crate::host::{self, Interrupts, say};
use crate::lab::Lab;
use crate::qemu::Arguments;
use crate::report::Report;
use crate::server::{Event, Server};
use crate::verdict::{Problem, Verdict};

/// Serves until a signal comes, and returns vrnic's exit status.
pub async fn serve(lab: Lab, evidence: Option<Evidence>, recordings: Recordings) -> Result<u8> {
    let started = Instant::now();
    let mut interrupts = Interrupts::catch()?;
    let mut report = Report::incomplete(&lab, &[]);
    let save = |report: &Report| evidence.iter().try_for_each(|it| it.write_reports(report));
    save(&report)?;

    let sockets = host::socket_folder()?;
    let paths = evidence
        .as_ref()
        .map(|it| it.paths(recordings))
        .unwrap_or_default();
    let (server, mut events) =
        Server::start(&lab, sockets.path(), paths).context("cannot start the lab")?;

    for (index, (node, guest)) in server.nodes().iter().zip(&lab.guests).enumerate() {
        say(format!("guest {index}: {} at {}", node.model, node.mac));
        let mut arguments = Arguments::default();
        writeln!(
            io::stdout(),
            "{}",
            arguments.attach(node, guest, node.model.architecture())
        )?;
    }
    say("add one line of arguments to each QEMU; Ctrl-C stops the lab");

    loop {
        tokio::select! {
            _ = interrupts.next() => break,
            Some(event) = events.recv() => match event {
                Event::Connected(node) => say(format!("guest {node}: connected")),
                Event::Disconnected(node) => say(format!("guest {node}: disconnected")),
                Event::Stopped { .. } => unreachable!("serve has no debugger"),
                Event::Failed { node, cause } => {
                    let problem = Problem::in_guest(Verdict::LabError, node, cause);
                    say(&problem);
                    report.problems.push(problem);
                }
            },
        }
    }

    report.add_findings(server.stop());
    report.conclude(started.elapsed());
    report.summarize();
    save(&report)?;
    Ok(report.verdict.exit_status())
}
