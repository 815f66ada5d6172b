//! Random requests over a wire that loses, delays, reorders, repeats and corrupts packets, held
//! against the [`Reference`].

use firmware_model::ib::roce::Encapsulation;
use firmware_model::ib::*;
use firmware_model::keys::{Access, Segment, Segments};
use firmware_model::lab::{Output, Settings};
use firmware_model::timing::{self, Profile};
use seeds::Rng;

use crate::reference::{PAGE, Reference, Region};
use crate::rig::*;
use crate::{MILLISECOND, SECOND, SEND, remote, timed};

const REQUESTS: u32 = 30;

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Reliable,
    Unreliable,
    Iwarp,
}

struct Trial {
    rig: Rig,
    transport: Transport,
    regions: Vec<Region>,
    /// Each card's memory at the start.
    original: [Vec<u8>; 3],
    reference: Reference,
    /// Those of the receives.
    buffers: Vec<Segment>,
}

impl Trial {
    fn new(transport: Transport, trace: bool, rng: &mut Rng) -> Self {
        let settings = Settings {
            seed: rng.u64(..),
            trace,
            timing: timed(rng.bool()).filter(|_| rng.u8(..8) == 0),
            ..Settings::default()
        };
        use Encapsulation::*;
        let encapsulation = rng.choice([V1, V2Ipv4, V2Ipv6]).unwrap();
        let service = rng.choice([Service::Rc, Service::Xrc]).unwrap();
        let mut rig = match transport {
            Transport::Reliable => Rig::with(settings, connected(service), encapsulation),
            Transport::Unreliable => Rig::with(settings, connected(Service::Uc), encapsulation),
            Transport::Iwarp => Rig::iwarp(settings, 0),
        };
        // On a clean wire, trains and bursts stay whole.
        let is_clean = !trace && rng.u8(..4) == 0;
        let actions = ["drop", "{delay: 0.008}", "reorder", "duplicate", "corrupt"];
        for (name, action) in actions.iter().enumerate().filter(|_| !is_clean) {
            let chance = rng.choice([0.0, 0.002, 0.02, 0.08]).unwrap();
            rig.rule(&format!(
                "{{name: r{name}, when: {{packet: any}}, chance: {chance}, then: {action}}}"
            ));
        }
        let original = [0, 1, 2].map(|node| {
            let mut bytes = vec![0; MEMORY];
            rng.fill(&mut bytes);
            rig.lab.memory(node).write(0, &bytes).unwrap();
            rig.lab.clear_bus(node);
            bytes
        });
        let mut regions: Vec<_> = (0..6).map(|_| Region::random(rng)).collect();
        regions[3].key.valid = false;
        regions[4].key.pd = 1;
        regions[5].key.access = Access::LOCAL_READ | Access::LOCAL_WRITE;
        for region in &mut regions {
            for node in [1, 2] {
                let index = rig.card(node).keys.insert(region.key, region.translation());
                region.number = index.unwrap() << 8;
            }
        }
        Self {
            rig,
            transport,
            regions,
            reference: Reference::new([original[0].clone(), original[1].clone()]),
            original,
            buffers: Vec::new(),
        }
    }

    /// With `is_wrong`, it names a key or some bytes that the responder does not offer.
    fn target(&self, is_wrong: bool, is_atomic: bool, rng: &mut Rng) -> (Remote, u32) {
        let is_key_wrong = is_wrong && rng.bool();
        let region = &self.regions[rng.usize(..3) + 3 * usize::from(is_key_wrong)];
        let (start, room) = (region.key.start, region.key.length.unwrap());
        let lengths = [0, 1, MTU, MTU + 1, 64 * MTU, rng.u32(..room as u32)];
        let length = rng
            .choice(lengths)
            .unwrap()
            .clamp(is_wrong.into(), room as u32);
        let (length, align) = if is_atomic { (8, 8) } else { (length, 1) };
        let (first, last) = (
            start.div_ceil(align),
            (start + room - u64::from(length)) / align,
        );
        let places = match is_wrong && !is_key_wrong {
            true => [first - 1, last + 1, last + 1],
            false => [first, last, rng.u64(first..=last)],
        };
        let (address, key) = (rng.choice(places).unwrap() * align, region.number);
        (Remote { address, key }, length)
    }

