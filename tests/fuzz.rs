//! Plays what real drivers did to each card, with random changes. No guest may panic the model.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use common::{Run, repository};
use fastrand::Rng;
use firmware_model::lab::Input;
use firmware_model::wire::RDMA_BYTES;
use vrnic::models::Model;
use vrnic::server::tape::{self, Tape};

/// Without `VRNIC_FUZZ_SECONDS`, the seeds from 0 up to this.
const SEEDS: u64 = 10;
/// Seeds that once failed on these tapes.
const FINDS: &[(&str, u64)] = &[("x722", 229)];
/// A whole tape takes a small part of this.
const LONGEST_STEP: Duration = Duration::from_secs(5);

fn load(model: &str) -> Tape {
    let path = repository(&format!("tests/tapes/{model}.xz"));
    let output = Command::new("xz").arg("-dc").arg(path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Tape::of_bytes(&output.stdout).unwrap()
}

/// Changes a bit, or a field of up to 8 bytes. Fields in use are more likely than reserved ones.
fn spoil(data: &mut [u8], rng: &mut Rng) {
    let mut tries = std::iter::repeat_with(|| rng.usize(..data.len())).take(8);
    let used = tries.find(|&at| data[at] != 0);
    let at = (used.filter(|_| rng.bool())).unwrap_or_else(|| rng.usize(..data.len()));
    let width = 1 << rng.u8(..4);
    let field = data.chunks_mut(width).nth(at / width).unwrap();
    match rng.u8(..6) {
        0 => field.fill(0),
        1 | 2 => field.fill(0xff),
        3 => rng.fill(field),
        _ => data[at] ^= 1 << rng.u8(..8),
    }
}

fn changed(input: &Input, others: &[Input], rng: &mut Rng) -> Input {
    let mut input = input.clone();
    match &mut input {
        _ if rng.u8(..8) == 0 => return rng.choice(others).unwrap().clone(),
        Input::WriteBar { offset, .. } | Input::ReadBar { offset, .. } if rng.u8(..4) == 0 => {
            *offset ^= 1 << rng.u8(..24);
        }
        Input::Memory { data, .. }
        | Input::WriteBar { data, .. }
        | Input::WriteConfig { data, .. } => {
            (0..rng.u8(1..4)).for_each(|_| spoil(data, rng));
        }
        _ => {}
    }
    input
}

/// The changes start at a random place, so that most runs have a probed card.
fn play(tape: &Tape, seed: u64) {
    let (mut lab, mut rng) = (tape.lab().unwrap(), Rng::with_seed(seed));
    let (start, rarity) = (rng.usize(..tape.inputs.len()), 1 << rng.u8(2..10));
    for (index, input) in tape.inputs.iter().enumerate() {
        let started = Instant::now();
        if index >= start && rng.u32(..rarity) == 0 {
            lab.play(&changed(input, &tape.inputs, &mut rng));
        } else {
            lab.play(input);
        }
        lab.outputs().clear();
        assert!(started.elapsed() < LONGEST_STEP, "input {index} is slow");
    }
}

fn fuzz(model: &str) {
    let tape = load(model);
    let mut lab = tape.lab().unwrap();
    tape.inputs.iter().for_each(|input| lab.play(input));
    let moved = lab.counters(1).into_iter().find(|it| it.0 == RDMA_BYTES);
    assert!(
        moved.unwrap().1 >= 30_000 && lab.gaps().count() == 0,
        "the tape no longer fits the model; docs/testing.md says how to record it again"
    );

    let number = |name| env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    let (first, seconds) = (number("VRNIC_FUZZ_SEED"), number("VRNIC_FUZZ_SECONDS"));
    let (started, first) = (Instant::now(), first.unwrap_or(0));
    let seeds = (first..).take_while(|seed| match seconds {
        Some(seconds) => started.elapsed().as_secs() < seconds,
        None => seed - first < SEEDS,
    });
    let known = FINDS.iter().filter(|it| it.0 == model).map(|it| it.1);
    let fails = |&seed: &u64| {
        // If it hangs, this is the last line.
        println!("{model}: seed {seed}");
        catch_unwind(AssertUnwindSafe(|| play(&tape, seed))).is_err()
    };
    let failed: Vec<_> = known.chain(seeds).filter(fails).collect();
    assert_eq!(failed, [0; 0], "these seeds failed");
}

macro_rules! cards {
    ($($test:ident),*) => {$(
        #[test]
        fn $test() {
            fuzz(&stringify!($test).replace('_', "-"));
        }
    )*};
}

cards!(
    connectx5,
    connectx5_ib,
    tavor,
    arbel,
    x722,
    bcm57414,
    bcm57508,
    hip08,
    hip09
);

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
