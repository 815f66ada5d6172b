//! Which model and kernel a test uses, and how deep it goes. `./dev test --full` varies them.

use std::env;

use vrnic::architecture::Architecture;
use vrnic::models::Model;

use super::Run;

pub fn model() -> String {
    env::var("VRNIC_TEST_MODEL").unwrap_or_else(|_| "connectx5".into())
}

pub fn architecture(model: &str) -> Architecture {
    model.parse::<Model>().unwrap().architecture()
}

pub fn kernel() -> String {
    env::var("VRNIC_TEST_KERNEL").unwrap_or_else(|_| "6.12".into())
}

pub fn is_full() -> bool {
    env::var_os("VRNIC_TEST_FULL").is_some_and(|value| !value.is_empty())
}

/// Whether tests/guest/lacks.txt denies a model a feature.
pub fn lacks(model: &str, feature: &str) -> bool {
    include_str!("../guest/lacks.txt").lines().any(|line| {
        let mut words = line.split_whitespace();
        words.next() == Some(feature)
            && words
                .next()
                .is_some_and(|it| it.split(',').any(|it| it == model))
    })
}

/// As [`lacks`], for this test's model on this test's kernel.
pub fn lacks_here(feature: &str) -> bool {
    lacks(&model(), feature) || lacks(&format!("{}@{}", model(), kernel()), feature)
}

impl Run {
    /// One guest, unless [`Self::guests`] asks for more.
    pub fn in_matrix() -> Self {
        Self::on(&model()).kernel(&kernel())
    }
}
