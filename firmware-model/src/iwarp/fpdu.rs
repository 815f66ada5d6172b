//! MPA's frames, and the DDP and RDMAP headers in them (RFC 5044, 5041 and 5040).

use bytes::Bytes;

use super::Failure;
use crate::payload::Payload;
use crate::{codes, layout};

const CRC_SIZE: usize = 4;
const LENGTH_SIZE: usize = 2;
const TAGGED_HEADER_SIZE: usize = 16;
const VERSION: u8 = 1;

codes! {
    pub enum Opcode: u8 {
        RDMA_WRITE = 0,
        RDMA_READ_REQUEST = 1,
        RDMA_READ_RESPONSE = 2,
        SEND = 3,
        SEND_INVALIDATE = 4,
        SEND_SOLICITED = 5,
        SEND_SOLICITED_INVALIDATE = 6,
        TERMINATE = 7,
    }
}

impl Opcode {
    #[inline]
    pub(super) fn of_send(solicits: bool, invalidates: bool) -> Self {
        Self(Self::SEND.0 + 2 * u8::from(solicits) + u8::from(invalidates))
    }

    #[inline]
    pub(crate) fn is_send(self) -> bool {
        (Self::SEND.0..Self::TERMINATE.0).contains(&self.0)
    }

    pub(super) fn solicits(self) -> bool {
        matches!(self, Self::SEND_SOLICITED | Self::SEND_SOLICITED_INVALIDATE)
    }

    pub(super) fn invalidates(self) -> bool {
        matches!(
            self,
            Self::SEND_INVALIDATE | Self::SEND_SOLICITED_INVALIDATE
        )
    }

    /// DDP's queue for it; `None` if it is tagged.
    #[inline]
    pub(super) fn queue(self) -> Option<usize> {
        match self {
            Self::RDMA_WRITE | Self::RDMA_READ_RESPONSE => None,
            Self::RDMA_READ_REQUEST => Some(1),
            Self::TERMINATE => Some(2),
            _ => Some(0),
        }
    }
}

layout! {
    /// MPA's length, and then DDP's header with RDMAP's fields. A tagged one ends after its offset.
    pub struct Header[0xa0] {
        ulpdu_length: u16 = 0x00;
        is_tagged: bool = 0x10;
        is_last: bool = 0x11;
        ddp_version: u8 = 0x16, 2;
        rdmap_version: u8 = 0x18, 2;
        opcode: Opcode = 0x1c, 4;
        /// The target, or the key that a send invalidates.
        stag: u32 = 0x20;
        tagged_offset: u64 = 0x40;
        queue: u32 = 0x40;
        msn: u32 = 0x60;
        message_offset: u32 = 0x80;
    }

    pub struct ReadRequest[0xe0] {
        sink_stag: u32 = 0x00;
        sink_offset: u64 = 0x20;
        length: u32 = 0x60;
        source_stag: u32 = 0x80;
        source_offset: u64 = 0xa0;
    }
}

impl Header {
    #[inline]
    pub(super) fn of(opcode: Opcode) -> Self {
        Self::default()
            .with_is_tagged(opcode.queue().is_none())
            .with_ddp_version(VERSION)
            .with_rdmap_version(VERSION)
            .with_opcode(opcode)
            .with_queue(opcode.queue().unwrap_or(0) as u32)
    }

    #[inline]
    fn size(&self) -> usize {
        if self.is_tagged() {
            TAGGED_HEADER_SIZE
        } else {
            Self::SIZE
        }
    }

    /// The payload that fills an FPDU of `full` bytes, which is a multiple of four.
    #[inline]
    pub(super) fn room(&self, full: usize) -> usize {
        full - self.size() - CRC_SIZE
    }

    /// The bytes of the stream that carry `length`, with `room` in each FPDU.
    #[inline]
    pub(super) fn stream_size(&self, length: usize, room: usize) -> usize {
        length.next_multiple_of(4) + length.div_ceil(room).max(1) * (self.size() + CRC_SIZE)
    }

