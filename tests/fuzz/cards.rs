//! Plays what real drivers did to each card, with changed registers, mailboxes and rings.

use firmware_model::lab::{Input, Settings};
use seeds::{Rng, spoil};
use vrnic::models::Model;

use crate::tapes;

for_each_card!();

fn fuzz(model: Model) {
    let tape = tapes::load(model);
    seeds::run(10, &[], |rng| {
        let mut lab = tape.lab(Settings::default()).unwrap();
        // The changes start at a random place, so that most runs have a probed card.
        let (start, rarity) = (rng.usize(..tape.inputs.len()), 1 << rng.u8(2..10));
        for (index, input) in tape.inputs.iter().enumerate() {
            if index >= start && rng.u32(..rarity) == 0 {
                lab.play(&changed(input, &tape.inputs, rng));
            } else {
                lab.play(input);
            }
            lab.outputs().clear();
        }
    });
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
