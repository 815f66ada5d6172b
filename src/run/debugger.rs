//! `--gdb`: stops the guests and the lab when a rule fires, and lets them go on with the debugger.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::host::say;
use crate::image::Images;
use crate::qemu::Arguments;
use crate::server::Server;

/// A guest, and whether it now runs.
type Change = (usize, bool);

struct Guest {
    /// For QEMU's monitor.
    commands: UnboundedSender<&'static str>,
    gdb_command: Arguments,
}

pub struct Debugger {
    guests: Vec<Guest>,
    /// The guest whose rule fired last. The lab and the others stop and go with it.
    followed: Option<usize>,
    changes: (UnboundedSender<Change>, UnboundedReceiver<Change>),
}

impl Debugger {
    pub fn new() -> Self {
        Self {
            guests: Vec::new(),
            followed: None,
            changes: mpsc::unbounded_channel(),
        }
    }

    /// Gives the next guest a monitor and a socket for gdb.
    pub fn add(&mut self, qemu: &mut Arguments, images: &Images, folder: &Path) -> Result<()> {
        let node = self.guests.len();
        let [monitor, stub] = ["monitor", "gdb"].map(|it| folder.join(format!("{it}-{node}")));
        let listener = UnixListener::bind(&monitor).context("cannot listen for QEMU's monitor")?;
        qemu.connect("monitor", &monitor)
            .add("-qmp", "chardev:monitor")
            .listen("gdb", &stub)
            .add("-gdb", "chardev:gdb");

        let symbols: Option<PathBuf> = images.kernel.build_tree().map(|tree| tree.join("vmlinux"));
        let mut gdb_command = Arguments(vec!["gdb".into()]);
        gdb_command
            .0
            .extend(symbols.map(|it| it.display().to_string()));
        gdb_command.add("-ex", format!("target remote {}", stub.display()));
        let (commands, queue) = mpsc::unbounded_channel();
        tokio::spawn(converse(node, listener, queue, self.changes.0.clone()));
        self.guests.push(Guest {
            commands,
            gdb_command,
        });
        Ok(())
    }

    /// The lab has stopped itself.
    pub fn on_rule(&mut self, node: usize, rule: &str) {
        self.followed = Some(node);
        for guest in &self.guests {
            guest.commands.send("stop").ok();
        }
        say(format!(
            "rule {rule} has fired, and guest {node} waits for: {}",
            self.guests[node].gdb_command
        ));
    }

    /// Waits until a guest stops or goes on.
    pub async fn follow(&mut self, server: &Server) {
        let (node, runs) = self.changes.1.recv().await.expect("it keeps a sender");
        if self.followed == Some(node) {
            server.set_running(runs);
            for (_, guest) in self.guests.iter().enumerate().filter(|it| it.0 != node) {
                guest.commands.send(if runs { "cont" } else { "stop" }).ok();
            }
        }
    }
}

/// Ends with QEMU, whose own watcher reports that.
async fn converse(
    node: usize,
    listener: UnixListener,
    mut commands: UnboundedReceiver<&'static str>,
    changes: UnboundedSender<Change>,
) -> io::Result<()> {
    let (reader, mut writer) = listener.accept().await?.0.into_split();
    let mut lines = BufReader::new(reader).lines();
    let request = |command| format!("{{\"execute\": \"{command}\"}}\n");
    writer
        .write_all(request("qmp_capabilities").as_bytes())
        .await?;
    loop {
        tokio::select! {
            Some(command) = commands.recv() => writer.write_all(request(command).as_bytes()).await?,
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                let message: Value = serde_json::from_str(&line)?;
                if let Some(event @ ("STOP" | "RESUME")) = message["event"].as_str() {
                    changes.send((node, event == "RESUME")).ok();
                }
            }
        }
    }
}
