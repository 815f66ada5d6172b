//! What real drivers did to each card, as `tests/tapes/` has it.

use std::process::Command;
use std::{env, fs};

use firmware_model::lab::Settings;
use firmware_model::wire::RDMA_BYTES;
use vrnic::models::Model;
use vrnic::server::tape::{self, Tape};

use crate::common::{Run, repository};

pub fn load(model: Model) -> Tape {
    let path = repository(&format!("tests/tapes/{model}.xz"));
    let output = Command::new("xz").arg("-dc").arg(path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let tape = Tape::of_bytes(&output.stdout).unwrap();

    let mut lab = tape.lab(Settings::default()).unwrap();
    tape.inputs.iter().for_each(|input| lab.play(input));
    let moved = lab.counters(1).into_iter().find(|it| it.0 == RDMA_BYTES);
    assert!(
        moved.unwrap().1 >= 30_000 && lab.gaps().count() == 0,
        "the tape no longer fits the model; docs/testing.md says how to record it again"
    );
    tape
}

#[test]
#[ignore = "it rewrites tests/tapes/"]
fn record() {
    let only = env::var("VRNIC_TEST_MODEL").ok();
    let is_wanted = |name| only.as_ref().is_none_or(|only| only == name);
    for model in Model::ALL
        .iter()
        .filter(|it| it.is_card() && is_wanted(it.name()))
    {
        let path = repository(&format!("tests/tapes/{model}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let run = Run::on(model.name()).guests(2);
        run.variable(tape::VARIABLE, &path).checks("tape.sh");
        let packed = Command::new("xz")
            .args(["-9", "--force"])
            .arg(path)
            .status();
        assert!(packed.unwrap().success());
    }
}
