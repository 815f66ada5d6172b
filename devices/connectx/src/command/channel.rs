//! The command queue: its slots, and the chains of mailbox blocks that hang from them.

use firmware_model::Context;
use firmware_model::contract::Check;
use firmware_model::hook::{Failures, Kind, Spoil, Step, Visitor};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};

use super::{OPCODES, describe};
use crate::ConnectX;
use crate::defs::*;

const PCI_CMD_XPORT: u8 = 7;
const BLOCK_DATA: usize = 512;
const BLOCK_NEXT: u64 = 560;
/// A slot holds this much of the input and of the output.
const IN_SLOT: usize = 16;
const MAILBOX_SIZES: std::ops::RangeInclusive<u32> = 8..=16 << 20;

/// Which command it is, and where its answer goes.
#[derive(Clone, Copy, Default)]
struct Slot {
    index: u32,
    address: u64,
    layout: CmdLayout,
}

impl Slot {
    fn opcode(&self) -> u16 {
        HeaderIn::read(&self.layout.input()).opcode()
    }

    fn name(&self) -> String {
        let opcode = self.opcode();
        describe(opcode).map_or_else(|| format!("{opcode:#x}"), |command| command.name.into())
    }
}

/// A command that has been read from its slot.
#[derive(Clone)]
pub struct Command {
    slot: Slot,
    input: Vec<u8>,
    /// A rule has decided that it fails.
    failure: Option<Status>,
}

impl Step for Command {
    fn kind(&self) -> Kind {
        Kind::Command
    }

