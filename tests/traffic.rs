//! Stock drivers move data through a card. The scripts in tests/guest/ name each check.

mod common;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use common::{Run, matrix};

fn two_guests() -> Run {
    Run::in_matrix().guests(2)
}

/// With one CPU, two processes that poll would wait out each other's time slices.
fn loopback() -> Run {
    let guest = format!("guests: [{{model: {}, vcpus: 2}}]", matrix::model());
    Run::in_lab(&guest).kernel(&matrix::kernel())
}

fn with_soft_roce() -> Run {
    Run::on(&format!("{},soft-roce", matrix::model())).kernel(&matrix::kernel())
}

#[test]
fn ethernet_between_guests() {
    two_guests().checks("ethernet.sh");
}

/// The peer's kernel verifies every checksum that the card fills in.
#[test]
fn ethernet_with_virtio_net() {
    with_soft_roce().lab("mtu: 1500").checks("ethernet.sh");
}

#[test]
fn stock_tools_between_guests() {
    two_guests().checks("stock-tools.sh");
}

#[test]
fn stock_tools_in_loopback() {
    loopback().checks("stock-tools.sh");
}

#[test]
fn data_between_guests() {
    two_guests().checks("data.sh");
}

#[test]
fn data_in_loopback() {
    loopback().checks("data.sh");
}

#[test]
fn data_with_soft_roce() {
    with_soft_roce().checks("soft-roce.sh");
}

#[test]
fn errors_and_events() {
    Run::in_matrix().checks("errors.sh");
}

#[test]
fn a_file_system_on_nvme_survives_reconnects() {
    two_guests().checks("nvme.sh");
}

#[test]
fn every_kind_of_gid_carries_data_that_tshark_decodes() {
    // RC: sends, writes with immediate, reads and their responses, acknowledgements and atomics.
    let reliable = [0, 1, 2, 4, 6, 7, 9, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20];
    let (uc_sends, ud_send) = ([32, 33, 34, 36], [100]);
    let opcodes = [&reliable[..], &uc_sends, &ud_send].concat();

    let outcome = two_guests().flag("--pcap").checks("gids.sh");
    let capture = outcome.file("wire.pcapng");
    let flawed = "_ws.malformed || _ws.expert.severity == error";
    assert_eq!(tshark(&capture, flawed, &["frame.number"]), "");

    let fields = ["frame.protocols", "infiniband.bth.opcode"];
    let packets = tshark(&capture, "infiniband", &fields);
    for layers in [
        "eth:ethertype:infiniband",
        "eth:ethertype:ip:udp:infiniband",
        "eth:ethertype:ipv6:udp:infiniband",
        "eth:ethertype:vlan:ethertype:infiniband",
        "eth:ethertype:vlan:ethertype:ip:udp:infiniband",
    ] {
        let of_this_kind = packets.lines().filter(|line| line.starts_with(layers));
        let opcode = |line: &str| line.split_once('\t').unwrap().1.parse().unwrap();
        let found: BTreeSet<u8> = of_this_kind.map(opcode).collect();
        assert_eq!(Vec::from_iter(found), opcodes, "{layers}");
    }
    let requests = tshark(&capture, "infiniband.cm.req", &["frame.number"]);
    assert_ne!(requests, "", "no connection request was decoded");
}

/// Gives a line of fields for each packet that matches the filter.
fn tshark(capture: &Path, filter: &str, fields: &[&str]) -> String {
    let output = Command::new("tshark")
        // This dissector claims any short send, and then calls it malformed.
        .args(["--disable-protocol", "rpcordma"])
        .args(["-o", "ip.check_checksum:TRUE"])
        // RoCE v2 has a CRC of its own, and leaves UDP's checksum 0.
        .args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"])
        .args(["-n", "-Y", filter, "-T", "fields"])
        .args(fields.iter().flat_map(|field| ["-e", field]))
        .arg("-r")
        .arg(capture)
        .output()
        .expect("cannot run tshark");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
