//! Writes the wire's frames as pcapng.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::mpsc::Receiver;
use std::time::{Duration, SystemTime};

use firmware_model::clock::Time;
use firmware_model::wire::Frame;
use pcap_file::DataLink;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::{PcapNgWriteError, PcapNgWriter};

use super::spool::Written;

/// The capture ends before it would pass this size.
const CAPTURE_CAP: u64 = 1 << 30;
/// No less than what pcapng adds to a frame.
const BLOCK_OVERHEAD: u64 = 56;

pub fn write(file: BufWriter<File>, queue: Receiver<(Time, Frame)>) -> io::Result<Written> {
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
    let mut pcap = PcapNgWriter::new(file).map_err(cause)?;
    for linktype in [DataLink::ETHERNET, DataLink::ERF] {
        let options = vec![InterfaceDescriptionOption::IfTsResol(
            InterfaceTsResolution::NANO,
        )];
        pcap.write_pcapng_block(InterfaceDescriptionBlock {
            linktype,
            snaplen: 0,
            options,
        })
        .map_err(cause)?;
    }
    let mut size = 0;
    loop {
        // Flushing whenever the wire is quiet keeps the evidence if vrnic is killed.
        pcap.get_mut().flush()?;
        let Ok(first) = queue.recv() else {
            return Ok(Written::Whole);
        };
        for (at, frame) in std::iter::once(first).chain(queue.try_iter()) {
            size += frame.wire_size() as u64 + BLOCK_OVERHEAD;
            if size > CAPTURE_CAP {
                return pcap.get_mut().flush().map(|()| Written::Cut);
            }
            let timestamp = started + at;
            let (interface_id, data) = match &frame {
                Frame::Ethernet(bytes) => (0, Cow::from(&bytes[..])),
                Frame::InfiniBand(bytes) => (1, erf_record(timestamp, bytes).into()),
                Frame::Train(_) | Frame::Burst(_) => unreachable!("the lab cuts what it captures"),
            };
            let original_len = data.len() as u32;
            let block = EnhancedPacketBlock {
                interface_id,
                timestamp,
                original_len,
                data,
                options: Vec::new(),
            };
            pcap.write_pcapng_block(block).map_err(cause)?;
        }
    }
}

/// Wireshark reads InfiniBand only inside Endace's record format.
fn erf_record(timestamp: Duration, packet: &[u8]) -> Vec<u8> {
    const HEADER: usize = 16;
    const INFINIBAND_OF_VARYING_LENGTH: [u8; 2] = [21, 0x04];
    let fixed_point_seconds = ((timestamp.as_nanos() << 32) / 1_000_000_000) as u64;
    let lengths =
        [HEADER + packet.len(), 0, packet.len()].map(|length| (length as u16).to_be_bytes());
    [
        &fixed_point_seconds.to_le_bytes(),
        &INFINIBAND_OF_VARYING_LENGTH[..],
        lengths.as_flattened(),
        packet,
    ]
    .concat()
}

/// The crate's own message for a failed write does not say what failed.
fn cause(error: PcapNgWriteError) -> io::Error {
    match error {
        PcapNgWriteError::Io(error) => error,
        other => io::Error::other(other),
    }
}
