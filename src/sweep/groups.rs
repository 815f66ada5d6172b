//! Sorts a sweep's results by what went wrong.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::evidence;
use crate::report::stack::Stack;
use crate::verdict::{Problem, Verdict};

/// Two stacks with this many innermost functions in common are one bug.
const FRAMES_COMPARED: usize = 5;
/// How the functions start that only report a bug.
const REPORTERS: [&str; 8] = [
    "panic",
    "dump_stack",
    "print_",
    "kasan_",
    "__asan_",
    "ubsan_",
    "__ubsan_",
    "__schedule",
];

/// What a sweep needs of a run's report.
#[derive(Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    problems: Vec<Problem>,
    stacks: Vec<Stack>,
}

impl Outcome {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(evidence::JSON)).ok()?).ok()
    }

    /// The first of the problems that gave the verdict.
    pub fn cause(&self) -> &str {
        let decisive = self.problems.iter().min_by_key(|problem| problem.verdict);
        decisive.map_or("", |problem| &problem.message)
    }

    fn functions(&self) -> Vec<String> {
        let stack = self.stacks.iter().find(|it| it.title == self.cause());
        let frames = stack.into_iter().flat_map(|stack| &stack.frames);
        let mut functions: Vec<_> = frames.map(|frame| frame.function.clone()).collect();
        functions.retain(|name| !REPORTERS.iter().any(|start| name.starts_with(start)));
        functions.dedup();
        functions.truncate(FRAMES_COMPARED);
        functions
    }
}

#[derive(Serialize)]
pub struct Group {
    pub verdict: Verdict,
    /// That of its first run.
    pub cause: String,
    pub stack: Vec<String>,
    pub runs: Vec<String>,
    pub reproducer: Option<String>,
}

/// The gravest come first. Without a stack, causes that differ only in their numbers are alike.
pub fn group(results: &[(String, Outcome)]) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for (name, outcome) in results {
        let stack = outcome.functions();
        let words = outcome.cause().split(' ').filter(|_| stack.is_empty());
        let words = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let key = (outcome.verdict, stack.clone(), Vec::from_iter(words));
        let group = groups.entry(key).or_insert_with(|| Group {
            verdict: outcome.verdict,
            cause: outcome.cause().into(),
            stack,
            runs: Vec::new(),
            reproducer: None,
        });
        group.runs.push(name.clone());
    }
    groups.into_values().collect()
}
