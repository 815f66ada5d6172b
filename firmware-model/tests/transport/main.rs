//! The transports under conditions that a clean wire never shows.

mod card;
mod properties;
mod reference;
mod rig;

use std::time::Duration;

use firmware_model::backlog::GRACE;
use firmware_model::faults::{Holding, MOST_HELD, MOST_PENDING};
use firmware_model::ib::roce::Encapsulation;
use firmware_model::ib::*;
use firmware_model::lab::Settings;
use firmware_model::timing::{self, Parameter, Profile, Switch};
use rig::*;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const SEND: Operation = Operation::Send(Extra::None);

fn remote(address: u64) -> Remote {
    Remote { address, key: KEY }
}

fn rc() -> Rig {
    Rig::new(connected(Service::Rc), Encapsulation::V2Ipv4)
}

/// A slow card with the least of everything, so that packets contend and miss its caches.
fn timed(is_lossless: bool) -> Option<timing::Settings> {
    let profile = Profile::new(|parameter| match parameter {
        Parameter::ClockMhz | Parameter::BusReadNs | Parameter::PipelineCycles => 500.0,
        other => *other.range().start(),
    });
    Some(timing::Settings {
        profiles: vec![Some(profile); 3],
        switch: Switch {
            buffer: 16 << 10,
            is_lossless,
            has_dcqcn: true,
        },
        slowdown: 1.0,
    })
}

#[test]
fn a_timed_request_completes_no_sooner_than_the_bus_has_carried_it() {
    // The bus has 10 Mb/s.
    const BUS_TIME: Duration = Duration::from_micros(8 * 64 * MTU as u64 / 10);
    for service in [Service::Rc, Service::Uc] {
        let settings = Settings {
            timing: timed(true),
            ..Settings::default()
        };
        let attributes = Attributes {
            ack_timeout: 0,
            ..connected(service)
        };
        let mut rig = Rig::with(settings, attributes, Encapsulation::V2Ipv4);
        rig.post(1, Operation::Write(remote(0), None), 0, 64 * MTU);
        rig.run_for(BUS_TIME);
        assert_eq!(rig.card(0).sent, [], "{service:?}");
        rig.run_for(BUS_TIME / 2);
        assert_eq!(rig.card(0).sent, [(1, Ok(()))], "{service:?}");
    }
}

#[test]
fn counts_and_marks_choose_the_steps() {
    for (count, lost) in [
        ("nth: 2", &[2][..]),
        ("every: 2", &[2, 4, 6]),
        ("from: 3, times: 2", &[3, 4]),
        ("after: m1, until: m3", &[2, 3]),
        ("after: m4, nth: 1", &[5]),
        ("where: {raddr: [1, 4..5]}", &[1, 4, 5]),
        ("guest: 1", &[]),
    ] {
        let mut rig = rc();
        rig.rule(&format!(
            "{{name: r, when: {{request: test}}, {count}, then: drop}}"
        ));
        for tag in 1..=6 {
            rig.post(tag, Operation::Write(remote(tag.into()), None), 0, 1);
            rig.run_for(MILLISECOND);
            rig.lab.mark(0, &format!("m{tag}"));
        }
        let missing: Vec<_> = (1..=6)
            .filter(|&tag| !rig.card(0).sent.contains(&(tag, Ok(()))))
            .collect();
        assert_eq!(missing, lost, "{count}");
    }
}

#[test]
fn timers_and_rules_set_off_other_rules() {
    let mut rig = rc();
    rig.rule("{name: cut, guest: 1, when: {period: 1}, times: 2, then: {fault: link-down}}");
    rig.rule("{name: mend, when: {rule: cut}, wait: 0.5, then: {fault: link-up}}");
    rig.run_for(250 * MILLISECOND);
    let cable = [(); 7].map(|()| {
        rig.run_for(500 * MILLISECOND);
        rig.lab.has_cable(1)
    });
    assert_eq!(cable, [true, false, true, false, true, true, true]);
}

