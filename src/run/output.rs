//! Passes the guests' output to standard output, a line at a time.

use std::io::{self, Write};
use std::mem;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;

/// A longer line is broken.
const LONGEST_LINE: usize = 64 << 10;

/// Gathers a stream into lines of bounded length.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// Returns the lines that `bytes` completes, with their line ends.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        for &byte in bytes {
            self.0.push(byte);
            if byte == b'\n' || self.0.len() == LONGEST_LINE {
                lines.push(mem::take(&mut self.0));
            }
        }
        lines
    }

    pub fn unfinished(&mut self) -> Option<Vec<u8>> {
        Some(mem::take(&mut self.0)).filter(|line| !line.is_empty())
    }
}

/// Standard output behind a queue, so that a slow reader holds up neither the guests nor their
/// verdict. The cap on each guest's output bounds the queue.
#[derive(Clone)]
pub struct Printer(UnboundedSender<Vec<u8>>);

impl Printer {
    /// The task ends when every clone is gone and all that they sent has been written.
    pub fn start() -> (Self, JoinHandle<()>) {
        let (sender, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        let task = tokio::task::spawn_blocking(move || {
            let mut stdout = io::stdout();
            while let Some(bytes) = queue.blocking_recv() {
                // A reader that has left, such as `head`, does not change the verdict.
                let _ = stdout.write_all(&bytes).and_then(|()| stdout.flush());
            }
        });
        (Self(sender), task)
    }

    pub fn discarding() -> Self {
        Self(mpsc::unbounded_channel().0)
    }

    pub fn print(&self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let _ = self.0.send(bytes);
        }
    }

    /// Without a `label` the bytes pass unchanged.
    pub fn print_lines(&self, label: Option<usize>, lines: impl IntoIterator<Item = Vec<u8>>) {
        let mut text = Vec::new();
        for line in lines {
            if let Some(node) = label {
                text.extend(format!("[{node}] ").bytes());
            }
            text.extend(&line);
            if label.is_some() && !line.ends_with(b"\n") {
                text.push(b'\n');
            }
        }
        self.print(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_whole_and_bounded() {
        let mut lines = Lines::default();
        assert!(lines.feed(b"a").is_empty());
        assert_eq!(lines.feed(b"b\nc"), [b"ab\n"]);
        assert_eq!(lines.feed(&[b'x'; LONGEST_LINE])[0].len(), LONGEST_LINE);
        assert_eq!(lines.unfinished().unwrap(), b"x");
    }
}