    /// The header of the part of its message that lies `bytes` further on.
    #[inline]
    pub(super) fn advanced(self, bytes: usize) -> Self {
        if self.is_tagged() {
            self.with_tagged_offset(self.tagged_offset().wrapping_add(bytes as u64))
        } else {
            self.with_message_offset(self.message_offset().wrapping_add(bytes as u32))
        }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<(), Failure> {
        let (opcode, queue) = (self.opcode(), self.opcode().queue());
        if self.ddp_version() != VERSION {
            Err(Failure::DdpVersion)
        } else if self.rdmap_version() != VERSION {
            Err(Failure::RdmapVersion)
        } else if opcode.name().is_none() || self.is_tagged() != queue.is_none() {
            Err(Failure::Opcode)
        } else if queue.is_some_and(|queue| queue as u32 != self.queue()) {
            Err(Failure::Queue)
        } else {
            Ok(())
        }
    }
}

/// Consecutive FPDUs of one message.
#[derive(Clone)]
pub struct Fpdus {
    /// That of the first, except that `is_last` belongs to the last.
    pub header: Header,
    pub payload: Payload,
    /// The payload of each but the last.
    pub room: usize,
}

impl Fpdus {
    #[inline]
    pub fn count(&self) -> usize {
        self.payload.len().div_ceil(self.room).max(1)
    }

    #[inline]
    pub fn stream_size(&self) -> usize {
        self.header.stream_size(self.payload.len(), self.room)
    }

    #[inline]
    pub(super) fn first_size(&self) -> usize {
        let length = self.payload.len().min(self.room);
        self.header.stream_size(length, self.room)
    }

    pub(super) fn encode(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut reader = self.payload.reader();
        (0..self.count()).map(move |index| {
            let (size, length) = (self.header.size(), reader.remaining().min(self.room));
            let header = (self.header.advanced(index * self.room))
                .with_is_last(self.header.is_last() && length == reader.remaining())
                .with_ulpdu_length((size - LENGTH_SIZE + length) as u16);
            let mut bytes = header.0[..size].to_vec();
            bytes.resize(size + length.next_multiple_of(4), 0);
            reader.read(&mut bytes[size..size + length]);
            bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
            bytes
        })
    }

    /// Takes the bytes of one FPDU from the front of `stream`, if they are all there.
    pub(super) fn split_from(stream: &mut Bytes) -> Option<Bytes> {
        let length = usize::from(u16::from_be_bytes(*stream.first_chunk()?));
        let size = (LENGTH_SIZE + length).next_multiple_of(4) + CRC_SIZE;
        (size <= stream.len()).then(|| stream.split_to(size))
    }

    /// Reads what [`Self::split_from`] gave.
    pub(super) fn decode(bytes: &Bytes) -> Result<Self, Failure> {
        let (covered, crc) = bytes.split_last_chunk().ok_or(Failure::TooShort)?;
        if crc32c::crc32c(covered) != u32::from_le_bytes(*crc) {
            return Err(Failure::Crc);
        }
        let header = Header::read(covered);
        let end = LENGTH_SIZE + usize::from(header.ulpdu_length());
        let length = end.checked_sub(header.size()).ok_or(Failure::TooShort)?;
        Ok(Self {
            header,
            payload: bytes.slice(header.size()..end).into(),
            room: length.max(1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_cut_into_padded_fpdus_that_decode() {
        let header = Header::of(Opcode::SEND).with_msn(7).with_is_last(true);
        let message = Fpdus {
            header,
            payload: Bytes::from_static(b"ninebytes").into(),
            room: 8,
        };
        let mut stream = Bytes::from_iter(message.encode().flatten());
        assert_eq!((stream.len(), message.stream_size()), (60, 60));
        assert_eq!(stream[..4], [0, 26, 0x01, 0x43]);

        let [first, second] = [(); 2].map(|()| Fpdus::split_from(&mut stream).unwrap());
        let last = Fpdus::decode(&second).unwrap();
        assert!(!Fpdus::decode(&first).unwrap().header.is_last() && last.header.is_last());
        assert_eq!((last.header.msn(), last.header.message_offset()), (7, 8));
        assert_eq!(last.payload.to_bytes(), "s");
    }

    #[test]
    fn a_flipped_bit_or_a_missing_header_is_found() {
        let with_crc = |bytes: [u8; 4]| [bytes, crc32c::crc32c(&bytes).to_le_bytes()].concat();
        let mut short = with_crc([0, 2, 0x41, 0x43]);
        assert_eq!(
            Fpdus::decode(&short.clone().into()).err(),
            Some(Failure::TooShort)
        );
        short[3] ^= 1;
        assert_eq!(Fpdus::decode(&short.into()).err(), Some(Failure::Crc));
    }
}