    fn name(&self) -> String {
        self.slot.name()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let fields =
            describe(self.slot.opcode()).map_or(HeaderIn::FIELDS, |command| command.fields);
        layout::visit(fields, &mut self.input, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        Some(Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        self.failure = Status::of_spoil(how);
    }
}

/// An answer that has not yet been written.
#[derive(Clone)]
pub struct Reply {
    slot: Slot,
    output: Vec<u8>,
    has_event: bool,
}

impl Step for Reply {
    fn kind(&self) -> Kind {
        Kind::Reply
    }

    fn name(&self) -> String {
        self.slot.name()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let fields = describe(self.slot.opcode()).map_or(&[][..], |command| command.output);
        layout::visit(DeliveryOut::FIELDS, &mut self.slot.layout.0, visitor);
        layout::visit(HeaderOut::FIELDS, &mut self.output, visitor);
        layout::visit(fields, &mut self.output, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        Some(Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        self.output[0] = Status::of_spoil(how).map_or(self.output[0], |status| status.0);
    }
}

pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
    OPCODES.iter().flat_map(|&opcode| {
        let header = HeaderIn::default().with_opcode(opcode);
        let layout = CmdLayout::default().with_input(layout::zero_extended(&header.0));
        let (slot, mailbox) = (
            Slot {
                layout,
                ..Slot::default()
            },
            vec![0; 4096],
        );
        [
            Box::new(Command {
                slot,
                input: mailbox.clone(),
                failure: None,
            }) as _,
            Box::new(Reply {
                slot,
                output: mailbox,
                has_event: false,
            }) as _,
        ]
    })
}

/// Calls `visit` with the address of each block of a chain, and its share of `data`.
fn walk_chain(
    memory: &GuestMemory,
    mut block: u64,
    data: &mut [u8],
    mut visit: impl FnMut(u64, &mut [u8]) -> Result<(), DmaError>,
) -> Result<(), DmaError> {
    for chunk in data.chunks_mut(BLOCK_DATA) {
        visit(block, chunk)?;
        block = u64::from_be_bytes(memory.read_array(block.wrapping_add(BLOCK_NEXT))?);
    }
    Ok(())
}

fn read_input(memory: &GuestMemory, layout: &CmdLayout) -> Result<Vec<u8>, Delivery> {
    // The driver signs each slot, though it turns the checksums of mailbox blocks off.
    if *layout != layout.signed() {
        return Err(Delivery::SIGNAT_ERR);
    } else if layout.transport() != PCI_CMD_XPORT {
        return Err(Delivery::CMD_DESCR_ERR);
    } else if !MAILBOX_SIZES.contains(&layout.inlen()) {
        return Err(Delivery::IN_LENGTH_ERR);
    } else if !MAILBOX_SIZES.contains(&layout.outlen()) {
        return Err(Delivery::OUT_LENGTH_ERR);
    }
    let mut input = layout.input().to_vec();
    input.resize(layout.inlen() as usize, 0);
    let chained = input.get_mut(IN_SLOT..).unwrap_or_default();
    let read = walk_chain(memory, layout.in_ptr(), chained, |block, chunk| {
        memory.read(block, chunk)
    });
    read.map(|()| input).map_err(|_| Delivery::IN_PTR_ALIGN_ERR)
}

impl ConnectX {
    pub(crate) fn take_command(&mut self, cx: &mut Context, index: u32) {
        let address = self.segment.command_queue + u64::from(index) * CmdLayout::SIZE as u64;
        let object = format_args!("command slot {index}");
        if self.segment.busy_slots >> index & 1 == 1 {
            cx.violation(
                Check::CommandSlotReused,
                object,
                "it is rung again before its command has ended",
            );
        }
        let layout = match cx.memory.read_array(address).map(CmdLayout) {
            Ok(layout) if layout.owned_by_card() => layout,
            Ok(_) => {
                return cx.violation(
                    Check::DoorbellAhead,
                    object,
                    "it is rung before it is handed over",
                );
            }
            Err(error) => return cx.misuse(format_args!("cannot read {object}: {error}")),
        };
        if layout.reserved() != 0 {
            cx.violation(
                Check::ReservedBits,
                object,
                "the bytes after its type are not zero",
            );
        }
        self.segment.busy_slots |= 1 << index;
        let slot = Slot {
            index,
            address,
            layout: layout.with_status(Delivery::OK),
        };
        match read_input(cx.memory, &layout) {
            Ok(input) => {
                if let Some(command) = cx
                    .gate(Command {
                        slot,
                        input,
                        failure: None,
                    })
                    .passed()
                {
                    self.run_command(cx, &command);
                }
            }
            Err(status) => self.hand_back(
                cx,
                Slot {
                    layout: layout.with_status(status),
                    ..slot
                },
                true,
            ),
        }
    }

    pub(crate) fn run_command(&mut self, cx: &mut Context, command: &Command) {
        // The driver polls for the command that makes its command EQ, and expects no event for it.
        let (slot, has_event) = (
            command.slot,
            self.hca.eqs.subscriber(EventType::CMD).is_some(),
        );
        let outcome = match command.failure {
            Some(status) => Err(status.into()),
            None => self.execute(cx, &command.input),
        };
        let mut output = outcome.unwrap_or_else(|refusal: Refusal| {
            HeaderOut::default()
                .with_status(refusal.report(cx, slot.name()))
                .into()
        });
        output.resize(IN_SLOT.max(slot.layout.outlen() as usize), 0);
        if let Some(reply) = cx
            .gate(Reply {
                slot,
                output,
                has_event,
            })
            .passed()
        {
            self.write_reply(cx, reply);
        }
    }

    pub(crate) fn write_reply(
        &mut self,
        cx: &mut Context,
        Reply {
            mut slot,
            mut output,
            has_event,
        }: Reply,
    ) {
        let memory = cx.memory;
        let written = walk_chain(
            memory,
            slot.layout.out_ptr(),
            &mut output[IN_SLOT..],
            |block, chunk| memory.write(block, chunk),
        );
        if written.is_err() {
            slot.layout.set_status(Delivery::OUT_PTR_ALIGN_ERR);
        }
        slot.layout.set_output(layout::zero_extended(&output));
        self.hand_back(cx, slot, has_event);
    }

    fn hand_back(
        &mut self,
        cx: &mut Context,
        Slot {
            index,
            address,
            layout,
        }: Slot,
        has_event: bool,
    ) {
        self.segment.busy_slots &= !(1 << index);
        if let Err(error) = cx
            .memory
            .write(address, &layout.with_owned_by_card(false).0)
        {
            cx.misuse(format_args!("cannot write command slot {index}: {error}"));
        } else if has_event {
            self.hca
                .eqs
                .raise(cx, Eqe::of_type(EventType::CMD).with_cmd_vector(1 << index));
        }
    }
}
