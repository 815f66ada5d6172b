//! A switch port for QEMU's stream netdev: each frame follows its big-endian 32-bit length.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use firmware_model::ethernet::EthernetHeader;
use firmware_model::wire::Charge;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixListener;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Event;
use super::host::{Host, Outlet};

/// The size of QEMU's own frame buffer.
const LONGEST_FRAME: usize = 4096 + 65536;
const BUFFER: usize = 256 << 10;

/// Serves one QEMU after another.
pub async fn serve(host: Arc<Host>, node: usize, listener: std::os::unix::net::UnixListener) {
    if let Err(error) = accept(&host, node, listener).await {
        host.fail(node, format!("cannot accept a connection: {error}"));
    }
}

async fn accept(
    host: &Host,
    node: usize,
    listener: std::os::unix::net::UnixListener,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    loop {
        let (reader, writer) = listener.accept().await?.0.into_split();
        if host.is_stopping() {
            return Ok(());
        }
        // The queue is bounded by the charges that its frames carry.
        let (sender, frames) = unbounded_channel();
        host.with_outlet(node, |outlet| *outlet = Outlet::Link(Some(sender)));
        host.report(Event::Connected(node));
        let ended = tokio::try_join!(
            read_frames(host, node, reader),
            write_frames(frames, writer)
        );
        if let Err(error) = ended
            && error.kind() == io::ErrorKind::InvalidData
        {
            host.fail(node, error.to_string());
        }
        host.with_outlet(node, |outlet| *outlet = Outlet::Link(None));
        host.report(Event::Disconnected(node));
    }
}

async fn read_frames(host: &Host, node: usize, reader: OwnedReadHalf) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER, reader);
    loop {
        let length = reader.read_u32().await? as usize;
        if length > LONGEST_FRAME {
            let cause =
                format!("a frame of {length} bytes came; this socket is for `-netdev stream`");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        let mut frame = vec![0; length];
        reader.read_exact(&mut frame).await?;
        let destination = EthernetHeader::read(&frame).destination();
        while let Some(pause) = host.inspect(|lab| lab.pause_for(destination)) {
            tokio::time::sleep(pause).await;
        }
        host.contain(node, || host.drive(|lab| lab.inject(node, frame.into())));
    }
}

async fn write_frames(
    mut frames: UnboundedReceiver<(Bytes, Charge)>,
    writer: OwnedWriteHalf,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER, writer);
    while let Some((frame, _charge)) = frames.recv().await {
        writer.write_u32(frame.len() as u32).await?;
        writer.write_all(&frame).await?;
        if frames.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
