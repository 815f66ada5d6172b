//! Reads the shipped lab and fault files with random changes, and starts the model of each that passes.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use firmware_model::lab::Settings;
use seeds::Rng;
use vrnic::lab::{Guest, Lab};
use vrnic::server::assemble;

use crate::common::repository;

const FILES_PER_SEED: usize = 100;
/// What YAML gives a meaning to, and values at the edges.
const ODDITIES: &str = "[ ] { } : - ? , # | > ' \" \\ ! !!binary !!str &a *a <<: --- ... ~ null \
    true .inf .nan -1 0 1 0.0001 1e308 254 255 65536 4294967296 18446744073709551616 0x 0..0 $ \
    \t \r \n \0 \u{feff} é any";
/// The keys that no shipped lab file has.
const MORE_KEYS: &str = "\
guests:
  - {model: hip09, vcpus: 2, memory_mib: 512, profile: {units: 2}, packages: [a], iommu: true}
  - {model: bcm57508, more_cards: [x722], kernel: latest, kernel_arguments: quiet}
host_links: [tap: a]
first_address: 200
least_rdma_bytes: 1
give_up_after: 1
direct_wqe: true
timing: {mode: paced, slowdown: 2, switch: {buffer_kib: 16, pfc: false, dcqcn: true}}
waive: {gaps: [a], warnings: [b], checks: []}
";

#[test]
fn lab_files() {
    let mut samples = samples_in("qemu-configs");
    samples.push(MORE_KEYS.into());
    fuzz(&samples, |text, _| read_lab(text));
}

#[test]
fn fault_files() {
    let samples = [samples_in("examples/faults"), samples_in("tests/guest")].concat();
    fuzz(&samples, |text, original| {
        let models = [
            ("bnxt", "bcm57508"),
            ("hns", "hip09"),
            ("mthca", "tavor"),
            ("x722", "x722"),
        ];
        let model = models.iter().find(|it| original.contains(it.0));
        read_faults(text, model.map_or("connectx5", |it| it.1), 1)
    });
}

pub fn read_lab(text: &str) -> Result<Lab> {
    let mut lab = Lab::parse(text, Path::new("lab.yaml"))?;
    lab.choose_guests(&[], None)?;
    lab.choose_timing(None, None)?;
    lab.guests.iter().try_for_each(Guest::check)?;
    Ok(lab)
}

pub fn read_faults(text: &str, cards: &str, guests: usize) -> Result<Lab> {
    let mut lab = Lab::default();
    lab.choose_guests(&[Guest::with_cards(cards)?], Some(guests))?;
    lab.add_faults(text, Path::new("faults.yaml"))?;
    Ok(lab)
}

/// Each starts with its name, in a comment.
fn samples_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(repository(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml"));
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        let (name, text) = (path.file_name().unwrap(), fs::read_to_string(path).unwrap());
        let lines = text.split_inclusive('\n').filter(|it| !it.starts_with('#'));
        format!("# {}\n{}", name.display(), String::from_iter(lines))
    };
    paths.iter().map(read).collect()
}

fn fuzz(samples: &[String], read: impl Fn(&str, &str) -> Result<Lab>) {
    let all = samples.concat();
    let all = pieces(&all);
    let accepted = Cell::new(0);
    seeds::run(2, &[], |rng| {
        for _ in 0..FILES_PER_SEED {
            let original = rng.choice(samples).unwrap();
            let Ok(lab) = read(&changed(original, &all, rng), original) else {
                continue;
            };
            accepted.update(|count| count + 1);
            let mut model = assemble(&lab, Settings::default()).unwrap();
            for seconds in [0, 1, 1_000_000] {
                model.mark(0, "go");
                model.advance(Duration::from_secs(seconds));
                model.run();
            }
        }
    });
    assert!(accepted.get() > 0, "the changes leave nothing to start");
}

/// Words, and each character between them.
fn pieces(text: &str) -> Vec<&str> {
    let is_in_word = |byte: &u8| !byte.is_ascii() || !b" \n:,[]{}".contains(byte);
    let pieces = text
        .as_bytes()
        .chunk_by(|a, b| is_in_word(a) && is_in_word(b));
    pieces.map(|it| str::from_utf8(it).unwrap()).collect()
}

fn changed(text: &str, others: &[&str], rng: &mut Rng) -> String {
    let mut pieces = pieces(text);
    for _ in 0..rng.u8(1..4) {
        let (at, from) = (rng.usize(..pieces.len()), rng.usize(..others.len()));
        let stretch = &others[from..others.len().min(from + rng.usize(..20))];
        let oddity = rng.choice(Vec::from_iter(ODDITIES.split(' '))).unwrap();
        let is_number = |piece: &&mut &str| piece.parse::<f64>().is_ok();
        match rng.u8(..6) {
            0 => pieces[at] = "",
            1 => pieces[at] = others[from],
            2 => pieces[at] = oddity,
            3 => pieces.insert(at, oddity),
            4 => _ = pieces.splice(at..at, stretch.iter().copied()),
            _ => {
                _ = pieces[at..]
                    .iter_mut()
                    .find(is_number)
                    .map(|it| *it = oddity)
            }
        }
    }
    pieces.concat()
}
