//! The conversation with the agent in each guest, `src/guest/agent`.
//!
//! The host sends a line for each order. The guest sends COMMAND's output, and within it its own
//! messages: each a record separator, the run's token, and a line.

use std::fmt;
use std::mem;
use std::net::Ipv4Addr;

#[derive(Debug, PartialEq)]
pub enum Order {
    Start {
        boot: u32,
        last_argument: Option<Ipv4Addr>,
    },
    AwaitListener,
    Grant(RequestId),
    Refuse(RequestId, String),
    Finish,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start {
                boot,
                last_argument,
            } => {
                write!(f, "start {boot}")?;
                last_argument.map_or(Ok(()), |address| write!(f, " {address}"))
            }
            Self::AwaitListener => write!(f, "await-listener"),
            Self::Grant(id) => write!(f, "answer {id} ok"),
            Self::Refuse(id, reason) => write!(f, "answer {id} {reason}"),
            Self::Finish => write!(f, "finish"),
        }
    }
}

pub type RequestId = u32;

#[derive(Debug, PartialEq)]
pub enum Message {
    Booted,
    Ready,
    Unready(String),
    TerminalOpen,
    Listening,
    Barrier(RequestId),
    Mark(RequestId, String),
    Reboot { id: RequestId, taint: u64 },
    Exited(u8),
    Finished { taint: u64 },
}

impl Message {
    fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        let request = || {
            let (id, argument) = rest.split_once(' ')?;
            Some((id.parse().ok()?, argument))
        };
        Some(match word {
            "booted" => Self::Booted,
            "ready" => Self::Ready,
            "unready" => Self::Unready(rest.to_owned()),
            "terminal-open" => Self::TerminalOpen,
            "listening" => Self::Listening,
            "barrier" => Self::Barrier(request()?.0),
            "mark" => request().map(|(id, name)| Self::Mark(id, name.to_owned()))?,
            "reboot" => Self::Reboot {
                id: request()?.0,
                taint: request()?.1.parse().ok()?,
            },
            "exited" => Self::Exited(rest.parse().ok()?),
            "finished" => Self::Finished {
                taint: rest.parse().ok()?,
            },
            _ => return None,
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    Output(Vec<u8>),
    Message(Message),
}

/// A message is written to a pipe in one piece, so it is no longer than `PIPE_BUF`.
const LONGEST_MESSAGE: usize = 4096;

/// Separates the agent's messages from the output around them.
pub struct Splitter {
    marker: Vec<u8>,
    /// Bytes that may turn out to be a message.
    held: Vec<u8>,
}

impl Splitter {
    pub fn new(token: &str) -> Self {
        Self {
            marker: format!("\x1e{token} ").into_bytes(),
            held: Vec::new(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut output = Vec::new();
        for &byte in bytes {
            if byte == self.marker[0] {
                output.append(&mut self.held);
            } else if self.held.is_empty() {
                output.push(byte);
                continue;
            }
            let expected = self.marker.get(self.held.len()).copied();
            self.held.push(byte);

            if expected.is_none() && byte == b'\n' {
                let line = &self.held[self.marker.len()..self.held.len() - 1];
                if let Some(message) = Message::parse(&String::from_utf8_lossy(line)) {
                    pieces.push(Piece::Output(mem::take(&mut output)));
                    pieces.push(Piece::Message(message));
                    self.held.clear();
                }
                output.append(&mut self.held);
            } else if expected.is_some_and(|it| it != byte) || self.held.len() > LONGEST_MESSAGE {
                output.append(&mut self.held);
            }
        }
        pieces.push(Piece::Output(output));
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_found_however_the_stream_is_cut() {
        let stream = b"ha\x1etoken mark 7 a b\nlf\n\x1eother exited 0\n\x1e\x1etoken exited 3\n";
        for size in 1..=stream.len() {
            let mut splitter = Splitter::new("token");
            let (mut output, mut messages) = (Vec::new(), Vec::new());
            for piece in stream.chunks(size).flat_map(|chunk| splitter.feed(chunk)) {
                match piece {
                    Piece::Output(bytes) => output.extend(bytes),
                    Piece::Message(message) => messages.push(message),
                }
            }
            assert_eq!(output, b"half\n\x1eother exited 0\n\x1e");
            assert_eq!(
                messages,
                [Message::Mark(7, "a b".into()), Message::Exited(3)]
            );
        }
    }
}
