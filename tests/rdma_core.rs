//! rdma-core's own test suite, against the results that are checked in.

mod common;

use std::fs;

use common::{Run, matrix, repository};

#[test]
fn the_suite_gives_its_expected_results() {
    let (model, kernel) = (matrix::model(), matrix::kernel());
    let run = Run::in_matrix().share("tests/rdma_core");
    let outcome = run
        .script("echo \"# Taken on Linux $(uname -r)\"; ./run_suite.py")
        .passes();

    let output = outcome.output(0);
    let results = output
        .lines()
        .filter_map(|line| line.strip_prefix("result\t"));
    let found: Vec<_> = output.lines().take(1).chain(results).collect();
    let found_file = outcome.file("results.tsv");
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
