//! Gives cards with live connections changed copies of their own packets, most with good checksums.

use bytes::Bytes;
use firmware_model::ethernet::Headers;
use firmware_model::ethernet::offload::{Checksums, insert_checksums};
use firmware_model::ib::infiniband::VCRC;
use firmware_model::lab::{Output, Settings};
use firmware_model::wire::Frame;
use seeds::{Rng, spoil};
use vrnic::models::Model;
use vrnic::server::tape::Tape;

use crate::tapes;

for_each_card!();

/// No packet has more headers than this.
const HEADERS: usize = 128;

fn fuzz(model: Model) {
    let tape = tapes::load(model);
    let frames = frames_of(&tape);
    let all = frames.concat();
    seeds::run(3, &[], |rng| {
        let mut lab = tape.lab(Settings::default()).unwrap();
        // With some packets lost, there are requests for a changed response to answer.
        let loss = rng.choice([0.0, 0.0, 0.05, 0.5]).unwrap();
        let rule = format!("{{name: a, when: {{packet: rdma}}, chance: {loss}, then: drop}}");
        lab.add_rule(serde_saphyr::from_str(&rule).unwrap());
        let rarity = 1 << rng.u8(..6);
        for (input, frames) in tape.inputs.iter().zip(&frames) {
            // A copy that comes ahead of its original has the expected sequence number.
            let plays_first = rng.bool();
            if plays_first {
                lab.play(input);
            }
            for frame in frames {
                while rng.u32(..=rarity) == 0 {
                    let stray = rng.choice(&all).filter(|_| rng.u8(..8) == 0);
                    let frame = changed(stray.unwrap_or(frame), rng);
                    // The switch gives no frame back to its sender, so one of these is right.
                    lab.inject(0, frame.clone());
                    lab.inject(1, frame);
                }
            }
            if !plays_first {
                lab.play(input);
            }
            lab.outputs().clear();
        }
    });
}

/// What each input puts on the wire.
fn frames_of(tape: &Tape) -> Vec<Vec<Frame>> {
    let settings = Settings {
        capture: true,
        ..Settings::default()
    };
    let mut lab = tape.lab(settings).unwrap();
    let captured = |output| match output {
        Output::Captured { frame, .. } => Some(frame),
        _ => None,
    };
    let play = |input| {
        lab.play(input);
        lab.outputs().drain(..).filter_map(captured).collect()
    };
    tape.inputs.iter().map(play).collect()
}

fn changed(frame: &Frame, rng: &mut Rng) -> Frame {
    let frame = match frame.train().filter(|_| rng.u8(..4) == 0) {
        Some(train) => {
            let mut train = train.into_owned();
            train.mtu = rng.choice([0, 1, 4, 255, 256, 1024, 4096, 4100]).unwrap();
            train.payload = Bytes::from(vec![rng.u8(..); train.mtu as usize]).into();
            train.cut_frames().next().unwrap()
        }
        None => frame.clone(),
    };
    let (Frame::Ethernet(original) | Frame::InfiniBand(original)) = &frame else {
        unreachable!("a capture has only real frames")
    };
    let mut bytes = original.to_vec();
    let reach = rng.choice([HEADERS, original.len()]).unwrap();
    for _ in 0..rng.u8(..4) {
        spoil(&mut bytes[..reach.min(original.len())], rng);
    }
    if rng.u8(..16) == 0 {
        bytes.truncate(rng.usize(..bytes.len()));
    } else if let Frame::InfiniBand(_) = frame {
        let end = bytes.len() - 2;
        mend_icrc(&mut bytes[..end], &original[..end]);
        let vcrc = VCRC.checksum(&bytes[..end]);
        bytes[end..].copy_from_slice(&vcrc.to_le_bytes());
    } else if frame.train().is_some() {
        mend_icrc(&mut bytes, original);
    } else {
        mend_tcp(&mut bytes);
    }
    match frame {
        Frame::InfiniBand(_) => Frame::InfiniBand(bytes.into()),
        _ => Frame::Ethernet(bytes.into()),
    }
}

/// A CRC is linear, so it changes by as much as that of all the bytes does.
fn mend_icrc(bytes: &mut [u8], original: &[u8]) {
    let (covered, icrc) = bytes.split_last_chunk_mut().unwrap();
    let (before, old) = original.split_last_chunk().unwrap();
    let change = crc32fast::hash(covered) ^ crc32fast::hash(before);
    *icrc = (u32::from_le_bytes(*old) ^ change).to_le_bytes();
}

/// Takes the data of a TCP segment for one FPDU.
fn mend_tcp(bytes: &mut [u8]) {
    if let Some(ip) = Headers::parse(bytes).ip
        && let Some(tcp) = ip.transport
        && let Some(data) = bytes.get_mut(ip.payload.start + tcp.header_len..ip.payload.end)
        && let Some((covered, crc)) = data.split_last_chunk_mut()
    {
        *crc = crc32c::crc32c(covered).to_le_bytes();
    }
    let (ip, transport) = (true, true);
    insert_checksums(bytes, Checksums { ip, transport });
}
