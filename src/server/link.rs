//! A switch port for QEMU's stream netdev: each frame follows its big-endian 32-bit length.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use firmware_model::ethernet::EthernetHeader;
use firmware_model::wire::{Charge, Frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Event;
use super::host::{Host, Outlet};

/// The size of QEMU's own frame buffer.
pub const LONGEST_FRAME: usize = 4096 + 65536;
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
        host.report(Event::Connected(node));
        let error = carry(host, node, reader, writer).await;
        if error.kind() == io::ErrorKind::InvalidData {
            host.fail(node, error.to_string());
        }
        host.report(Event::Disconnected(node));
    }
}

/// Carries frames both ways, and returns what has ended the stream.
pub async fn carry(
    host: &Host,
    node: usize,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
) -> io::Error {
    let frames = plug(host, node);
    let ended = tokio::try_join!(
        read_frames(host, node, reader),
        write_frames(frames, writer)
    );
    host.set_outlet(node, Outlet::Link(None));
    ended.expect_err("reading goes on until it fails")
}

/// Gives the frames for a link from now on. The queue is bounded by the charges that they carry.
pub fn plug(host: &Host, node: usize) -> UnboundedReceiver<(Bytes, Charge)> {
    let (sender, frames) = unbounded_channel();
    host.set_outlet(node, Outlet::Link(Some(sender)));
    frames
}

/// Puts a link's frame on the wire, once its receiver has room.
pub async fn inject(host: &Host, node: usize, frame: Bytes) {
    let destination = EthernetHeader::read(&frame).destination();
    while let Some(pause) = host.inspect(|lab| lab.pause_for(destination)) {
        tokio::time::sleep(pause).await;
    }
    let frame = Frame::Ethernet(frame);
    host.contain(node, || host.drive(|lab| lab.inject(node, frame)));
}

async fn read_frames(host: &Host, node: usize, reader: impl AsyncRead + Unpin) -> io::Result<()> {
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
        inject(host, node, frame.into()).await;
    }
}

async fn write_frames(
    mut frames: UnboundedReceiver<(Bytes, Charge)>,
    writer: impl AsyncWrite + Unpin,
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
