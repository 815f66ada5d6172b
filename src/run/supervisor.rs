//! Leads the guests through a run and notes what goes wrong. It does no I/O: events and the time
//! go in, and actions come out.

use std::time::{Duration, Instant};

use super::kernel_log::{self, Sign};
use super::protocol::{Message, Order, RequestId};
use super::vm::Event;
use super::{Plan, Work};
use crate::guest::ipv4_address;
use crate::report::{Mark, Report, Warning};
use crate::server;
use crate::verdict::{Problem, Verdict};

/// How long the other guests get to end by themselves after one has failed.
const GRACE: Duration = Duration::from_secs(5);
/// Time for a dying kernel to finish its stack trace, or for a dying QEMU to exit.
const LEAST_SETTLE_AFTER_TROUBLE: Duration = Duration::from_secs(1);
/// A guest that takes longer to report its taint flags has hung.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Entries kept in each of the report's lists that a guest can add to.
const LIST_CAP: usize = 1000;

#[derive(Debug, PartialEq)]
pub enum Action {
    Send(usize, Order),
    Mark(usize, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Booting,
    Running,
    /// Something failed, and the grace period is running.
    Stopping,
    /// The kernels' logs are still watched.
    Settling,
    /// The guests have been asked for their taint flags.
    Finishing,
    Over,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Booting,
    /// In user space, bringing its port up.
    Preparing,
    Ready,
    Running,
    /// It has nothing more to run.
    Idle,
    /// It has answered the last order, or never will.
    Gone,
}

#[derive(Default)]
struct Guest {
    state: State,
    /// Whether the kernel has begun the boot that we expect of it.
    banner_seen: bool,
    barrier_requests: Vec<RequestId>,
    /// The kernel's complaints, waived or not.
    logged: Vec<String>,
    taint: u64,
    /// The link to the lab dropped, and QEMU has not exited.
    unplugged: bool,
}

pub struct Supervisor<'a> {
    plan: &'a Plan,
    report: &'a mut Report,
    guests: Vec<Guest>,
    phase: Phase,
    deadline: Option<Instant>,
    /// Set by anything that makes it pointless to wait for COMMAND.
    doomed: bool,
    /// With `--pair`, whether guest 0 has listened.
    listened: bool,
    actions: Vec<Action>,
}

