//! The host's time since the lab started, less that for which a debugger has stopped it.

use std::time::Instant;

use firmware_model::clock::Time;

pub enum Stopwatch {
    /// It read zero then.
    Running(Instant),
    Stopped(Time),
}

impl Stopwatch {
    pub fn read(&self) -> Time {
        match *self {
            Self::Running(origin) => origin.elapsed(),
            Self::Stopped(reading) => reading,
        }
    }

    pub fn set_running(&mut self, runs: bool) {
        *self = match (self.read(), runs) {
            (reading, true) => Self::Running(Instant::now() - reading),
            (reading, false) => Self::Stopped(reading),
        };
    }
}
