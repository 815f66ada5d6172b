//! The command queue: its slots, and the chains of mailbox blocks that hang from them.

use firmware_model::Context;
use firmware_model::hook::{Kind, Step, Visitor};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};

use super::describe;
use crate::ConnectX;
use crate::defs::*;

const PCI_CMD_XPORT: u8 = 7;
const BLOCK_DATA: usize = 512;
const BLOCK_NEXT: u64 = 560;
/// A slot holds this much of the input and of the output.
const IN_SLOT: usize = 16;
const MAILBOX_SIZES: std::ops::RangeInclusive<u32> = 8..=16 << 20;

/// A command that has been read from its slot.
pub struct Command {
    slot: u32,
    address: u64,
    layout: CmdLayout,
    input: Vec<u8>,
}

impl Step for Command {
    fn kind(&self) -> Kind {
        Kind::Command
    }

    fn name(&self) -> String {
        let opcode = HeaderIn::read(&self.input).opcode();
        describe(opcode).map_or_else(|| format!("{opcode:#x}"), |command| command.name.into())
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let described = describe(HeaderIn::read(&self.input).opcode());
        layout::visit(
            described.map_or(HeaderIn::FIELDS, |command| command.fields),
            &mut self.input,
            visitor,
        );
    }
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
    if layout.transport() != PCI_CMD_XPORT {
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
    pub(crate) fn take_command(&mut self, cx: &mut Context, slot: u32) {
        let address = self.segment.command_queue + u64::from(slot) * CmdLayout::SIZE as u64;
        let layout = match cx.memory.read_array(address).map(CmdLayout) {
            Ok(layout) if layout.owned_by_card() => layout,
            Ok(_) => {
                return cx.misuse(format_args!(
                    "a doorbell for command slot {slot}, which the driver owns"
                ));
            }
            Err(error) => {
                return cx.misuse(format_args!("cannot read command slot {slot}: {error}"));
            }
        };
        let mut command = Command {
            slot,
            address,
            layout,
            input: Vec::new(),
        };
        match read_input(cx.memory, &layout) {
            Ok(input) => command.input = input,
            Err(status) => return self.hand_back(cx, &command, layout.with_status(status), true),
        }
        if let Some(command) = cx.gate(command).passed() {
            self.run_command(cx, &command);
        }
    }

    pub(crate) fn run_command(&mut self, cx: &mut Context, command: &Command) {
        // The driver polls for the command that makes its command EQ, and expects no event for it.
        let had_eq = self.hca.eqs.subscriber(EventType::CMD).is_some();
        let mut output = self.execute(cx, &command.input).unwrap_or_else(|refusal| {
            HeaderOut::default()
                .with_status(refusal.report(cx, command.name()))
                .into()
        });
        let (memory, layout) = (cx.memory, command.layout);
        output.resize(IN_SLOT.max(layout.outlen() as usize), 0);
        let written = walk_chain(
            memory,
            layout.out_ptr(),
            &mut output[IN_SLOT..],
            |block, chunk| memory.write(block, chunk),
        );
        let status = if written.is_ok() {
            Delivery::OK
        } else {
            Delivery::OUT_PTR_ALIGN_ERR
        };
        self.hand_back(
            cx,
            command,
            layout
                .with_output(layout::zero_extended(&output))
                .with_status(status),
            had_eq,
        );
    }

    fn hand_back(
        &mut self,
        cx: &mut Context,
        command: &Command,
        layout: CmdLayout,
        with_event: bool,
    ) {
        if let Err(error) = cx
            .memory
            .write(command.address, &layout.with_owned_by_card(false).0)
        {
            cx.misuse(format_args!(
                "cannot write command slot {}: {error}",
                command.slot
            ));
        } else if with_event {
            let eqe = Eqe::default()
                .with_event_type(EventType::CMD)
                .with_cmd_vector(1 << command.slot);
            self.hca.eqs.raise(cx, eqe);
        }
    }
}
