//! The host command register, and the mailboxes that it points to.

use firmware_model::Context;
use firmware_model::hook::{Kind, Step, Visitor};
use firmware_model::layout::{self, Value, zero_extended};

use super::{WITH_IMMEDIATE_OUTPUT, describe, dispatch};
use crate::InfiniHost;
use crate::defs::*;

/// A command that has been taken from the HCR.
pub struct Command {
    hcr: Hcr,
    /// `None` if it could not be read.
    mailbox: Option<Vec<u8>>,
}

impl Step for Command {
    fn kind(&self) -> Kind {
        Kind::Command
    }

    fn name(&self) -> String {
        let opcode = self.hcr.opcode();
        describe(opcode).map_or_else(|| format!("{opcode:#x}"), |command| command.name.into())
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        layout::visit(Hcr::FIELDS, &mut self.hcr.0, visitor);
        if let Some((command, mailbox)) = describe(self.hcr.opcode()).zip(self.mailbox.as_mut()) {
            layout::visit(command.fields, mailbox, visitor);
        }
    }
}

impl InfiniHost {
    pub(crate) fn take_command(&mut self, cx: &mut Context) {
        let hcr = self.hcr;
        // A command that ends with an event frees the register for the next at once.
        self.hcr.set_go(!hcr.event());
        let has_mailbox = describe(hcr.opcode()).is_some_and(|command| command.size > 0);
        let mut mailbox = vec![0; if has_mailbox { MAILBOX_SIZE } else { 0 }];
        let mailbox = (!has_mailbox || cx.memory.read(hcr.in_param(), &mut mailbox).is_ok())
            .then_some(mailbox);
        if let Some(command) = cx.gate(Command { hcr, mailbox }).passed() {
            self.run_command(cx, &command);
        }
    }

    pub(crate) fn run_command(&mut self, cx: &mut Context, command: &Command) {
        let hcr = &command.hcr;
        let (status, out_param) = match self.execute(cx, command) {
            Ok(out_param) => (Status::OK, out_param),
            Err(refusal) => (refusal.report(cx, command.name()), 0),
        };
        if hcr.event() {
            let eqe = Eqe::default()
                .with_event_type(EventType::CMD)
                .with_token(hcr.token());
            self.hca
                .raise_event(cx, eqe.with_status(status).with_out_param(out_param));
        } else {
            self.hcr = hcr
                .with_out_param(out_param)
                .with_status(status)
                .with_go(false);
        }
    }

    /// Returns the immediate output.
    fn execute(
        &mut self,
        cx: &mut Context,
        Command { hcr, mailbox }: &Command,
    ) -> Result<u64, Refusal> {
        let name = describe(hcr.opcode()).map(|command| command.name);
        tracing::trace!(command = name, opcode = hcr.opcode());
        let output = dispatch(
            self,
            cx,
            hcr,
            hcr.opcode(),
            mailbox.as_ref().ok_or(Status::BAD_PARAM_ERR)?,
        )?;
        if name.is_some_and(|name| WITH_IMMEDIATE_OUTPUT.contains(&name)) {
            return Ok(u64::from_be_bytes(zero_extended(&output)));
        }
        require(output.is_empty() || cx.memory.write(hcr.out_param(), &output).is_ok())?;
        Ok(hcr.out_param())
    }
}
