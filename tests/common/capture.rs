//! Reads a run's capture with tshark.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

#[track_caller]
pub fn assert_well_formed(capture: &Path) {
    let flawed = "_ws.malformed || _ws.expert.severity == error";
    assert_eq!(tshark(capture, flawed, "frame.number"), "");
}

/// Each value that the field has in the packets that match the filter, in order.
pub fn values(capture: &Path, filter: &str, field: &str) -> Vec<u32> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).unwrap(),
        None => text.parse().unwrap(),
    };
    let found = tshark(capture, &format!("({filter}) && {field}"), field);
    Vec::from_iter(found.lines().map(number).collect::<BTreeSet<_>>())
}

/// How often tshark's description of the packets has this text.
pub fn mentions(capture: &Path, text: &str) -> usize {
    run_tshark(capture, &["-V"]).matches(text).count()
}

/// Gives a line for each packet that matches the filter.
fn tshark(capture: &Path, filter: &str, field: &str) -> String {
    run_tshark(capture, &["-Y", filter, "-T", "fields", "-e", field])
}

fn run_tshark(capture: &Path, arguments: &[&str]) -> String {
    let output = Command::new("tshark")
        // This dissector claims any short send, and then calls it malformed.
        .args(["--disable-protocol", "rpcordma"])
        .args(["-o", "ip.check_checksum:TRUE"])
        // RoCE v2 has a CRC of its own, and leaves UDP's checksum 0.
        .args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"])
        .args(arguments)
        .args(["-n", "-r"])
        .arg(capture)
        .output()
        .expect("cannot run tshark");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
