//! Cards of different families on one wire.

pub mod common;

use common::capture::{assert_well_formed, values};
use common::{Run, matrix};

#[test]
fn tavor_and_connectx5_exchange_data_that_tshark_decodes() {
    let run = Run::on("tavor,connectx5-ib").kernel(&matrix::kernel());
    let outcome = run.flag("--pcap").checks("unlike-peers.sh");
    let capture = outcome.file("wire.pcapng");
    assert_well_formed(&capture);
    let undecoded = values(&capture, "!(erf && infiniband.bth)", "frame.number");
    assert_eq!(undecoded, [0; 0]);

    // Every RC opcode but those that invalidate; UC sends and writes; UD sends.
    let unreliable = [32, 33, 34, 36, 38, 39, 41, 43, 100, 101];
    let opcodes: Vec<_> = (0..=20).chain(unreliable).collect();
    let senders = values(&capture, "infiniband.atomiceth", "infiniband.lrh.slid");
    assert_eq!(senders.len(), 2);
    for lid in senders {
        let from_card = format!("infiniband.lrh.slid == {lid}");
        let found = values(&capture, &from_card, "infiniband.bth.opcode");
        assert_eq!(found, opcodes, "{from_card}");
    }

    let classes = values(&capture, "infiniband.mad", "infiniband.mad.mgmtclass");
    let (administration, connections, directed_route) = (0x03, 0x07, 0x81);
    for class in [administration, connections, directed_route] {
        assert!(classes.contains(&class), "{class:#x} in {classes:x?}");
    }
}

fn with_connectx5(model: &str) {
    let run = Run::on(&format!("{model},connectx5"));
    run.kernel(&matrix::kernel()).checks("unlike-peers.sh");
}

#[test]
fn bcm57414_and_connectx5_exchange_data() {
    with_connectx5("bcm57414");
}

#[test]
fn bcm57508_and_connectx5_exchange_data() {
    with_connectx5("bcm57508");
}

#[test]
fn hip08_and_connectx5_exchange_data() {
    with_connectx5("hip08");
}

#[test]
fn hip09_and_connectx5_exchange_data() {
    with_connectx5("hip09");
}