    fn post(&mut self, tag: u32, is_wrong: bool, rng: &mut Rng) {
        let kinds: &[u8] = match self.transport {
            Transport::Reliable => b"swirra",
            Transport::Unreliable => b"swi",
            Transport::Iwarp => b"swr",
        };
        let kind = *rng.choice(kinds).unwrap();
        let (at, length) = self.target(is_wrong, kind == b'a', rng);
        let operation = match kind {
            b's' if self.transport == Transport::Iwarp => SEND,
            b's' => Operation::Send(Extra::Immediate(tag)),
            b'w' => Operation::Write(at, None),
            b'i' => Operation::Write(at, Some(tag)),
            b'r' => Operation::Read(at),
            _ => Operation::Atomic(at, Atomic::FetchAdd(rng.u64(..))),
        };
        let is_whole = operation.fetches() && (kind == b'a' || self.transport == Transport::Iwarp);
        let split = rng.u32(..=length);
        let segments: Segments = match is_whole || rng.bool() {
            true => [anywhere(length, rng)].into(),
            false => [anywhere(split, rng), anywhere(length - split, rng)].into(),
        };
        let buffer = anywhere(length + rng.u32(..2), rng);
        if matches!(kind, b's' | b'i') {
            self.rig.post_receive(tag, buffer.address, buffer.length);
            self.buffers.push(buffer);
        }
        // Requests overlap at will, and only a fence keeps a change behind an earlier read.
        let request = SendRequest {
            fence: kind != b'r',
            ..request(tag, operation, segments)
        };
        self.reference.carry_out(&request, buffer, &self.regions);
        self.rig.post_request(request);
    }

    /// `wrong` is the tag of a request that may be refused.
    fn post_all(&mut self, wrong: Option<u32>, rng: &mut Rng) {
        for tag in 0..REQUESTS {
            self.post(tag, wrong == Some(tag), rng);
            if rng.u8(..4) == 0 {
                self.rig.run_for(MILLISECOND * rng.u32(..2));
            }
        }
    }

    /// Runs until the wire has been silent for a minute.
    fn finish(&mut self) {
        let mut earlier = Vec::new();
        while earlier != self.rig.lab.counters(1) {
            assert!(self.rig.now < 3600 * SECOND, "it does not end");
            earlier = self.rig.lab.counters(1);
            self.rig.run_for(60 * SECOND);
        }
    }

    fn memory(&mut self, node: usize) -> Vec<u8> {
        self.rig.read(node, 0, MEMORY as u32)
    }

    /// Returns how many have succeeded.
    fn check_completions(&self) -> usize {
        let sent = self.rig.card(0).sent.clone();
        let successes = sent.iter().take_while(|it| it.1.is_ok()).count();
        assert!(
            sent.iter().map(|it| it.0).eq(0..sent.len() as u32),
            "{sent:?}"
        );
        // iWARP leaves the flush to the driver.
        assert!(
            sent.len() == REQUESTS as usize || self.transport == Transport::Iwarp,
            "{sent:?}"
        );
        let flushed = sent.get(successes + 1..).unwrap_or_default();
        assert!(
            flushed.iter().all(|it| it.1 == Err(Status::Flushed)),
            "{sent:?}"
        );
        successes
    }

    /// Compares the memories, but for what requests from `first_unsure` on may have changed.
    fn check_memories(&mut self, first_unsure: usize) {
        for node in 0..2 {
            let (found, mut expected) = (self.memory(node), self.reference.memories[node].clone());
            let unsure = self.reference.reach.iter().skip(first_unsure);
            for &at in unsure.flat_map(|reach| &reach[node]) {
                expected[at] = found[at];
            }
            let wrong = found.iter().zip(&expected).position(|(a, b)| a != b);
            assert_eq!(wrong, None, "card {node} has a wrong byte");
        }
        assert!(
            self.memory(2) == self.original[2],
            "a byte has landed in another guest"
        );
    }
}

fn anywhere(length: u32, rng: &mut Rng) -> Segment {
    segment(rng.u64(..=(MEMORY as u64 - u64::from(length))), length)
}

fn each_request_takes_effect_once_and_in_order(transport: Transport) {
    seeds::run(40, &[], |rng| {
        let mut trial = Trial::new(transport, false, rng);
        trial.post_all(None, rng);
        trial.finish();
        assert_eq!(trial.check_completions(), REQUESTS as usize);
        trial.check_memories(REQUESTS as usize);
        let expected = trial
            .reference
            .received
            .iter()
            .map(|&(tag, it)| (tag, Ok(it)));
        assert_eq!(trial.rig.card(1).received, Vec::from_iter(expected));
    });
}

