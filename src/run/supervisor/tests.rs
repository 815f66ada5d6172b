//! What real guests cannot show quickly, or on demand.

use super::*;
use crate::lab::Lab;

/// Plays `scene` to two guests that have just become ready, lets all timers run out, and returns
/// the problems found.
fn play(work: Work, scene: impl FnOnce(&mut Supervisor, Instant)) -> Vec<(Verdict, String)> {
    let mut lab = Lab::default();
    lab.choose_guests(&[], Some(2)).unwrap();
    lab.waive.warnings.push("known".into());
    let plan = Plan {
        lab,
        work,
        command: Vec::new(),
        share: None,
        recordings: Default::default(),
        timeout: Some(Duration::from_mins(10)),
    };
    let mut report = Report::incomplete(&plan.lab, &[]);
    let now = Instant::now();
    let mut supervisor = Supervisor::new(&plan, &mut report, now);
    for node in 0..2 {
        supervisor.on_message(node, Message::Booted);
        supervisor.on_message(node, Message::Ready);
    }
    supervisor.advance(now);
    scene(&mut supervisor, now);

    supervisor.advance(now);
    while let Some(deadline) = supervisor.deadline() {
        for action in supervisor.advance(deadline) {
            if let Action::Send(node, Order::Finish) = action {
                supervisor.on_message(node, Message::Finished { taint: 0 });
            }
        }
    }
    supervisor.close();
    let problems = report.problems.iter();
    problems.map(|it| (it.verdict, it.to_string())).collect()
}

fn both_succeed(supervisor: &mut Supervisor) {
    (0..2).for_each(|node| supervisor.on_message(node, Message::Exited(0)));
}

#[test]
fn a_guest_that_stops_answering_has_hung() {
    let problems = play(Work::Everywhere, |supervisor, now| {
        both_succeed(supervisor);
        supervisor.advance(now);
        supervisor.advance(supervisor.deadline().unwrap());
        supervisor.on_message(0, Message::Finished { taint: 0 });
    });
    let hang = "guest 1: hung: it gave no answer in 30s";
    assert_eq!(problems, [(Verdict::GuestBug, hang.into())]);
}

#[test]
fn a_dropped_link_is_a_lab_error_unless_the_guest_powered_off() {
    let problems = play(Work::Everywhere, |supervisor, _| {
        (0..2).for_each(|node| supervisor.on_server_event(server::Event::Disconnected(node)));
        supervisor.on_guest_event(0, Event::PoweredOff);
    });
    let verdicts: Vec<_> = problems.iter().map(|problem| problem.0).collect();
    assert_eq!(verdicts, [Verdict::Failed, Verdict::LabError]);
}

#[test]
fn an_oops_cannot_be_waived() {
    let problems = play(Work::Everywhere, |supervisor, _| {
        supervisor.on_guest_event(0, Event::Kernel(Sign::Oops, "Oops: known".into()));
        both_succeed(supervisor);
    });
    let oops = "guest 0: Oops: known";
    assert_eq!(problems, [(Verdict::GuestBug, oops.into())]);
}

#[test]
fn taint_from_before_a_reboot_counts() {
    let problems = play(Work::Everywhere, |supervisor, now| {
        supervisor.on_message(0, Message::Reboot { id: 1, taint: 512 });
        supervisor.on_message(0, Message::Booted);
        supervisor.on_message(0, Message::Ready);
        supervisor.advance(now);
        both_succeed(supervisor);
    });
    let taint = "guest 0: the kernel is tainted by a warning";
    assert_eq!(problems, [(Verdict::GuestBug, taint.into())]);
}

#[test]
fn a_pair_whose_server_never_listens_fails() {
    let problems = play(Work::Pair, |supervisor, _| {
        supervisor.on_message(0, Message::Exited(0));
    });
    assert_eq!(problems.len(), 1);
    assert!(problems[0].1.contains("without listening"), "{problems:?}");
}

#[test]
fn the_barrier_opens_only_for_everyone() {
    let problems = play(Work::Everywhere, |supervisor, now| {
        supervisor.on_message(0, Message::Barrier(10));
        assert_eq!(supervisor.advance(now), []);
        supervisor.on_message(1, Message::Barrier(11));
        let grants = [(0, 10), (1, 11)].map(|(node, id)| Action::Send(node, Order::Grant(id)));
        assert_eq!(supervisor.advance(now), grants);
        both_succeed(supervisor);
    });
    assert_eq!(problems, []);
}
