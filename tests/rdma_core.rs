//! rdma-core's own test suite, against the results that are checked in.

pub mod common;

use std::{fs, thread};

use common::{Run, matrix, repository};

#[test]
fn the_suite_gives_its_expected_results() {
    let (model, kernel) = (matrix::model(), matrix::kernel());
    let run_half = |half| {
        let script =
            format!("echo \"# Taken on Linux $(uname -r)\"; SHARE={half}/2 ./run_suite.py");
        Run::in_matrix()
            .share("tests/rdma_core")
            .script(&script)
            .passes()
    };
    let outcomes = thread::scope(|scope| {
        let halves = [1, 2].map(|half| scope.spawn(move || run_half(half)));
        halves.map(|half| half.join().unwrap())
    });

    let output = outcomes[0].output(0) + &outcomes[1].output(0);
    let results = output
        .lines()
        .filter_map(|line| line.strip_prefix("result\t"));
    let mut found: Vec<_> = output.lines().take(1).chain(results).collect();
    found[1..].sort();
    let found_file = outcomes[0].file("results.tsv");
    fs::write(&found_file, found.join("\n") + "\n").unwrap();

    let expected_file = repository(&format!("tests/rdma_core/{model}-{kernel}.tsv"));
    let expected = fs::read_to_string(&expected_file).unwrap_or_default();
    let expected: Vec<_> = expected.lines().collect();
    let only_in = |these: &[&str], those: &[&str], sign: char| {
        let lines = these
            .iter()
            .filter(|line| !line.starts_with('#') && !those.contains(line));
        lines
            .map(|line| format!("{sign}{line}\n"))
            .collect::<String>()
    };
    let differences = only_in(&expected, &found, '-') + &only_in(&found, &expected, '+');
    assert!(
        differences.is_empty() && found.len() > 1,
        "{differences}if these results are right: cp {} {}",
        found_file.display(),
        expected_file.display()
    );
}
