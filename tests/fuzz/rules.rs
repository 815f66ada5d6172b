//! Plays each card's tape under random rules, of all that a fault file may have.

use std::path::Path;

use firmware_model::faults::{Holding, Term, TermField, Vocabulary};
use firmware_model::hook::Kind;
use firmware_model::lab::Settings;
use seeds::Rng;
use vrnic::faults::FaultFile;
use vrnic::models::Model;

use crate::tapes;

for_each_card!();

fn fuzz(model: Model) {
    let (tape, nodes) = (tapes::load(model), [model.vocabulary()]);
    seeds::run(2, &[], |rng| {
        let mut lab = tape.lab(Settings::default()).unwrap();
        let start = rng.usize(..tape.inputs.len());
        let (before, after) = tape.inputs.split_at(start);
        before.iter().for_each(|input| lab.play(input));
        for name in 0..rng.u8(1..8) {
            let tries = std::iter::repeat_with(|| rule(name, nodes[0], rng));
            let parse = |text: String| FaultFile::parse(&text, Path::new(""), &nodes, &[]).ok();
            let file = tries.filter_map(parse).next().unwrap();
            file.rules().for_each(|rule| lab.add_rule(rule));
        }
        for input in after {
            lab.play(input);
            lab.run();
            if rng.u16(..1000) == 0 {
                lab.release(&Holding::All);
            }
            lab.outputs().clear();
        }
        lab.release(&Holding::All);
        lab.objects(rng.usize(..2));
    });
}

fn rule(name: u8, words: &Vocabulary, rng: &mut Rng) -> String {
    let term = term_of(rng.choice(KINDS).unwrap(), words, rng);
    let which = rng.choice([&term.name, "any"]).unwrap();
    let chance = rng.choice([0.002, 0.02, 0.2, 1.0]).unwrap();
    let then = action(term, words, rng);
    let kind = term.kind;
    format!(
        "rules: [{{name: r{name}, when: {{{kind}: {which}}}, chance: {chance}, times: 200, then: {then}}}]"
    )
}

const KINDS: [Kind; 11] = {
    use Kind::*;
    [
        Command, Reply, Request, Completion, Event, Interrupt, Read, Write, Packet, Created,
        Destroyed,
    ]
};

fn term_of<'a>(kind: Kind, words: &'a Vocabulary, rng: &mut Rng) -> &'a Term {
    let terms = words.terms.iter().filter(|term| term.kind == kind);
    rng.choice(Vec::from_iter(terms)).unwrap()
}

fn action(term: &Term, words: &Vocabulary, rng: &mut Rng) -> String {
    let plain = "fail drop hold duplicate reorder corrupt split overrun freeze".split(' ');
    match rng.u8(..10) {
        0 => format!("{{fault: {}}}", rng.choice(&words.faults).unwrap().name),
        1 => format!("{{delay: {}}}", rng.choice([0.0, 0.01, 1.0]).unwrap()),
        2 => {
            let event = term_of(Kind::Event, words, rng);
            let (name, set) = (&event.name, settings(event, rng));
            format!("{{emit: {{event: {name}, set: {set}, count: 3}}}}")
        }
        3..7 => format!("{{set: {}}}", settings(term, rng)),
        _ => rng.choice(Vec::from_iter(plain)).unwrap().into(),
    }
}

fn settings(term: &Term, rng: &mut Rng) -> String {
    let Some(TermField { name, codes, .. }) = rng.choice(&term.fields) else {
        return "{}".into();
    };
    let value = match (rng.u8(..4), rng.choice(*codes)) {
        (0, _) => "-1".into(),
        (1, Some((code, _))) => code.to_string(),
        _ => (rng.u64(..) >> rng.choice([0, 32, 40, 48, 56, 60, 63]).unwrap()).to_string(),
    };
    format!("{{{name}: {value}}}")
}
