//! Which model and kernel a test uses, and how deep it goes. `./dev test --full` varies them.

use std::env;

use super::Run;

pub fn model() -> String {
    env::var("VRNIC_TEST_MODEL").unwrap_or_else(|_| "connectx5".into())
}

pub fn kernel() -> String {
    env::var("VRNIC_TEST_KERNEL").unwrap_or_else(|_| "6.12".into())
}

pub fn is_full() -> bool {
    env::var_os("VRNIC_TEST_FULL").is_some_and(|value| !value.is_empty())
}

impl Run {
    /// One guest, unless [`Self::guests`] asks for more.
    pub fn in_matrix() -> Self {
        Self::on(&model()).kernel(&kernel())
    }
}
