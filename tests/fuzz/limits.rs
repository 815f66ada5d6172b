//! Files at and past the stated limits, in bounded time and memory.

use anyhow::Result;
use seeds::within_bounds;
use vrnic::lab::Lab;

use crate::files::{read_faults, read_lab};

/// For the largest lab that there can be.
fn faults(text: &str) -> Result<Lab> {
    read_faults(text, "connectx5+x722+bcm57508+bcm57414", 32)
}

fn rules(count: usize, first: &str, others: &str) -> String {
    let others = (1..count).map(|name| format!("- {{name: r{name}, {others}}}\n"));
    format!(
        "rules:\n- {{name: r0, {first}}}\n{}",
        String::from_iter(others)
    )
}

#[track_caller]
fn refuses(read: fn(&str) -> Result<Lab>, text: &str, cause: &str) {
    within_bounds(|| {
        let error = read(text).expect_err(cause).to_string();
        assert!(error.contains(cause) && error.len() < 2000, "{error:.2000}");
    });
}

#[test]
fn the_most_rules_may_share_an_anchor() {
    let text = rules(
        1024,
        "when: &w {command: [NOP, any]}, then: fail",
        "when: *w, then: fail",
    );
    within_bounds(|| assert_eq!(faults(&text).unwrap().faults.rules().count(), 1024));
}

#[test]
fn a_fault_file_past_a_limit_is_refused() {
    let plain = "when: manual, then: {fault: reset}";
    let (word, deep) = ("a".repeat(500_000), "[".repeat(100_000));
    let wide = format!("when: &w {{command: [{}]}}, then: fail", "any,".repeat(900));
    for (text, cause) in [
        (rules(1025, plain, plain), "at most 1024 rules"),
        (
            rules(1, &format!("when: {{command: {word}}}, then: fail"), ""),
            "unknown command",
        ),
        (
            rules(1, &format!("where: {{a: {deep}"), ""),
            "recursion limit",
        ),
        (
            rules(
                1,
                &format!("where: {{a: {}{}}}", &deep[..40], "]".repeat(40)),
                "",
            ),
            "nests more than 32",
        ),
        (
            rules(1000, &wide, "when: *w, then: fail"),
            "more than 200000 keys",
        ),
        (
            rules(
                10,
                &format!("after: &a {word}, {plain}"),
                &format!("after: *a, {plain}"),
            ),
            "4 MiB",
        ),
    ] {
        refuses(faults, &text, cause);
    }
}

#[test]
fn a_lab_file_past_a_limit_is_refused() {
    let list = |key: &str, item: &str, count| format!("{key}: [{}]", vec![item; count].join(","));
    for (text, cause) in [
        (list("guests", "{}", 33), "1 to 32 guests"),
        (list("guests", "{}", 300_000), "more than 200000 keys"),
        (list("host_links", "tap: a", 65), "at most 64 host links"),
        (
            format!("guests: [model: {}]", "a".repeat(900_000)),
            "unknown model",
        ),
        ("mtu: 1500\n---\nmtu: 1400".into(), "single YAML document"),
    ] {
        refuses(read_lab, &text, cause);
    }
}
