//! The host command register, and the mailboxes that it points to.

use firmware_model::Context;
use firmware_model::contract::Check;
use firmware_model::hook::{Failures, Kind, Spoil, Step, Visitor};
use firmware_model::layout::{self, Value, zero_extended};

use super::{OPCODES, WITH_IMMEDIATE_OUTPUT, describe, dispatch, objects};
use crate::InfiniHost;
use crate::defs::*;

/// Collects the dwords of a command: in the HCR, or in the command doorbell.
#[derive(Default)]
pub struct CommandRegister {
    pub hcr: Hcr,
    /// A bit for each dword written since the last command.
    written: u8,
}

impl CommandRegister {
    /// Returns the command, if this dword starts it.
    pub fn write(&mut self, cx: &mut Context, index: usize, dword: [u8; 4]) -> Option<Hcr> {
        if self.hcr.go() {
            cx.violation(
                Check::CommandSlotReused,
                "HCR",
                "it is written while its go bit is set",
            );
        } else if self.written >> index & 1 == 1 {
            cx.violation(
                Check::CommandsInterleaved,
                "HCR",
                format_args!("dword {index} is written twice for one command"),
            );
        }
        self.hcr.0.as_chunks_mut().0[index] = dword;
        self.written |= 1 << index;
        let (hcr, is_last) = (self.hcr, (index + 1) * 4 == Hcr::SIZE);
        if is_last {
            self.written = 0;
            // A command that ends with an event frees the register for the next at once.
            self.hcr.set_go(hcr.go() && !hcr.event());
        }
        (is_last && hcr.go()).then_some(hcr)
    }
}

fn name(hcr: &Hcr) -> String {
    let opcode = hcr.opcode();
    describe(opcode).map_or_else(|| format!("{opcode:#x}"), |command| command.name.into())
}

/// A command that has been taken from the HCR.
#[derive(Clone)]
pub struct Command {
    hcr: Hcr,
    mailbox: Vec<u8>,
    /// Its mailbox could not be read, or a rule has decided that it fails.
    failure: Option<Status>,
}

impl Step for Command {
    fn kind(&self) -> Kind {
        Kind::Command
    }

    fn name(&self) -> String {
        name(&self.hcr)
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let fields = describe(self.hcr.opcode()).map_or(&[][..], |command| command.fields);
        layout::visit(Hcr::FIELDS, &mut self.hcr.0, visitor);
        layout::visit(fields, &mut self.mailbox, visitor);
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
    /// With its status, and its immediate output or where the mailbox goes.
    hcr: Hcr,
    mailbox: Vec<u8>,
}

impl Step for Reply {
    fn kind(&self) -> Kind {
        Kind::Reply
    }

    fn name(&self) -> String {
        name(&self.hcr)
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let fields = describe(self.hcr.opcode()).map_or(&[][..], |command| command.output);
        layout::visit(HcrOut::FIELDS, &mut self.hcr.0, visitor);
        layout::visit(fields, &mut self.mailbox, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        Some(Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        self.hcr
            .set_status(Status::of_spoil(how).unwrap_or(self.hcr.status()));
    }
}

pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
    OPCODES.iter().flat_map(|&opcode| {
        let (hcr, mailbox) = (Hcr::default().with_opcode(opcode), vec![0; MAILBOX_SIZE]);
        [
            Box::new(Command {
                hcr,
                mailbox: mailbox.clone(),
                failure: None,
            }) as _,
            Box::new(Reply { hcr, mailbox }) as _,
        ]
    })
}

impl InfiniHost {
    pub(crate) fn take_command(&mut self, cx: &mut Context, hcr: Hcr) {
        if hcr.reserved() != 0 {
            cx.violation(
                Check::ReservedBits,
                "HCR",
                "the bits after its token are not zero",
            );
        }
        let has_mailbox = describe(hcr.opcode()).is_some_and(|command| command.size > 0);
        let mut mailbox = vec![0; if has_mailbox { MAILBOX_SIZE } else { 0 }];
        let is_unreadable = has_mailbox && cx.memory.read(hcr.in_param(), &mut mailbox).is_err();
        let failure = is_unreadable.then_some(Status::BAD_PARAM_ERR);
        if let Some(command) = cx
            .gate(Command {
                hcr,
                mailbox,
                failure,
            })
            .passed()
        {
            self.run_command(cx, &command);
        }
    }

    pub(crate) fn run_command(&mut self, cx: &mut Context, command: &Command) {
        let reply = self.execute(cx, command).unwrap_or_else(|refusal| Reply {
            hcr: command.hcr.with_status(refusal.report(cx, command.name())),
            mailbox: Vec::new(),
        });
        if let Some(reply) = cx.gate(reply).passed() {
            self.write_reply(cx, &reply);
        }
    }

    fn execute(
        &mut self,
        cx: &mut Context,
        Command {
            hcr,
            mailbox,
            failure,
        }: &Command,
    ) -> Result<Reply, Refusal> {
        failure.map_or(Ok(()), Err)?;
        let output = dispatch(self, cx, hcr, hcr.opcode(), mailbox)?;
        let name = describe(hcr.opcode()).map_or("", |command| command.name);
        objects::account(cx, name, hcr, mailbox);
        let hcr = hcr.with_status(Status::OK);
        Ok(match WITH_IMMEDIATE_OUTPUT.contains(&name) {
            true => Reply {
                hcr: hcr.with_out_param(u64::from_be_bytes(zero_extended(&output))),
                mailbox: Vec::new(),
            },
            false => Reply {
                hcr,
                mailbox: output,
            },
        })
    }

    pub(crate) fn write_reply(&mut self, cx: &mut Context, Reply { hcr, mailbox }: &Reply) {
        let is_written = mailbox.is_empty() || cx.memory.write(hcr.out_param(), mailbox).is_ok();
        let status = if is_written {
            hcr.status()
        } else {
            Status::BAD_PARAM_ERR
        };
        if hcr.event() {
            let eqe = Eqe::of_type(EventType::CMD).with_token(hcr.token());
            self.hca
                .raise_event(cx, eqe.with_status(status).with_out_param(hcr.out_param()));
        } else {
            self.register.hcr = hcr.with_status(status).with_go(false);
        }
    }
}
