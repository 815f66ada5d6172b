//! Three generations of InfiniBand cards on two switches, under OpenSM and the built-in manager.
//! The lab files name the models, so of the matrix only the kernel and the depth apply.

pub mod common;

use std::fs;

use common::{Run, matrix, repository};

fn shipped_lab(name: &str) -> Run {
    let text = fs::read_to_string(repository("qemu-configs").join(name)).unwrap();
    Run::in_lab(&text).kernel(&matrix::kernel())
}

#[test]
fn opensm_brings_the_fabric_up_from_init() {
    shipped_lab("infiniband-opensm.yaml").checks("fabric-opensm.sh");
}

#[test]
fn opensm_takes_over_from_the_built_in_manager_and_gives_back() {
    shipped_lab("infiniband-fabric.yaml").checks("fabric-handover.sh");
}