fn a_wrong_request_changes_nothing_outside_its_key(transport: Transport) {
    seeds::run(40, &[], |rng| {
        let mut trial = Trial::new(transport, false, rng);
        trial.post_all(Some(rng.u32(..REQUESTS)), rng);
        trial.finish();
        let successes = trial.check_completions();
        let refused = trial.reference.refused.unwrap_or(REQUESTS as usize);
        // An iWARP write is complete once TCP has it.
        assert!(successes <= refused || transport == Transport::Iwarp);
        assert_eq!(
            trial.rig.card(1).events.is_empty(),
            refused == REQUESTS as usize
        );
        trial.check_memories(successes.min(refused));
    });
}

fn nothing_lands_after_an_unmap(transport: Transport) {
    seeds::run(40, &[], |rng| {
        let mut trial = Trial::new(transport, false, rng);
        trial.post_all(None, rng);
        let (node, pages) = (rng.usize(..2), MEMORY as u64 / PAGE);
        let (address, size) = (rng.u64(..pages / 2) * PAGE, rng.u64(1..pages / 2) * PAGE);
        trial.rig.lab.unmap(node, address, size);
        let before = trial.rig.read(node, address, size as u32);
        trial.finish();
        assert!(trial.rig.read(node, address, size as u32) == before);
        trial.check_completions();
        trial.check_memories(0);
    });
}

macro_rules! for_rc_and_iwarp {
    ($($property:ident),*) => {$(
        mod $property {
            #[test]
            fn rc() {
                super::$property(super::Transport::Reliable);
            }

            #[test]
            fn iwarp() {
                super::$property(super::Transport::Iwarp);
            }
        }
    )*};
}

for_rc_and_iwarp!(
    each_request_takes_effect_once_and_in_order,
    a_wrong_request_changes_nothing_outside_its_key,
    nothing_lands_after_an_unmap
);

/// A message may take the receive of one that was lost, so any receive may be filled.
#[test]
fn uc_completes_each_request_and_stays_within_its_keys() {
    seeds::run(40, &[], |rng| {
        let mut trial = Trial::new(Transport::Unreliable, false, rng);
        trial.post_all(None, rng);
        let buffers = trial
            .buffers
            .drain(..)
            .flat_map(|it| it.address..it.address + u64::from(it.length));
        (trial.reference.reach).push([Vec::new(), buffers.map(|at| at as usize).collect()]);
        trial.finish();
        assert_eq!(trial.check_completions(), REQUESTS as usize);
        trial.check_memories(0);
    });
}

#[test]
fn the_same_seed_and_inputs_give_the_same_trace() {
    let trace = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut trial = Trial::new(Transport::Reliable, true, rng);
        trial.post_all(None, rng);
        trial.finish();
        assert!(trial.rig.lab.rules().iter().any(|rule| rule.fired > 0));
        let Some(Output::Traced(records)) = trial.rig.lab.outputs().pop() else {
            panic!("there is no trace")
        };
        records
    };
    assert!(trace(7) == trace(7));
    assert!(trace(7) != trace(8));
}

#[test]
fn a_write_arrives_under_any_profile_that_a_lab_file_may_have() {
    seeds::run(100, &[], |rng| {
        let ends: Vec<_> = timing::Parameter::ALL.iter().map(|_| rng.bool()).collect();
        let profile = Profile::new(|it| {
            if ends[it as usize] {
                *it.range().start()
            } else {
                *it.range().end()
            }
        });
        let timing = timed(true).map(|timing| timing::Settings {
            profiles: vec![Some(profile); 3],
            slowdown: rng.choice([1.0, 10_000.0]).unwrap(),
            ..timing
        });
        let attributes = Attributes {
            ack_timeout: 0,
            ..connected(Service::Rc)
        };
        let mut rig = Rig::with(
            Settings {
                timing,
                ..Settings::default()
            },
            attributes,
            Encapsulation::V2Ipv4,
        );
        rig.post(1, Operation::Write(remote(0), None), 0, 3 * MTU);
        rig.run_for(10_000_000 * SECOND);
        assert_eq!(rig.card(0).sent, [(1, Ok(()))]);
    });
}
