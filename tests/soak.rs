//! One server outlives many guests, and its memory and descriptors stay flat. `./dev soak` runs these.

pub mod common;

use std::time::{Duration, Instant};
use std::{env, fs};

use common::served::{Lab, Process, ROUND};
use common::usage::Usage;
use serde_json::json;

/// Once each card has had two lives, the heap may grow by this much.
const SLACK_BYTES: f64 = 1024.0 * 1024.0;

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
        samples.push(Held::by(&lab.server));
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
    let is_flat = |it: &Held| {
        (it.descriptors, it.guest_maps) == (settled.descriptors, settled.guest_maps)
            && it.heap_bytes <= settled.heap_bytes + SLACK_BYTES
    };
    assert!(samples[1..].iter().all(is_flat), "{samples:#?}");
    let (status, report) = lab.stop();
    assert_eq!((status, &report["gaps"]), (Some(0), &json!([])));
}

#[derive(Debug)]
struct Held {
    heap_bytes: f64,
    descriptors: usize,
    guest_maps: usize,
}

impl Held {
    fn by(server: &Process) -> Self {
        let process = server.child.id();
        let path = |name| format!("/proc/{process}/{name}");
        let maps = fs::read_to_string(path("maps")).unwrap();
        Self {
            heap_bytes: Usage::of(process).unwrap().bytes,
            descriptors: fs::read_dir(path("fd")).unwrap().count(),
            guest_maps: maps.matches("/memfd:").count(),
        }
    }
}
