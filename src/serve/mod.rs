//! `vrnic serve` and `vrnic wrap`: a lab for QEMUs whose command lines are somebody else's.

pub mod libvirt;
pub mod wrap;

use std::time::Instant;

use anyhow::{Context, Result};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::evidence::{Evidence, Recordings};
use crate::host::say;
use crate::lab::Lab;
use crate::report::Report;
use crate::server::{Event, Node, Server};
use crate::sockets::Sockets;
use crate::verdict::{Problem, Verdict};

/// A running lab, and the report on it.
pub struct Service {
    pub lab: Lab,
    pub report: Report,
    /// Whether any QEMU has connected.
    pub was_used: bool,
    server: Server,
    events: UnboundedReceiver<Event>,
    evidence: Evidence,
    recordings: Recordings,
    started: Instant,
    _sockets: Sockets,
}

impl Service {
    pub fn start(
        lab: Lab,
        sockets: Sockets,
        evidence: Evidence,
        recordings: Recordings,
    ) -> Result<Self> {
        let report = Report::incomplete(&lab, &[]);
        evidence.write_reports(&report)?;
        let (server, events) = Server::start(&lab, &sockets, evidence.paths(recordings))
            .context("cannot start the lab")?;
        Ok(Self {
            lab,
            report,
            was_used: false,
            server,
            events,
            evidence,
            recordings,
            started: Instant::now(),
            _sockets: sockets,
        })
    }

    pub fn nodes_of(&self, guest: usize) -> Vec<&Node> {
        self.server.nodes_of(&self.lab, guest)
    }

    /// Waits for something to happen in the lab, and returns the news of a QEMU's coming or going.
    pub async fn next(&mut self) -> Option<String> {
        match self.events.recv().await.expect("the server keeps a sender") {
            Event::Connected(node) => {
                self.was_used = true;
                Some(format!("guest {node}: connected"))
            }
            Event::Disconnected(node) => Some(format!("guest {node}: disconnected")),
            Event::Stopped { .. } => unreachable!("it has no debugger"),
            Event::Failed { node, cause } => {
                let problem = Problem::in_guest(Verdict::LabError, node, cause);
                say(&problem);
                self.report.problems.push(problem);
                None
            }
        }
    }

    /// Stops the lab, and reports as `vrnic run` does.
    pub fn finish(mut self) -> Verdict {
        self.report.add_findings(self.server.stop());
        self.evidence
            .conclude(&mut self.report, self.started.elapsed());
        self.evidence.hand_over(&self.report, self.recordings);
        self.report.verdict
    }
}
