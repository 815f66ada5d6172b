//! A frame as a step.

use std::borrow::Cow;

use bytes::Bytes;

use crate::ethernet::{EthernetHeader, Headers, offload};
use crate::hook::{Kind, Spoil, Step, Visitor, expose, show};
use crate::ib::Body;
use crate::iwarp::{Burst, Opcode};
use crate::wire::Frame;

/// The name of a frame that is not RDMA.
pub const ETHERNET: &str = "ETHERNET";
/// iWARP's other packets have InfiniBand's names.
const TERMINATE: &str = "TERMINATE";

/// If a rule may change or hold it, the frame is one real packet.
#[derive(Clone)]
pub struct Packet {
    frame: Frame,
    pub is_arriving: bool,
    /// A rule has asked for that, and this random number picks the place.
    split: Option<u64>,
}

impl Packet {
    pub fn new(frame: Frame, is_arriving: bool) -> Self {
        Self {
            frame,
            is_arriving,
            split: None,
        }
    }

    pub fn frames(self) -> impl Iterator<Item = Frame> {
        let halves = self
            .halves()
            .map(|halves| halves.map(|half| Frame::Ethernet(half.into())).collect());
        halves
            .unwrap_or_else(|| vec![self.frame.clone()])
            .into_iter()
    }

    /// `None` unless it is to be split, and is a TCP segment with enough data for that.
    fn halves(&self) -> Option<impl Iterator<Item = Vec<u8>>> {
        let (Some(random), Frame::Ethernet(bytes)) = (self.split, &self.frame) else {
            return None;
        };
        let headers = Headers::parse(bytes);
        let size = Burst::decode(bytes, &headers)?.data.size();
        let second = 1 + (random as usize).checked_rem(size / 2)?;
        offload::segment(&bytes[..headers.ip?.payload.end], size - second)
    }

    fn iwarp_opcode(&self) -> Option<Opcode> {
        match &self.frame {
            Frame::Burst(burst) => burst.opcode(),
            Frame::Ethernet(bytes) => Burst::decode(bytes, &Headers::parse(bytes))?.opcode(),
            _ => None,
        }
    }

    pub fn samples(is_ethernet: bool) -> Vec<Box<dyn Step>> {
        let names = Body::NAMES
            .into_iter()
            .chain([ETHERNET, TERMINATE].into_iter().filter(|_| is_ethernet));
        names.map(|name| Box::new(Sample(name)) as _).collect()
    }
}

fn visit_transport(visitor: &mut Visitor, qp: &mut u32, psn: &mut u32, pkey: &mut u16) {
    expose(visitor, "dest_qp", qp);
    expose(visitor, "psn", psn);
    expose(visitor, "pkey", pkey);
}

impl Step for Packet {
    fn kind(&self) -> Kind {
        if self.is_arriving {
            Kind::Arrival
        } else {
            Kind::Packet
        }
    }

    fn name(&self) -> String {
        let name = match (self.frame.train(), self.iwarp_opcode()) {
            (Some(train), _) => Some(train.header.body.name()),
            (_, Some(opcode)) if opcode.is_send() => Opcode::SEND.name(),
            (_, opcode) => opcode.and_then(Opcode::name),
        };
        name.unwrap_or(ETHERNET).into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "bytes", self.frame.wire_size() as u64);
        show(visitor, "packets", self.frame.packets());
        let Some(mut train) = self.frame.train().map(Cow::into_owned) else {
            return;
        };
        let (original, header) = (train.header, &mut train.header);
        visit_transport(
            visitor,
            &mut header.destination_qp,
            &mut header.psn,
            &mut header.pkey,
        );
        if train.header != original {
            self.frame = train.cut_frames().next().expect("a train has a packet");
        }
    }

    /// The first header stays whole: an error there would make the frame somebody else's.
    fn spoil(&mut self, how: Spoil) {
        if let Spoil::Split(random) = how {
            self.split = Some(random);
        } else if let (Spoil::Corrupt(random), Frame::Ethernet(bytes) | Frame::InfiniBand(bytes)) =
            (how, &mut self.frame)
            && bytes.len() > EthernetHeader::SIZE
        {
            let mut copy = bytes.to_vec();
            let rest = &mut copy[EthernetHeader::SIZE..];
            rest[(random >> 3) as usize % rest.len()] ^= 1 << (random & 7);
            *bytes = Bytes::from(copy);
        }
    }
}

/// Stands for the packets of one name.
struct Sample(&'static str);

impl Step for Sample {
    fn kind(&self) -> Kind {
        Kind::Packet
    }

    fn name(&self) -> String {
        self.0.into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "bytes", 0);
        if ![ETHERNET, TERMINATE].contains(&self.0) {
            visit_transport(visitor, &mut 0, &mut 0, &mut 0);
        }
    }
}
