//! A tape: all that real drivers gave an untimed lab, so that it can be played with no guest.

use serde::{Deserialize, Serialize};

use super::Lab;
use crate::clock::Time;

#[derive(Clone, Serialize, Deserialize)]
pub enum Input {
    Time(Time),
    /// The next task that is due runs.
    Task,
    Mark(String),
    Reset {
        node: usize,
    },
    WriteConfig {
        node: usize,
        offset: u64,
        data: Vec<u8>,
    },
    ReadBar {
        node: usize,
        bar: u8,
        offset: u64,
        size: usize,
    },
    WriteBar {
        node: usize,
        bar: u8,
        offset: u64,
        data: Vec<u8>,
    },
    /// What the next input of another kind made a card read.
    Memory {
        node: usize,
        address: u64,
        data: Vec<u8>,
    },
}

impl Lab {
    /// Comes before the input takes effect.
    #[inline]
    pub(super) fn record(&mut self, input: impl FnOnce() -> Input) {
        if self.shared.settings.tape {
            self.record_reads();
            let input = input();
            if matches!(input, Input::Time(_)) {
                self.tape.pop_if(|last| matches!(last, Input::Time(_)));
            }
            self.tape.push(input);
        }
    }

    #[cold]
    fn record_reads(&mut self) {
        let cause = self.tape.pop();
        for (node, function) in self.functions.iter().enumerate() {
            let reads = function.iter().flat_map(|it| it.memory.take_reads());
            (self.tape).extend(reads.map(|(address, data)| Input::Memory {
                node,
                address,
                data,
            }));
        }
        self.tape.extend(cause);
    }

    pub fn take_tape(&mut self) -> Vec<Input> {
        self.record_reads();
        std::mem::take(&mut self.tape)
    }

    pub fn play(&mut self, input: &Input) {
        match *input {
            Input::Time(now) => self.advance(now),
            Input::Task => {
                self.run_task();
                self.deliver();
            }
            Input::Mark(_) => {}
            Input::Reset { node } => self.reset(node),
            Input::WriteConfig {
                node,
                offset,
                ref data,
            } => _ = self.write_config(node, offset, data),
            Input::ReadBar {
                node,
                bar,
                offset,
                size,
            } => self.read_bar(node, bar, offset, &mut vec![0; size]),
            Input::WriteBar {
                node,
                bar,
                offset,
                ref data,
            } => self.write_bar(node, bar, offset, data),
            Input::Memory {
                node,
                address,
                ref data,
            } => _ = self.memory(node).write(address, data),
        }
    }
}
