//! QEMU's monitor, which takes commands and tells of events.

use serde_json::Value;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::vm::Event;

/// Ends with QEMU.
pub async fn converse(
    mut monitor: UnixStream,
    mut commands: UnboundedReceiver<&'static str>,
    report: impl Fn(Event),
) -> io::Result<()> {
    let (reader, mut writer) = monitor.split();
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
                event_of(&serde_json::from_str(&line)?).map(&report);
            }
        }
    }
}

fn event_of(message: &Value) -> Option<Event> {
    match message["event"].as_str()? {
        "STOP" => Some(Event::Runs(false)),
        "RESUME" => Some(Event::Runs(true)),
        // QEMU stops the guest for a full disk, which would look like a hang.
        "BLOCK_IO_ERROR" => Some(Event::Broken(format!(
            "the guest's disk failed on the host: {}; QEMU keeps its changes in TMPDIR, or /var/tmp",
            message["data"]["reason"].as_str()?
        ))),
        _ => None,
    }
}