impl<'a> Supervisor<'a> {
    pub fn new(plan: &'a Plan, report: &'a mut Report, now: Instant) -> Self {
        Self {
            plan,
            report,
            guests: plan.lab.guests.iter().map(|_| Guest::default()).collect(),
            phase: Phase::Booting,
            deadline: Some(now + plan.lab.boot_timeout.0),
            doomed: false,
            listened: false,
            actions: Vec::new(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// When to call [`Self::advance`] if no event comes first.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn on_server_event(&mut self, event: server::Event) {
        let guest_of = |node| self.plan.lab.guest_of(node).unwrap_or(0);
        match event {
            server::Event::Connected(_) | server::Event::Stopped { .. } => {}
            server::Event::Disconnected(node) => {
                // A QEMU that exits drops the link too, and its exit says more.
                let guest = &mut self.guests[guest_of(node)];
                if guest.state != State::Gone {
                    (guest.unplugged, self.doomed) = (true, true);
                }
            }
            server::Event::Failed { node, cause } => {
                self.lose(guest_of(node), Verdict::LabError, cause)
            }
        }
    }

    pub fn on_guest_event(&mut self, node: usize, event: Event) {
        match event {
            Event::Runs(_) => {}
            Event::Agent(message) => self.on_message(node, message),
            Event::Kernel(Sign::Banner, _) if !self.guests[node].banner_seen => {
                self.guests[node].banner_seen = true;
            }
            Event::Kernel(Sign::Banner, _) => self.died(node, "rebooted without vrnic-reboot"),
            Event::Kernel(Sign::Halt, _) => self.died(node, "halted"),
            Event::Kernel(sign, message) => self.on_complaint(node, sign, message),
            Event::PoweredOff => {
                self.guests[node].unplugged = false;
                self.died(node, "powered off");
            }
            Event::Broken(cause) => {
                self.guests[node].unplugged = false;
                self.lose(node, Verdict::LabError, cause);
            }
        }
    }

    fn on_complaint(&mut self, node: usize, sign: Sign, line: String) {
        let waivers = &self.plan.lab.waive.warnings;
        let waived = sign == Sign::Warning && waivers.iter().any(|part| line.contains(part));
        let logged = &mut self.guests[node].logged;
        let is_news = !logged.contains(&line) && logged.len() < LIST_CAP;
        if is_news {
            logged.push(line.clone());
        }
        match sign {
            Sign::Panic => self.lose(node, Verdict::GuestBug, line),
            Sign::Oops => self.fail(node, Verdict::GuestBug, line),
            _ if !waived => self.note(node, Verdict::GuestBug, line),
            _ if is_news => self.report.waived_warnings.push(Warning { node, line }),
            _ => {}
        }
    }

    fn on_message(&mut self, node: usize, message: Message) {
        let guest = &mut self.guests[node];
        match (guest.state, message) {
            (State::Gone, _) => {}
            (State::Booting, Message::Booted) => {
                guest.state = State::Preparing;
                self.report.guests[node].boots += 1;
            }
            (_, Message::Booted) => self.died(node, "rebooted without vrnic-reboot"),
            (State::Preparing, Message::Ready) => guest.state = State::Ready,
            (State::Preparing, Message::Unready(cause)) => {
                guest.state = State::Idle;
                let message = format!("did not come up: {cause}");
                self.fail(node, Verdict::Failed, message);
            }
            (State::Running, Message::Exited(status)) => self.on_exit(node, status),
            (_, Message::Listening) => self.listened = true,
            (_, Message::Barrier(id)) => guest.barrier_requests.push(id),
            (_, Message::Mark(id, name)) => {
                self.actions.push(Action::Mark(node, name.clone()));
                self.send(node, Order::Grant(id));
                if self.report.marks.len() < LIST_CAP {
                    self.report.marks.push(Mark { node, name });
                }
            }
            (State::Running, Message::Reboot { id, taint }) if self.phase == Phase::Running => {
                guest.state = State::Booting;
                guest.banner_seen = false;
                guest.barrier_requests.clear();
                guest.taint |= taint;
                self.send(node, Order::Grant(id));
            }
            (_, Message::Reboot { id, .. }) => {
                self.send(node, Order::Refuse(id, "the run is ending".into()));
            }
            (_, Message::Finished { taint }) if self.phase == Phase::Finishing => {
                guest.state = State::Gone;
                guest.taint |= taint;
                self.report.guests[node].taint = Some(guest.taint);
            }
            (state, message) => tracing::debug!(node, ?state, ?message, "ignored"),
        }
    }

    fn on_exit(&mut self, node: usize, status: u8) {
        self.guests[node].state = State::Idle;
        self.report.guests[node].exit_status = Some(status);
        if status != 0 {
            let message = format!("COMMAND exited with status {status}");
            self.fail(node, Verdict::Failed, message);
        } else if self.plan.work == Work::Pair && !self.listened {
            let message = "COMMAND ended without listening, so guest 1 never ran it";
            self.fail(node, Verdict::Failed, message);
        }
    }

    /// Moves on as far as the events so far and the time allow.
    pub fn advance(&mut self, now: Instant) -> Vec<Action> {
        loop {
            let expired = self.deadline.is_some_and(|deadline| now >= deadline);
            let Some((phase, time_allowed)) = self.next_phase(expired) else {
                break;
            };
            self.phase = phase;
            self.deadline = time_allowed.map(|time| now + time);
        }
        if self.phase == Phase::Running {
            self.start_ready_guests();
        }
        self.settle_barrier();
        std::mem::take(&mut self.actions)
    }

    fn next_phase(&mut self, expired: bool) -> Option<(Phase, Option<Duration>)> {
        use State::*;
        match self.phase {
            Phase::Booting if self.doomed => Some(self.settling()),
            Phase::Booting if self.all_in(&[Ready]) => Some((Phase::Running, self.plan.timeout)),
            Phase::Booting if expired => {
                let limit = self.plan.lab.boot_timeout.0;
                self.blame_laggards(&format!("within {limit:?}"));
                Some(self.settling())
            }
            Phase::Running if self.doomed => Some((Phase::Stopping, Some(GRACE))),
            Phase::Running if self.all_in(&[Idle]) => Some(self.settling()),
            Phase::Running if expired => {
                let limit = self.plan.timeout.unwrap_or_default();
                self.blame_laggards(&format!("within the timeout of {limit:?}"));
                Some(self.settling())
            }
            Phase::Stopping if expired || self.nodes_in(&[Running]).is_empty() => {
                Some(self.settling())
            }
            Phase::Settling if expired => {
                for node in self.nodes_in(&[Booting]) {
                    self.guests[node].state = Gone;
                }
                for node in self.nodes_in(&[Preparing, Ready, Running, Idle]) {
                    self.send(node, Order::Finish);
                }
                Some((Phase::Finishing, Some(ANSWER_TIMEOUT)))
            }
            Phase::Finishing if expired || self.all_in(&[Gone]) => {
                for node in self.nodes_in(&[Preparing, Ready, Running, Idle]) {
                    let message = format!("hung: it gave no answer in {ANSWER_TIMEOUT:?}");
                    self.lose(node, Verdict::GuestBug, message);
                }
                Some((Phase::Over, None))
            }
            _ => None,
        }
    }

    fn settling(&self) -> (Phase, Option<Duration>) {
        let mut time = self.plan.lab.settle.0;
        if self.doomed {
            time = time.max(LEAST_SETTLE_AFTER_TROUBLE);
        }
        (Phase::Settling, Some(time))
    }

    fn blame_laggards(&mut self, limit: &str) {
        for node in 0..self.guests.len() {
            let first_boot = self.report.guests[node].boots == 0;
            let (verdict, lapse) = match self.guests[node].state {
                State::Booting if first_boot => (Verdict::NoBoot, "did not reach user space"),
                State::Booting => (Verdict::Failed, "did not finish rebooting"),
                State::Preparing => (Verdict::Failed, "the card did not come up"),
                State::Running => (Verdict::Failed, "COMMAND did not end"),
                State::Ready if self.phase == Phase::Running => {
                    (Verdict::Failed, "COMMAND did not start")
                }
                State::Ready | State::Idle | State::Gone => continue,
            };
            self.fail(node, verdict, format!("{lapse} {limit}"));
        }
    }

    fn start_ready_guests(&mut self) {
        for node in self.nodes_in(&[State::Ready]) {
            let is_client = self.plan.work == Work::Pair && node == 1;
            if self.plan.work == Work::Shell && node != 0 {
                self.guests[node].state = State::Idle;
            } else if !is_client || self.listened {
                self.guests[node].state = State::Running;
                let start = Order::Start {
                    boot: self.report.guests[node].boots,
                    last_argument: is_client.then(|| ipv4_address(self.plan.lab.address_of(0))),
                };
                self.send(node, start);
                if self.plan.work == Work::Pair && !self.listened {
                    self.send(node, Order::AwaitListener);
                }
            }
        }
    }

    /// Opens the barrier once all guests are at it, and breaks it once one never can be.
    fn settle_barrier(&mut self) {
        let absent = |guest: &Guest| guest.barrier_requests.is_empty();
        while !self.guests.iter().any(absent) {
            for node in 0..self.guests.len() {
                let id = self.guests[node].barrier_requests.remove(0);
                self.send(node, Order::Grant(id));
            }
        }
        let mut ended = self.nodes_in(&[State::Idle, State::Gone]).into_iter();
        if let Some(quitter) = ended.find(|&node| absent(&self.guests[node])) {
            for node in 0..self.guests.len() {
                for id in std::mem::take(&mut self.guests[node].barrier_requests) {
                    let reason = format!("guest {quitter} is no longer running COMMAND");
                    self.send(node, Order::Refuse(id, reason));
                }
            }
        }
    }

    /// Adds what can be judged only once the logs have ended.
    pub fn close(mut self) {
        for (node, guest) in std::mem::take(&mut self.guests).into_iter().enumerate() {
            for cause in kernel_log::unexplained_taints(guest.taint, &guest.logged) {
                let message = format!("the kernel is tainted by {cause}");
                self.note(node, Verdict::GuestBug, message);
            }
            if guest.unplugged {
                self.note(node, Verdict::LabError, "QEMU dropped its link to the lab");
            }
        }
    }

    fn nodes_in(&self, states: &[State]) -> Vec<usize> {
        let nodes = 0..self.guests.len();
        nodes
            .filter(|&node| states.contains(&self.guests[node].state))
            .collect()
    }

    fn all_in(&self, states: &[State]) -> bool {
        self.nodes_in(states).len() == self.guests.len()
    }

    fn send(&mut self, node: usize, order: Order) {
        self.actions.push(Action::Send(node, order));
    }

    /// Records a problem, and lets the run go on.
    fn note(&mut self, node: usize, verdict: Verdict, message: impl Into<String>) {
        let problem = Problem::in_guest(verdict, node, message);
        let problems = &mut self.report.problems;
        let alike = problems.iter().filter(|other| other.verdict == verdict);
        if alike.count() < LIST_CAP && !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    /// Records a problem that ends the run.
    fn fail(&mut self, node: usize, verdict: Verdict, message: impl Into<String>) {
        self.note(node, verdict, message);
        self.doomed = true;
    }

    /// Records a problem after which the guest will not answer.
    fn lose(&mut self, node: usize, verdict: Verdict, message: impl Into<String>) {
        self.fail(node, verdict, message);
        self.guests[node].state = State::Gone;
    }

    fn died(&mut self, node: usize, how: &str) {
        if self.report.guests[node].boots == 0 {
            self.lose(
                node,
                Verdict::NoBoot,
                "stopped before it reached user space",
            );
        } else {
            self.lose(node, Verdict::Failed, how);
        }
    }
}

#[cfg(test)]
mod tests;
