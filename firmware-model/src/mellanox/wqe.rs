//! The segments of work requests.

use crate::ib::{Atomic, Extra, Operation, Remote};
use crate::keys::{Segment, Segments};
use crate::{codes, layout};

/// WQEs are made of segments of this many bytes, also called octwords.
pub const WQE_DS: usize = 16;
/// This key ends a scatter list.
const TERMINATE_SCATTER_LIST_LKEY: u32 = 0x100;

codes! {
    pub enum WqeOpcode: u8 {
        NOP = 0x00,
        SEND_INVAL = 0x01,
        RDMA_WRITE = 0x08,
        RDMA_WRITE_IMM = 0x09,
        SEND = 0x0a,
        SEND_IMM = 0x0b,
        LSO = 0x0e,
        RDMA_READ = 0x10,
        ATOMIC_CS = 0x11,
        ATOMIC_FA = 0x12,
        ATOMIC_MASKED_CS = 0x14,
        ATOMIC_MASKED_FA = 0x15,
        SET_PSV = 0x20,
        UMR = 0x25,
        TAG_MATCHING = 0x28,
    }
}

layout! {
    pub struct RaddrSeg[0x80] {
        raddr: u64 = 0x00;
        rkey: u32 = 0x40;
    }

    pub struct AtomicSeg[0x80] {
        swap_add: u64 = 0x00;
        compare: u64 = 0x40;
    }

    /// A pointer to data, or the header of inline data.
    pub struct DataSeg[0x80] {
        is_inline: bool = 0x00;
        byte_count: u32 = 0x01, 31;
        lkey: u32 = 0x20;
        addr: u64 = 0x40;
    }
}

impl WqeOpcode {
    /// For [`request_samples`](crate::ib::request_samples).
    pub fn sample(self) -> Option<(&'static str, bool)> {
        let is_remote = matches!(
            self,
            Self::RDMA_WRITE
                | Self::RDMA_WRITE_IMM
                | Self::RDMA_READ
                | Self::ATOMIC_CS
                | Self::ATOMIC_FA
                | Self::ATOMIC_MASKED_CS
                | Self::ATOMIC_MASKED_FA
        );
        Some((self.name()?, is_remote))
    }
}

impl DataSeg {
    #[inline]
    pub fn segment(&self) -> Segment {
        Segment {
            key: Some(self.lkey()),
            address: self.addr(),
            length: self.byte_count(),
        }
    }
}

/// The scatter list of a receive WQE.
#[inline]
pub fn scatter_list(list: &[u8]) -> Segments {
    let entries = list.as_chunks().0.iter().map(|&data| DataSeg(data));
    entries
        .take_while(|data| data.lkey() != TERMINATE_SCATTER_LIST_LKEY)
        .map(|data| data.segment())
        .collect()
}

/// Reads a send WQE, segment by segment. Each method gives `None` if the WQE makes no sense.
pub struct WqeReader<'a> {
    wqe: &'a [u8],
    at: usize,
}

impl<'a> WqeReader<'a> {
    #[inline]
    pub fn new(wqe: &'a [u8], at: usize) -> Self {
        Self { wqe, at }
    }

    #[inline]
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let segment = self.wqe.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(*segment)
    }

    #[inline]
    fn remote(&mut self) -> Option<Remote> {
        self.take().map(RaddrSeg).map(|seg| Remote {
            address: seg.raddr(),
            key: seg.rkey(),
        })
    }

    /// Reads the segments of a masked atomic on a word of `size` bytes.
    pub fn masked_atomic(&mut self, opcode: WqeOpcode, size: u8) -> Option<Operation> {
        let remote = self.remote()?;
        let mut operand = || match size {
            4 => self.take().map(u32::from_be_bytes).map(u64::from),
            8 => self.take().map(u64::from_be_bytes),
            _ => None,
        };
        let (first, second) = (operand()?, operand()?);
        let atomic = match opcode {
            WqeOpcode::ATOMIC_MASKED_FA => Atomic::MaskedFetchAdd {
                size,
                add: first,
                boundaries: second,
            },
            _ => Atomic::MaskedCompareSwap {
                size,
                swap: [first, operand()?],
                compare: [second, operand()?],
            },
        };
        self.at = self.at.next_multiple_of(WQE_DS);
        Some(Operation::Atomic(remote, atomic))
    }

    /// Reads the segments that `opcode` has before its data.
    #[inline]
    pub fn operation(&mut self, opcode: WqeOpcode, immediate: u32) -> Option<Operation> {
        let mut remote = || self.remote();
        Some(match opcode {
            WqeOpcode::SEND => Operation::Send(Extra::None),
            WqeOpcode::SEND_IMM => Operation::Send(Extra::Immediate(immediate)),
            WqeOpcode::SEND_INVAL => Operation::Send(Extra::Invalidate(immediate)),
            WqeOpcode::RDMA_WRITE => Operation::Write(remote()?, None),
            WqeOpcode::RDMA_WRITE_IMM => Operation::Write(remote()?, Some(immediate)),
            WqeOpcode::RDMA_READ => Operation::Read(remote()?),
            WqeOpcode::ATOMIC_FA => Operation::Atomic(
                remote()?,
                Atomic::FetchAdd(AtomicSeg(self.take()?).swap_add()),
            ),
            WqeOpcode::ATOMIC_CS => {
                let (remote, seg) = (remote()?, AtomicSeg(self.take()?));
                Operation::Atomic(
                    remote,
                    Atomic::CompareSwap {
                        compare: seg.compare(),
                        swap: seg.swap_add(),
                    },
                )
            }
            _ => return None,
        })
    }

    /// Appends the data segments from here to the end. Inline data stays in the ring, which keeps
    /// it until the WQE completes: `locate` is given its offset in the WQE and its length.
    #[inline]
    pub fn data<I: IntoIterator<Item = Segment>>(
        mut self,
        segments: &mut Segments,
        locate: impl Fn(usize, usize) -> Option<I>,
    ) -> Option<()> {
        const INLINE_HEADER: usize = 4;
        while let Some(data) = self.take().map(DataSeg) {
            if data.is_inline() {
                let (start, len) = (
                    self.at - DataSeg::SIZE + INLINE_HEADER,
                    data.byte_count() as usize & 0x3ff,
                );
                self.wqe.get(start..start + len)?;
                segments.extend(locate(start, len)?);
                self.at = (start + len).next_multiple_of(WQE_DS);
            } else {
                segments.push(data.segment());
            }
        }
        Some(())
    }
}
