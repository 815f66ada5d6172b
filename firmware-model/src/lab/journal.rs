//! Emulator gaps, and the allowance for log lines that a guest can cause.

use std::collections::BTreeMap;

use crate::clock::Time;

#[derive(Default)]
pub(crate) struct Journal {
    pub(super) gaps: BTreeMap<(usize, String), u64>,
    log_second: u64,
    log_lines: u32,
}

impl Journal {
    const MOST_GAPS: usize = 256;
    const LINES_PER_SECOND: u32 = 20;

    pub fn gap(&mut self, node: usize, name: String) {
        let mut key = (node, name);
        if self.gaps.len() >= Self::MOST_GAPS && !self.gaps.contains_key(&key) {
            key.1 = "others".into();
        }
        *self.gaps.entry(key).or_default() += 1;
    }

    pub fn may_log(&mut self, now: Time) -> bool {
        if self.log_second != now.as_secs() {
            (self.log_second, self.log_lines) = (now.as_secs(), 0);
        }
        self.log_lines = self.log_lines.saturating_add(1);
        self.log_lines <= Self::LINES_PER_SECOND
    }
}
