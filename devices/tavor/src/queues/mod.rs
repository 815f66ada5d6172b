//! Queue pairs, completion queues and shared receive queues.

mod adapter;
pub mod cq;
pub mod qp;
mod receive;
mod send;
pub mod srq;

use firmware_model::Context;
use firmware_model::keys::{Access, Claim, KeyError, Keys, Segment};
use firmware_model::payload::Reader;

/// A queue's ring. The card reaches it through a key whose region starts at address 0.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub key: u32,
    pub pd: u32,
}

impl Buffer {
    #[inline]
    fn claim(self, access: Access) -> Claim {
        Claim {
            pd: Some(self.pd),
            qp: 0,
            access,
        }
    }

    #[inline]
    fn segment(self, offset: u64, length: usize) -> Segment {
        Segment {
            key: Some(self.key),
            address: offset,
            length: length as u32,
        }
    }

    #[inline]
    pub fn read(
        self,
        cx: &Context,
        keys: &Keys,
        offset: u64,
        data: &mut [u8],
    ) -> Result<(), KeyError> {
        keys.read(
            cx.memory,
            self.claim(Access::LOCAL_READ),
            self.key,
            offset,
            data,
        )
    }

    /// The guest sees the last word last.
    #[inline]
    pub fn write(
        self,
        cx: &Context,
        keys: &Keys,
        offset: u32,
        data: &[u8],
    ) -> Result<(), KeyError> {
        let target = [self.segment(offset.into(), data.len())];
        keys.scatter(
            cx.memory,
            self.claim(Access::LOCAL_WRITE),
            &target,
            0,
            Reader::of_bytes(data),
        )
    }
}
