//! What a running vrnic costs the host, beside its guests.

use std::fs;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The CPU time of its threads.
    pub seconds: f64,
    /// Its anonymous memory, which leaves out the guests'.
    pub bytes: f64,
}

impl Usage {
    /// `None` once the process has ended.
    pub fn of(process: u32) -> Option<Self> {
        let first_number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
        let threads = fs::read_dir(format!("/proc/{process}/task"))
            .ok()?
            .flatten();
        let times = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
        let nanoseconds: f64 = times.filter_map(|text| first_number(&text)).sum();
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let kib = first_number(status.split_once("RssAnon:")?.1)?;
        Some(Self {
            seconds: nanoseconds / 1e9,
            bytes: kib * 1024.0,
        })
    }
}
