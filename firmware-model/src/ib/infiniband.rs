//! InfiniBand's own framing, and a card's way to its port in the lab's subnet.

use bytes::Bytes;
use crc::{Algorithm, Crc};

use super::packet::{Body, Header, Service, Train};
use super::route::{self, DecodeError, Gid, Grh, NEXT_IS_BTH, Path};
use super::{Destination, Extra, GSI_QP, SMI_QP};
use crate::subnet::defs::{FIRST_MULTICAST_LID, PERMISSIVE_LID};
use crate::subnet::{Datagram, Global, Mad, Port};
use crate::wire::Frame;
use crate::{Context, layout};

const MULTICAST_LIDS: std::ops::Range<u16> = FIRST_MULTICAST_LID..PERMISSIVE_LID;
const MANAGEMENT_VL: u8 = 15;
/// The LRH's "next header".
const NEXT_IS_LOCAL: u8 = 2;
const NEXT_IS_GLOBAL: u8 = 3;
pub(crate) const VCRC_SIZE: usize = 2;
pub static VCRC: Crc<u16> = Crc::<u16>::new(&Algorithm {
    poly: 0x100b,
    ..crc::CRC_16_IBM_SDLC
});

layout! {
    /// The local route header.
    pub struct Lrh[0x40] {
        vl: u8 = 0x00, 4;
        sl: u8 = 0x08, 4;
        next_header: u8 = 0x0e, 2;
        dlid: u16 = 0x10;
        /// In words of four bytes, up to the end of the ICRC.
        length: u16 = 0x25, 11;
        slid: u16 = 0x30;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub slid: u16,
    pub dlid: u16,
    pub sl: u8,
    pub global: Option<Global>,
}

impl Route {
    /// `None` if the path's GID entry is empty.
    #[inline]
    pub(super) fn new(port: &Port, path: &Path) -> Option<Self> {
        let global = if path.has_grh {
            Some(path.global(Gid(port.gid(path.gid_index)?)))
        } else {
            None
        };
        let own = port.lid() | u16::from(path.source_path_bits) & ((1 << port.lmc()) - 1);
        let slid = if path.dlid == PERMISSIVE_LID {
            PERMISSIVE_LID
        } else {
            own
        };
        Some(Self {
            slid,
            dlid: path.dlid,
            sl: path.service_level,
            global,
        })
    }

    /// The low bits of the LID that the packet came to.
    pub fn path_bits(&self, port: &Port) -> u8 {
        (self.dlid & ((1 << port.lmc()) - 1)) as u8
    }

    /// Whether a packet for one QP ends at `port`.
    #[inline]
    pub(super) fn ends_at(&self, port: &Port) -> bool {
        self.dlid == PERMISSIVE_LID || port.owns_lid(self.dlid)
    }

    #[inline]
    fn header_len(&self) -> usize {
        Lrh::SIZE + self.global.map_or(0, |_| Grh::SIZE)
    }

    #[inline]
    pub(super) fn framing_len(&self) -> usize {
        self.header_len() + VCRC_SIZE
    }

    pub(super) fn grh(&self, transport_len: usize) -> Option<Grh> {
        self.global
            .map(|global| Grh::new(&global, NEXT_IS_BTH, transport_len as u16))
    }

    pub(super) fn encode(&self, header: &Header, payload: &[u8]) -> Bytes {
        let transport_len = route::transport_len(header, payload.len());
        let grh = self.grh(transport_len);
        let lrh = Lrh::default()
            .with_vl(if header.destination_qp == SMI_QP {
                MANAGEMENT_VL
            } else {
                0
            })
            .with_sl(self.sl)
            .with_next_header(grh.map_or(NEXT_IS_LOCAL, |_| NEXT_IS_GLOBAL))
            .with_dlid(self.dlid)
            .with_length(((self.header_len() + transport_len) / 4) as u16)
            .with_slid(self.slid);
        let mut packet = Vec::with_capacity(self.framing_len() + transport_len);
        packet.extend(lrh.0);
        packet.extend(grh.iter().flat_map(|grh| grh.0));
        route::append_transport(&mut packet, &masked(lrh, grh), header, payload);
        packet.extend(VCRC.checksum(&packet).to_le_bytes());
        packet.into()
    }

    /// Also returns the headers as the ICRC reads them.
    fn decode(packet: &[u8]) -> (Self, Vec<u8>) {
        let lrh = Lrh::read(packet);
        let grh = (lrh.next_header() == NEXT_IS_GLOBAL)
            .then(|| Grh::read(packet.get(Lrh::SIZE..).unwrap_or_default()));
        (
            Self {
                slid: lrh.slid(),
                dlid: lrh.dlid(),
                sl: lrh.sl(),
                global: grh.map(|grh| grh.global()),
            },
            masked(lrh, grh),
        )
    }
}

/// A switch may change the VL, and a router the whole LRH.
fn masked(lrh: Lrh, grh: Option<Grh>) -> Vec<u8> {
    grh.map_or_else(
        || lrh.with_vl(!0).into(),
        |grh| [&[0xff; Lrh::SIZE][..], &grh.masked().0].concat(),
    )
}

/// Reads a packet as a train of one.
pub fn decode(packet: &Bytes) -> Result<Train, DecodeError> {
    let (covered, vcrc) = packet.split_last_chunk().ok_or(DecodeError::Malformed)?;
    if VCRC.checksum(covered) != u16::from_le_bytes(*vcrc) {
        return Err(DecodeError::BadCrc);
    }
    let (route, masked) = Route::decode(covered);
    route::decode_transport(
        packet,
        super::Route::InfiniBand(route),
        &masked,
        route.header_len()..covered.len(),
    )
}

/// Reads the headers that a driver has built itself for a datagram from `port`.
pub fn read_datagram_headers(port: &Port, headers: &[u8]) -> Option<(Destination, Extra)> {
    let (route, _) = Route::decode(headers);
    let global = match route.global {
        Some(global) => {
            let is_source = |&index: &u8| port.gid(index) == Some(global.source);
            Path::of_global(global, (0..=u8::MAX).find(is_source)?)
        }
        None => Path::default(),
    };
    let path = Path {
        dlid: route.dlid,
        source_path_bits: route.slid as u8,
        service_level: route.sl,
        ..global
    };
    route::read_datagram(path, headers.get(route.header_len()..)?)
}

impl Train {
    #[inline]
    fn is_management(&self) -> bool {
        self.header.service == Service::Ud
            && self.header.destination_qp <= GSI_QP
            && self.payload.len() == size_of::<Mad>()
    }

    /// The MAD that it carries, if it does. Switches and the manager must see those.
    #[inline]
    pub(crate) fn as_datagram(&self) -> Option<Datagram> {
        let super::Route::InfiniBand(Route {
            slid,
            dlid,
            sl,
            global,
        }) = self.route
        else {
            return None;
        };
        let Header {
            pkey,
            source_qp,
            destination_qp,
            qkey,
            ..
        } = self.header;
        self.is_management().then(|| {
            let mut mad = [0; size_of::<Mad>()];
            self.payload.reader().read(&mut mad);
            Datagram {
                slid,
                dlid,
                sl,
                global,
                pkey,
                source_qp,
                destination_qp,
                qkey,
                mad,
            }
        })
    }

    pub(crate) fn of_datagram(datagram: &Datagram) -> Self {
        let Datagram {
            slid,
            dlid,
            sl,
            global,
            pkey,
            source_qp,
            destination_qp,
            qkey,
            ref mad,
        } = *datagram;
        Self {
            route: super::Route::InfiniBand(Route {
                slid,
                dlid,
                sl,
                global,
            }),
            header: Header {
                qkey,
                source_qp,
                ..Header::new(
                    Service::Ud,
                    Body::Send(Extra::None),
                    pkey,
                    destination_qp,
                    0,
                )
            },
            packets: 1,
            mtu: mad.len() as u32,
            payload: Bytes::copy_from_slice(mad).into(),
        }
    }
}

/// These panic for a card whose port is Ethernet.
impl Context<'_> {
    #[inline]
    pub fn ib_port(&self) -> &Port {
        self.lab.subnet.port(self.node)
    }

    pub fn ib_port_mut(&mut self) -> &mut Port {
        self.lab.subnet.port_mut(self.node)
    }

    pub fn set_ib_link(&mut self, up: bool) {
        self.lab.subnet.set_link(self.node, up);
    }

    /// For a reset that the card starts itself.
    pub fn reset_ib_port(&mut self) {
        self.lab.subnet.reset(self.node);
    }

    pub fn set_ib_capabilities(&mut self, mask: u32) {
        self.lab.subnet.set_capabilities(self.node, mask);
    }

    /// Asks the port's own agents. `None` if the MAD is not for them.
    pub fn ask_ib_agent(&mut self, request: &Mad) -> Option<Mad> {
        self.lab.subnet.local_mad(self.node, request)
    }

    #[inline]
    pub(super) fn transmit_infiniband(&mut self, dlid: u16, train: Train) {
        if self.ib_port().owns_lid(dlid) && !train.is_management() {
            return self.loop_back(Frame::Train(train));
        }
        if MULTICAST_LIDS.contains(&dlid) {
            self.loop_back(Frame::Train(train.clone()));
        }
        self.transmit(Frame::Train(train));
    }
}