#[test]
fn retries_keep_their_times_and_giving_up_waits_for_the_floor() {
    let mut rig = rc();
    rig.rule("{name: dead, when: {packet: any}, then: drop}");
    rig.post(1, SEND, 0, 8);
    rig.post(2, Operation::Local, 0, 0);
    rig.run_for(Duration::from_nanos(4096 << 8) * 7);
    assert_eq!(rig.lab.rules()[0].fired, 8);
    rig.run_for(2900 * MILLISECOND);
    assert_eq!(rig.card(0).sent, []);
    rig.run_for(200 * MILLISECOND);
    assert_eq!(
        rig.card(0).sent,
        [(1, Err(Status::RetriesExceeded)), (2, Err(Status::Flushed))]
    );
    assert_eq!(rig.state(0), State::Error as u8);
}

#[test]
fn a_late_receive_within_the_grace_needs_no_rnr_nak() {
    let mut rig = Rig::new(
        Attributes {
            rnr_retry: 0,
            ack_timeout: 20,
            ..connected(Service::Rc)
        },
        Encapsulation::V1,
    );
    rig.lab.memory(0).write(0, b"patience").unwrap();
    rig.post(1, SEND, 0, 8);
    rig.run_for(GRACE / 2);
    rig.post_receive(9, 64, 8);
    rig.run_for(GRACE / 4);
    assert_eq!(rig.card(0).sent, [(1, Ok(()))]);
    assert_eq!(rig.read(1, 64, 8), b"patience");

    rig.post(2, SEND, 0, 8);
    rig.run_for(2 * GRACE);
    assert_eq!(rig.card(0).sent[1], (2, Err(Status::RnrRetriesExceeded)));
}

#[test]
fn endless_rnr_retries_outlast_the_floor() {
    let mut rig = rc();
    rig.post(1, Operation::Write(remote(0), Some(7)), 0, 100 * MTU);
    rig.run_for(5 * SECOND);
    assert!(rig.card(0).sent.is_empty() && rig.card(0).counters[Counter::RnrNaksReceived] > 1000);
    rig.post_receive(9, 0, 0);
    rig.run_for(10 * MILLISECOND);
    assert_eq!(rig.card(0).sent, [(1, Ok(()))]);
    assert_eq!(
        rig.card(1).received,
        [(9, Ok((100 * MTU, Extra::Immediate(7))))]
    );
}

#[test]
fn uc_loses_the_message_that_lacks_a_packet_and_keeps_its_receive() {
    let mut rig = Rig::new(connected(Service::Uc), Encapsulation::V2Ipv6);
    rig.rule("{name: r, when: {packet: any}, direction: in, nth: 2, then: drop}");
    rig.post_receive(9, 0, 4 * MTU);
    rig.post(1, SEND, 0, 3 * MTU);
    rig.post(2, SEND, 0, 2 * MTU);
    rig.run_for(MILLISECOND);
    assert_eq!(rig.card(0).sent, [(1, Ok(())), (2, Ok(()))]);
    assert_eq!(rig.card(1).received, [(9, Ok((2 * MTU, Extra::None)))]);
}

#[test]
fn a_refused_request_fails_after_the_read_before_it_completes() {
    let mut rig = rc();
    rig.post_receive(9, 0, 8);
    rig.post(1, Operation::Read(remote(0)), 0, 200 * MTU);
    rig.post(2, Operation::Write(remote(MEMORY as u64 - 4), None), 0, 8);
    rig.post(3, SEND, 0, 8);
    rig.run_for(MILLISECOND);
    assert_eq!(
        rig.card(0).sent,
        [
            (1, Ok(())),
            (2, Err(Status::RemoteAccess)),
            (3, Err(Status::Flushed))
        ]
    );
    assert_eq!(rig.card(1).events, [QpEvent::AccessViolation]);
    assert_eq!(rig.card(1).received, [(9, Err(Status::Flushed))]);
}

#[test]
fn an_invalidation_waits_until_no_retry_can_need_the_key() {
    let mut rig = rc();
    rig.rule("{name: r, guest: 0, when: {packet: any}, nth: 1, then: drop}");
    rig.post(1, Operation::Write(remote(0), None), 0, 8);
    rig.post(2, Operation::Local, 0, 0);
    rig.post(3, Operation::Write(remote(0), None), 0, 8);
    rig.run_for(10 * MILLISECOND);
    assert_eq!(
        rig.card(0).sent,
        [(1, Ok(())), (2, Ok(())), (3, Err(Status::LocalProtection))]
    );
}

