//! Connects vrnic's own standard input and output to a shell in guest 0.

use std::env;
use std::io::{self, IsTerminal};

use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Notify;

use super::output::Printer;
use crate::guest::{Input, Terminal};

/// A terminal if the user has one. Otherwise the shell reads its commands from a pipe.
pub fn input() -> Input {
    if !io::stdin().is_terminal() {
        return Input::Pipe;
    }
    let size = termios::tcgetwinsize(io::stdin()).ok();
    Input::Terminal(Terminal {
        device: "hvc0",
        kind: env::var("TERM").unwrap_or_else(|_| "vt100".into()),
        rows: size.map_or(0, |size| size.ws_row),
        columns: size.map_or(0, |size| size.ws_col),
    })
}

/// Runs until QEMU closes the socket.
pub async fn relay(
    mut socket: UnixStream,
    input: &Input,
    terminal_open: &Notify,
    printer: &Printer,
) {
    let (mut from_guest, mut to_guest) = socket.split();
    let typing = async {
        // Until the shell is there, Ctrl-C must still stop vrnic.
        let _raw = match input {
            Input::Terminal(_) => {
                terminal_open.notified().await;
                RawMode::enter().ok()
            }
            _ => None,
        };
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut to_guest).await;
        let _ = to_guest.shutdown().await;
        std::future::pending().await
    };
    let showing = async {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from_guest.read(&mut buffer).await {
            printer.print(buffer[..length].to_vec());
        }
    };
    tokio::select! {
        () = typing => {}
        () = showing => {}
    }
}

/// Passes every key to the guest until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
