//! A frame as a step.

use bytes::Bytes;

use crate::ethernet::EthernetHeader;
use crate::hook::{Kind, Spoil, Step, Visitor, expose, show};
use crate::ib::Body;
use crate::wire::Frame;

/// The name of a frame that is not RDMA.
pub const ETHERNET: &str = "ETHERNET";

/// If a rule may change or hold it, the frame is one real packet.
#[derive(Clone)]
pub struct Packet {
    pub frame: Frame,
    pub is_arriving: bool,
}

impl Packet {
    pub fn samples(is_ethernet: bool) -> Vec<Box<dyn Step>> {
        let names = Body::NAMES
            .into_iter()
            .chain(is_ethernet.then_some(ETHERNET));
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
        let train = self.frame.clone().into_train();
        train
            .map_or(ETHERNET, |train| train.header.body.name())
            .into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "bytes", self.frame.wire_size() as u64);
        show(visitor, "packets", self.frame.packets());
        let Some(mut train) = self.frame.clone().into_train() else {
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
        if let (Spoil::Corrupt(random), Frame::Ethernet(bytes) | Frame::InfiniBand(bytes)) =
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
        if self.0 != ETHERNET {
            visit_transport(visitor, &mut 0, &mut 0, &mut 0);
        }
    }
}
