//! When a send ring takes its next frame.

use std::time::Duration;

use super::{EthernetHeader, MacAddress};
use crate::Context;
use crate::clock::{Task, Timer};

/// A ring sends one frame in each task, and waits while the port that it last sent to is full.
#[derive(Default)]
pub struct Pace {
    step: Timer,
    last_destination: MacAddress,
}

impl Pace {
    /// `task` must call [`Self::is_due`].
    pub fn wake(&mut self, cx: &mut Context, task: Task) {
        self.wake_in(cx, Duration::ZERO, task);
    }

    pub fn wake_in(&mut self, cx: &mut Context, delay: Duration, task: Task) {
        self.step.start(cx, delay, task);
    }

    pub fn stop(&mut self) {
        self.step.stop();
    }

    /// Whether to take a frame now. If the ring must wait, `task` will run again.
    pub fn is_due(&mut self, cx: &mut Context, task: Task) -> bool {
        let pause = (self.step.expired(cx, task)).then(|| cx.pause_for(self.last_destination));
        if let Some(Some(pause)) = pause {
            self.wake_in(cx, pause, task);
        }
        pause == Some(None)
    }

    pub fn sends(&mut self, frame: &[u8]) {
        self.last_destination = EthernetHeader::read(frame).destination();
    }
}