#[test]
fn a_draining_qp_finishes_what_it_has_started_and_no_more() {
    let mut rig = rc();
    rig.post(1, SEND, 0, 8);
    rig.run_for(MILLISECOND / 2);
    rig.move_to(0, State::Draining);
    rig.post(2, Operation::Write(remote(0), None), 0, 8);
    rig.run_for(MILLISECOND / 4);
    assert_eq!(rig.card(0).events, []);
    rig.post_receive(9, 0, 8);
    rig.run_for(MILLISECOND);
    assert_eq!(
        (rig.state(0), rig.card(0).sent.len()),
        (State::Drained as u8, 1)
    );
    assert_eq!(rig.card(0).events, [QpEvent::SendQueueDrained]);
    rig.move_to(0, State::ReadyToSend);
    rig.run_for(MILLISECOND);
    assert_eq!(rig.card(0).sent, [(1, Ok(())), (2, Ok(()))]);
}

#[test]
fn a_held_request_stalls_its_queue_and_goes_on_as_the_hook_changed_it() {
    let mut rig = rc();
    rig.rule("{name: r, when: {request: any}, nth: 1, then: [{set: {raddr: 100}}, hold]}");
    rig.lab.memory(0).write(0, b"moved").unwrap();
    rig.post(1, Operation::Write(remote(0), None), 0, 5);
    rig.post(2, Operation::Write(remote(200), None), 0, 5);
    rig.run_for(SECOND);
    assert_eq!(rig.card(0).sent, []);
    assert_eq!(rig.lab.release(&Holding::All), 1);
    rig.run_for(MILLISECOND);
    assert_eq!(rig.card(0).sent, [(1, Ok(())), (2, Ok(()))]);
    assert_eq!(rig.read(1, 100, 5), b"moved");
}

#[test]
fn a_large_copy_is_left_to_the_caller_and_anything_that_needs_it_finishes_it() {
    const LENGTH: u32 = 256 << 10;
    let attributes = Attributes {
        mtu: 4096,
        ..connected(Service::Rc)
    };
    let mut rig = Rig::new(attributes, Encapsulation::V2Ipv4);
    let sent = vec![7; LENGTH as usize];
    rig.lab.memory(0).write(0, &sent).unwrap();
    rig.post(1, Operation::Write(remote(0), None), 0, LENGTH);
    let copy = rig.lab.run_to_copy().unwrap();
    assert!(rig.lab.next_due().is_none_or(|due| due > rig.now));

    // As a completion would be, this write to the sender's memory comes after the copy.
    rig.lab.memory(0).write(0, &[!sent[0]]).unwrap();
    copy.finish();
    assert_eq!(rig.read(1, 0, LENGTH), sent);
    assert_eq!(rig.lab.next_due(), Some(rig.now));

    // So does an unmap.
    rig.run_for(MILLISECOND);
    rig.post(2, Operation::Write(remote(1), None), 0, LENGTH);
    let copy = rig.lab.run_to_copy().unwrap();
    rig.lab.unmap(1, 0, MEMORY as u64);
    assert!(copy.is_done());
}

/// The lab empties the wire after each step, so an endless exchange would hang it.
#[test]
fn iwarp_ends_that_disagree_on_their_numbers_fall_silent() {
    let mut rig = Rig::iwarp(Settings::default(), 100_000);
    rig.post(1, Operation::Write(remote(0), None), 0, 8);
    rig.run_for(SECOND);
    assert_eq!(rig.card(0).sent, []);
    let (_, packets) = rig.lab.counters(0)[0];
    assert!((2..100).contains(&packets), "{packets}");
}

#[test]
fn rules_that_keep_too_much_lose_it_and_say_so() {
    for (then, most) in [
        ("hold", MOST_HELD),
        ("{fault: link-up}, wait: 9", MOST_PENDING),
    ] {
        let mut rig = rc();
        rig.rule(&format!("{{name: r, when: {{write: any}}, then: {then}}}"));
        (0..most).for_each(|_| rig.lab.write_bar(0, 0, 0, &[0]));
        assert!(!rig.lab.has_lost_steps(), "{then}");
        rig.lab.write_bar(0, 0, 0, &[0]);
        assert!(rig.lab.has_lost_steps(), "{then}");
    }
}
