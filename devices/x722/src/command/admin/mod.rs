//! The admin queues: a ring of commands for the firmware, and a ring of its events.

mod commands;

use firmware_model::Context;
use firmware_model::hook::Step;
use firmware_model::layout::Value;
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::message::{self, Firmware};

use crate::defs::*;
use crate::health::cause;
use crate::{Channel, X722};

/// Its origin is its index in the ring.
pub type Message = message::Message<u32>;

const LARGEST_BUFFER: u16 = 4096;

static FIRMWARE: Firmware = Firmware {
    channel: Channel::ADMIN.0,
    channels: Channel::CODES,
    opcodes: commands::OPCODES,
    describe: commands::describe,
    statuses: AdminStatus::CODES,
    tag: None,
    refuse: |refusal, cx, name| refusal.report::<AdminStatus>(cx, name).0,
};

pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
    Message::samples(&FIRMWARE, 0)
}

#[derive(Default)]
struct AdminRing {
    /// The base's two halves, the length, the head and the tail.
    registers: [u32; 5],
}

impl AdminRing {
    const HEAD: usize = 3;
    const TAIL: usize = 4;

    /// `None` while it is disabled.
    fn entries(&self) -> Option<u32> {
        let length = self.registers[2];
        Some(length & 0x3ff).filter(|&entries| entries > 0 && length >> 31 == 1)
    }

    fn address(&self, index: u32) -> u64 {
        let [low, high, ..] = self.registers.map(u64::from);
        (high << 32 | low).wrapping_add(u64::from(index) * Descriptor::SIZE as u64)
    }

    /// Writes a descriptor back, and moves the head past it.
    fn finish(
        &mut self,
        memory: &GuestMemory,
        index: u32,
        descriptor: Descriptor,
    ) -> Result<(), DmaError> {
        if let Some(entries) = self.entries() {
            memory.write(
                self.address(index),
                &descriptor.with_dd(true).with_cmp(true).0,
            )?;
            self.registers[Self::HEAD] = (index + 1) % entries;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Admin {
    /// For commands, and for events. Their registers alternate.
    rings: [AdminRing; 2],
    /// The head passes a command only once it is answered.
    next_command: u32,
    reports_link: bool,
}

impl Admin {
    pub fn read(&self, offset: u64) -> u32 {
        self.rings[(offset >> 7 & 1) as usize].registers[(offset >> 8) as usize]
    }

    pub fn write(&mut self, offset: u64, value: u32) {
        let (ring, register) = ((offset >> 7 & 1) as usize, (offset >> 8) as usize);
        self.rings[ring].registers[register] = value;
        if (ring, register) == (0, AdminRing::HEAD) {
            self.next_command = value & 0x3ff;
        }
    }

    fn take(&mut self, memory: &GuestMemory) -> Result<Option<Message>, DmaError> {
        let (ring, index) = (&self.rings[0], self.next_command);
        let Some(entries) = ring
            .entries()
            .filter(|entries| index != ring.registers[AdminRing::TAIL] % entries)
        else {
            return Ok(None);
        };
        let descriptor = Descriptor(memory.read_array(ring.address(index))?);
        let (address, size) = buffer(descriptor);
        let mut input = Vec::from(descriptor);
        input.resize(Descriptor::SIZE + size, 0);
        memory.read(address, &mut input[Descriptor::SIZE..])?;
        self.next_command = index.wrapping_add(1) % entries;
        Ok(Some(Message::new(
            &FIRMWARE,
            index,
            descriptor.opcode(),
            input,
        )))
    }

    fn answer(
        &mut self,
        memory: &GuestMemory,
        reply: &Message,
        output: &[u8],
    ) -> Result<(), DmaError> {
        let mut descriptor = Descriptor::read(&reply.input);
        let (address, size) = buffer(descriptor);
        if let Some((answer, contents)) = output.split_at_checked(Descriptor::SIZE) {
            memory.write(address, &contents[..contents.len().min(size)])?;
            descriptor.set_params(Descriptor::read(answer).params());
        }
        let descriptor = descriptor
            .with_retval(reply.status)
            .with_err(reply.status != 0);
        self.rings[0].finish(memory, reply.origin, descriptor)
    }
}

/// Its address and size.
fn buffer(descriptor: Descriptor) -> (u64, usize) {
    let address = u64::from(descriptor.addr_high()) << 32 | u64::from(descriptor.addr_low());
    let size = if descriptor.buf() {
        descriptor.datalen().min(LARGEST_BUFFER)
    } else {
        0
    };
    (address, size.into())
}

impl X722 {
    pub(crate) fn take_admin_commands(&mut self, cx: &mut Context) {
        loop {
            match self.admin.take(cx.memory) {
                Ok(Some(command)) => self.pass_admin_step(cx, command),
                Ok(None) => return,
                Err(error) => {
                    return cx.misuse(format_args!("cannot read an admin command: {error}"));
                }
            }
        }
    }

    fn pass_admin_step(&mut self, cx: &mut Context, message: Message) {
        if let Some(message) = cx.gate(message).passed() {
            self.take_admin_step(cx, message);
        }
    }

    /// Carries out a command or writes a reply, which the hook has let through.
    pub(crate) fn take_admin_step(&mut self, cx: &mut Context, message: Message) {
        let Some(output) = &message.output else {
            let reply = message.answer(cx, |cx, it| {
                commands::dispatch(self, cx, it.opcode, &it.input)
            });
            return self.pass_admin_step(cx, reply);
        };
        if let Err(error) = self.admin.answer(cx.memory, &message, output) {
            cx.misuse(format_args!(
                "cannot write the reply to {}: {error}",
                message.name()
            ));
        }
    }

    pub(crate) fn announce_link(&mut self, cx: &mut Context) {
        const GET_LINK_STATUS: u16 = 0x607;
        let event = Descriptor(self.link_status(cx).0).with_opcode(GET_LINK_STATUS);
        let ring = &mut self.admin.rings[1];
        let head = ring.registers[AdminRing::HEAD] & 0x3ff;
        if self.admin.reports_link
            && head != ring.registers[AdminRing::TAIL]
            && ring.finish(cx.memory, head, event).is_ok()
        {
            self.hca.interrupts.add_causes(cx, cause::ADMINQ);
        }
    }
}
