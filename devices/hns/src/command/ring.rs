//! A ring of 32-byte descriptors, and its registers.

use firmware_model::memory::{DmaError, GuestMemory};

use crate::defs::*;

pub const RING_REGISTERS: u64 = 0x18;
const DESCRIPTOR_SIZE: usize = 32;
const DATA_SIZE: usize = DESCRIPTOR_SIZE - Header::SIZE;
/// In the depth register: the driver has stopped, and a reset may begin.
const READY_FOR_RESET: u32 = 1 << 16;
const MOST_DESCRIPTORS: u32 = 1 << 10;

/// The descriptors of one command.
#[derive(Clone, Copy, Default)]
pub struct Span {
    first: u32,
    count: u32,
    pub header: Header,
}

impl Span {
    /// After the first, the descriptors of these commands are all data.
    fn has_header(&self, position: u32) -> bool {
        position == 0
            || !matches!(
                self.header.opcode(),
                0x30..=0x32 | 0x34 | 0x41 | 0x42 | 0x1511 | 0x1512 | 0x1514 | 0x1515 | 0x1517
            )
    }

    fn data_offset(&self, position: u32) -> usize {
        if self.has_header(position) {
            Header::SIZE
        } else {
            0
        }
    }
}

/// Its registers: the base's two halves and the depth, and then the tail and the head, which lie a
/// word further on in a ring that the driver fills.
#[derive(Default)]
pub struct DescriptorRing<const TAIL: usize> {
    registers: [u32; 6],
    /// The descriptor after the last command that was read.
    taken: u32,
}

pub type CommandRing = DescriptorRing<4>;
pub type MessageRing = DescriptorRing<3>;

impl<const TAIL: usize> DescriptorRing<TAIL> {
    const DEPTH: usize = 2;
    const HEAD: usize = TAIL + 1;

    pub fn read(&self, offset: u64) -> u32 {
        self.registers[offset as usize / 4]
    }

    pub fn write(&mut self, offset: u64, value: u32) {
        self.registers[offset as usize / 4] = value;
        if offset as usize / 4 == Self::HEAD {
            self.taken = value;
        }
    }

    /// At least 1, though a ring of one entry can hold nothing.
    fn entries(&self) -> u32 {
        (u32::from(self.registers[Self::DEPTH] as u16) * 8).clamp(1, MOST_DESCRIPTORS)
    }

    fn after(&self, index: u32, count: u32) -> u32 {
        (index % self.entries() + count) % self.entries()
    }

    fn address(&self, index: u32) -> u64 {
        let [low, high, ..] = self.registers.map(u64::from);
        (high << 32 | low).wrapping_add(u64::from(index % self.entries()) * DESCRIPTOR_SIZE as u64)
    }
}

impl MessageRing {
    /// `false` if the ring is full or out of reach.
    pub fn post(&mut self, memory: &GuestMemory, message: FirmwareMessage) -> bool {
        let (tail, head) = (self.registers[Self::HEAD - 1], self.registers[Self::HEAD]);
        let is_posted =
            self.after(tail, 1) != head && memory.write(self.address(tail), &message.0).is_ok();
        self.registers[Self::HEAD - 1] = self.after(tail, is_posted.into());
        is_posted
    }
}

impl CommandRing {
    pub const TAIL_REGISTER: u64 = 0x10;

    pub fn allows_reset(&self) -> bool {
        let depth = self.registers[Self::DEPTH];
        depth == 0 || depth & READY_FOR_RESET != 0
    }

    /// For a driver that puts its next command in the place of one that was not answered.
    pub fn forget_unanswered(&mut self) {
        self.taken = self.registers[Self::HEAD];
    }

    /// All that the driver has added is one command. Returns where it lies, and its data.
    pub fn take(&mut self, memory: &GuestMemory) -> Result<Option<(Span, Vec<u8>)>, DmaError> {
        let first = self.after(self.taken, 0);
        self.taken = self.read(Self::TAIL_REGISTER);
        let count = self.after(self.taken, self.entries() - first);
        if count == 0 {
            return Ok(None);
        }
        let span = Span {
            first,
            count,
            header: Header(memory.read_array(self.address(first))?),
        };
        let mut data = Vec::with_capacity(DATA_SIZE);
        for position in 0..count {
            let descriptor: [u8; DESCRIPTOR_SIZE] =
                memory.read_array(self.address(first + position))?;
            data.extend(&descriptor[span.data_offset(position)..]);
        }
        Ok(Some((span, data)))
    }

    /// The answer takes the command's place. With no output, the command's data stays.
    pub fn answer(
        &mut self,
        memory: &GuestMemory,
        span: Span,
        status: Status,
        output: &[u8],
    ) -> Result<(), DmaError> {
        let mut rest = output.iter().copied();
        for position in 0..span.count {
            let address = self.address(span.first + position);
            let mut descriptor: [u8; DESCRIPTOR_SIZE] = memory.read_array(address)?;
            if span.has_header(position) {
                let header = Header::read(&descriptor).with_retval(status);
                descriptor[..Header::SIZE].copy_from_slice(&header.0);
            }
            if !output.is_empty() {
                descriptor[span.data_offset(position)..].fill_with(|| rest.next().unwrap_or(0));
            }
            memory.write(address, &descriptor)?;
        }
        self.registers[Self::HEAD] = self.after(span.first, span.count);
        Ok(())
    }
}
