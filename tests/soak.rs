//! One server outlives many guests, and its memory and descriptors stay flat. `./dev soak` runs these.

mod common;

use std::time::{Duration, Instant};
use std::{env, fs};

use common::served::{Lab, Process, ROUND};
use serde_json::json;

/// Once each card has had two lives, the heap may grow by this much.
const SLACK_KIB: u64 = 1024;

#[test]
#[ignore = "it takes half an hour"]
fn ethernet() {
    soak(&[
        "connectx5",
        "connectx5",
        "connectx5",
        "x722",
        "bcm57508",
        "hip09",
    ]);
}

#[test]
#[ignore = "it takes half an hour"]
fn infiniband() {
    soak(&["tavor", "tavor", "arbel", "connectx5-ib"]);
}

/// The first two guests exchange data all along. The others take turns to live and be killed.
fn soak(models: &[&str]) {
    let minutes = env::var("VRNIC_SOAK_MINUTES").map_or(30, |it| it.parse().unwrap());
    let lab = Lab::serve(&Vec::from_iter(models.iter().map(|&it| it.into())), &[]);
    let (pair, started) = (lab.boot_steady_pair("20"), Instant::now());
    let mut samples = Vec::new();
    while samples.len() < 3 || started.elapsed() < Duration::from_mins(minutes) {
        for node in 2..models.len() {
            let guest = lab.boot(
                "guest.sh",
                node,
                &lab.attachments[node],
                &["bash", "soak.sh"],
            );
            // perftest's first report shows that data is flowing.
            guest.wait_for("BW average");
            guest.wait_for("65536");
            drop(guest);
            lab.server.wait_for(&format!("guest {node}: disconnected"));
        }
        samples.push(Usage::of(&lab.server));
        println!(
            "soak: {:?} after {} s",
            samples.last().unwrap(),
            started.elapsed().as_secs()
        );
    }
    for guest in &pair {
        guest.catch_up();
        guest.wait_for(ROUND);
    }
    let settled = &samples[1];
    let is_flat = |it: &Usage| {
        (it.descriptors, it.guest_maps) == (settled.descriptors, settled.guest_maps)
            && it.heap_kib <= settled.heap_kib + SLACK_KIB
    };
    assert!(samples[1..].iter().all(is_flat), "{samples:#?}");
    let (status, report) = lab.stop();
    assert_eq!((status, &report["gaps"]), (Some(0), &json!([])));
}

#[derive(Debug)]
struct Usage {
    heap_kib: u64,
    descriptors: usize,
    guest_maps: usize,
}

impl Usage {
    fn of(server: &Process) -> Self {
        let path = |name| format!("/proc/{}/{name}", server.child.id());
        let [status, maps] = ["status", "maps"].map(|name| fs::read_to_string(path(name)).unwrap());
        let mut words = status.split_whitespace().skip_while(|&it| it != "RssAnon:");
        Self {
            heap_kib: words.nth(1).unwrap().parse().unwrap(),
            descriptors: fs::read_dir(path("fd")).unwrap().count(),
            guest_maps: maps.matches("/memfd:").count(),
        }
    }
}
