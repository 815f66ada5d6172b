//! Fault files, `vrnic ctl` and `vrnic trace`, as a user meets them.

pub mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use common::{Run, stdout_of, vrnic};
use serde_json::Value;
use tempfile::tempdir;

#[test]
fn an_unknown_name_is_refused_before_anything_starts() {
    let rules = "rules:\n  - name: a\n    when: {command: ALOC_PD}\n    then: fail\n";
    let output = Run::on("connectx5")
        .faults(rules)
        .command(["true"])
        .process()
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        stderr.contains("faults.yaml:3: unknown command `ALOC_PD`; the nearest is `ALLOC_PD`"),
        "{stderr}"
    );
}

#[test]
fn a_rule_that_never_fired_proves_nothing() {
    let rules = "rules: [{name: idle, when: {packet: FETCH_ADD}, then: drop}]";
    let outcome = Run::on("soft-roce")
        .faults(rules)
        .command(["true"])
        .finish();
    outcome
        .expect("fault-never-fired", 125)
        .because("`idle` never fired");
}

/// mlx5_ib ignores a failed DESTROY_QP, and goes on to destroy what the QP uses.
#[test]
fn a_violation_fails_the_run_and_is_in_the_trace_and_a_leak_is_listed() {
    let rules = "rules: [{name: kept, after: go, when: {command: destroy_qp}, nth: 1, then: fail}]";
    let script = "vrnic-mark go; timeout 1 ibv_rc_pingpong || true; rmmod mlx5_ib mlx5_core";
    let outcome = Run::on("connectx5")
        .faults(rules)
        .flag("--trace")
        .script(script)
        .finish();
    let outcome = outcome
        .expect("contract-violation", 1)
        .because("destroy-in-use: CQ");
    let leaks = outcome.report["leaks"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(leaks.iter().map(|leak| &leak["made_by"])),
        ["CREATE_QP"]
    );

    let trace = |options: &str| {
        stdout_of(
            vrnic()
                .arg("trace")
                .arg(outcome.file(""))
                .args(options.split(' ')),
        )
    };
    let position = &outcome.report["violations"][0]["position"];
    assert!(
        trace(&format!("--from {position} --to {position}"))
            .contains("violation  destroy-in-use object=CQ")
    );
    assert_eq!(
        trace("--kind reply --name destroy_qp --where status=int_err")
            .lines()
            .count(),
        1
    );
    let events: Vec<Value> =
        serde_json::from_str(&trace("--kind mark,rule --format perfetto")).unwrap();
    let instants = events.iter().filter(|event| event["ph"] == "i");
    assert_eq!(
        Vec::from_iter(instants.map(|event| &event["name"])),
        ["go", "kept"]
    );
}

#[test]
fn ctl_looks_into_a_run_and_steers_it() {
    // The guest says when it has a QP, and again when a command that was held has come back.
    let script = "ibv_rc_pingpong & until rdma resource show qp | grep -q pingpong; do sleep 0.1; done; echo ready
                  until [[ $(</sys/class/net/$VRNIC_NETDEV/carrier) == 0 ]]; do sleep 0.1; done
                  ibv_uc_pingpong -p 1 127.0.0.1 || true; echo through
                  until [[ $(</sys/class/net/$VRNIC_NETDEV/carrier) == 1 ]]; do sleep 0.1; done; kill $!";
    let (run, folder) = (
        Run::on("connectx5")
            .option("--timeout", "60")
            .script(script),
        tempdir().unwrap(),
    );
    let mut process = run.process();
    let mut process = process
        .env("TMPDIR", folder.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let command = |words: &str| {
        let mut command = vrnic();
        command
            .env("TMPDIR", folder.path())
            .current_dir(folder.path())
            .arg("ctl")
            .args(words.split(' '));
        command
    };
    let ctl = |words: &str| stdout_of(&mut command(words));
    let json =
        |words: &str| serde_json::from_str::<Vec<Value>>(&ctl(&format!("{words} --json"))).unwrap();

    assert!(lines.any(|line| line == "ready"));
    assert_eq!(json("functions")[0]["model"], "connectx5");
    assert!(ctl("qps").contains("service=RC state=Init"));
    assert!(ctl("cqs").contains("entries=0x200") && ctl("keys").contains("LOCAL_WRITE"));
    assert!(
        json("counters")
            .iter()
            .any(|row| row["name"] == "ack_timeouts")
    );

    let rules = "rules: [{name: stuck, when: {command: ALLOC_PD}, then: hold}, \
                         {name: mend, when: manual, then: {fault: link-up}}]";
    fs::write(folder.path().join("f.yaml"), rules).unwrap();
    ctl("add f.yaml");
    assert_eq!(
        command("add f.yaml").output().unwrap().status.code(),
        Some(2)
    );
    ctl("link 0 down");
    while json("held").is_empty() {
        assert!(process.try_wait().unwrap().is_none());
    }
    assert!(ctl("held").contains("ALLOC_PD"));
    ctl("remove stuck");
    assert_eq!(json("release stuck")[0]["released"], 1);
    assert!(lines.any(|line| line == "through"));
    ctl("fire mend");

    lines.for_each(drop);
    let outcome = run
        .outcome(process.wait_with_output().unwrap())
        .expect("pass", 0);
    assert_eq!(outcome.report["rules"].as_array().unwrap().len(), 2);
    assert_eq!(command("rules").output().unwrap().status.code(), Some(2));
}
