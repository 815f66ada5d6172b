//! Packets in their decoded form, and trains of them.

use super::dynamic::Connection;
use super::route::Route;
use super::work::{Atomic, Extra, Remote};
use crate::payload::Payload;

const PSN_MASK: u32 = 0xff_ffff;

#[inline]
pub(super) fn psn_add(psn: u32, count: u32) -> u32 {
    psn.wrapping_add(count) & PSN_MASK
}

/// How far `psn` is ahead of `base`; negative if it is behind.
#[inline]
pub(super) fn psn_distance(psn: u32, base: u32) -> i32 {
    (psn.wrapping_sub(base) << 8) as i32 >> 8
}

/// Even an empty message takes a packet.
#[inline]
pub(super) fn packets_for(length: u32, mtu: u32) -> u32 {
    if length <= mtu {
        1
    } else {
        length.div_ceil(mtu)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum Service {
    #[default]
    Rc,
    Uc,
    Ud,
    Xrc,
    /// Dynamically connected: an initiator, or a target for any number of them.
    Dc,
}

impl Service {
    #[inline]
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc | Self::Dc)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Nak {
    Sequence,
    InvalidRequest,
    RemoteAccess,
    RemoteOperation,
}

/// What an acknowledgement says.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Aeth {
    Ack,
    /// The receiver is not ready; this is the code of the time to wait.
    NotReady(u8),
    Nak(Nak),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Body {
    Send(Extra),
    /// `remote` and `length` count only in a message's first packet, `immediate` in its last.
    Write {
        remote: Remote,
        length: u32,
        immediate: Option<u32>,
    },
    ReadRequest {
        remote: Remote,
        length: u32,
    },
    Atomic(Remote, Atomic),
    ReadResponse,
    Acknowledge(Aeth),
    AtomicResponse(u64),
}

impl Body {
    #[inline]
    pub fn is_request(&self) -> bool {
        !matches!(
            self,
            Self::ReadResponse | Self::Acknowledge(_) | Self::AtomicResponse(_)
        )
    }

    pub const NAMES: [&str; 8] = [
        "SEND",
        "RDMA_WRITE",
        "RDMA_READ_REQUEST",
        "COMPARE_SWAP",
        "FETCH_ADD",
        "RDMA_READ_RESPONSE",
        "ACKNOWLEDGE",
        "ATOMIC_ACKNOWLEDGE",
    ];

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Send(_) => 0,
            Self::Write { .. } => 1,
            Self::ReadRequest { .. } => 2,
            Self::Atomic(_, Atomic::CompareSwap { .. } | Atomic::MaskedCompareSwap { .. }) => 3,
            Self::Atomic(..) => 4,
            Self::ReadResponse => 5,
            Self::Acknowledge(_) => 6,
            Self::AtomicResponse(_) => 7,
        }]
    }
}

/// The transport headers of a train. Fields that its opcode lacks are zero.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Header {
    pub service: Service,
    pub body: Body,
    pub pkey: u16,
    pub destination_qp: u32,
    /// That of the first packet.
    pub psn: u32,
    /// Whether the train starts its message, and whether it ends it.
    pub first: bool,
    pub last: bool,
    /// These two belong to the last packet.
    pub solicited: bool,
    pub ack_request: bool,
    pub qkey: u32,
    pub source_qp: u32,
    pub xrc_queue: u32,
    /// In a response, the number of messages that the responder has completed.
    pub msn: u32,
    /// False while the sender has an alternate path in store.
    pub migrated: bool,
    /// In a DC request.
    pub connection: Connection,
}

impl Header {
    /// A whole message in one train.
    #[inline]
    pub(super) fn new(
        service: Service,
        body: Body,
        pkey: u16,
        destination_qp: u32,
        psn: u32,
    ) -> Self {
        Self {
            service,
            body,
            pkey,
            destination_qp,
            psn,
            first: true,
            last: true,
            solicited: false,
            ack_request: false,
            qkey: 0,
            source_qp: 0,
            xrc_queue: 0,
            msn: 0,
            migrated: true,
            connection: Connection::default(),
        }
    }

    /// The header of packet `index` in a train of `packets`.
    #[inline]
    pub(super) fn of_packet(&self, index: u32, packets: u32) -> Self {
        let ends_train = index + 1 == packets;
        Self {
            psn: psn_add(self.psn, index),
            first: self.first && index == 0,
            last: self.last && ends_train,
            solicited: self.solicited && ends_train,
            ack_request: self.ack_request && ends_train,
            ..*self
        }
    }
}

/// Consecutive packets of one message, which travel as one.
#[derive(Clone)]
pub struct Train {
    pub route: Route,
    pub header: Header,
    pub packets: u32,
    /// The payload of each packet but the last.
    pub mtu: u32,
    pub payload: Payload,
}

impl Train {
    /// The most packets that a sender puts in a train.
    pub(super) const LONGEST: u32 = 64;

    /// What follows the first `count` packets, which the receiver has already.
    #[cold]
    pub(super) fn without(&self, count: u32) -> Self {
        let mut rest = self.clone();
        rest.payload.skip((count * self.mtu) as usize);
        rest.header.psn = psn_add(self.header.psn, count);
        rest.header.first = false;
        rest.packets -= count;
        rest
    }

    /// Whether each packet is as long as a path of `mtu` demands.
    #[inline]
    pub(super) fn fits_path(&self, mtu: u32) -> bool {
        let (length, full) = (self.payload.len() as u32, self.packets * mtu);
        if self.header.last {
            packets_for(length, mtu) == self.packets
        } else {
            length == full
        }
    }
}
