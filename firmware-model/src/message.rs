//! A command, and then its reply, as a step: for cards that have several firmwares.

use crate::Context;
use crate::command::{Described, Outcome, Reason, Refusal};
use crate::hook::{Failures, Kind, Label, Spoil, Step, Visitor, expose};
use crate::layout::{self, Codes};

/// One of a card's sets of commands.
pub struct Firmware {
    /// Its number among `channels`, by which rules tell it from the others.
    pub channel: u8,
    pub channels: Codes,
    pub opcodes: &'static [u16],
    pub describe: fn(u16) -> Option<Described>,
    /// Success comes first, and then the failure that rules get by default.
    pub statuses: Codes,
    /// What the driver calls [`Message::tag`], if it uses one.
    pub tag: Option<&'static str>,
    /// Reports the refusal of a named command, and gives its status.
    pub refuse: fn(Refusal, &mut Context, String) -> u16,
}

/// `O` is the card's own record of where the reply must go.
#[derive(Clone)]
pub struct Message<O> {
    firmware: &'static Firmware,
    pub origin: O,
    pub opcode: u16,
    pub input: Vec<u8>,
    /// `None` until the command has been carried out.
    pub output: Option<Vec<u8>>,
    /// Before that, anything but success is the failure that a rule has chosen.
    pub status: u16,
    /// By which the driver matches the reply to its command.
    pub tag: u16,
}

impl<O: Clone + Send + 'static> Message<O> {
    pub fn new(firmware: &'static Firmware, origin: O, opcode: u16, input: Vec<u8>) -> Self {
        Self {
            firmware,
            origin,
            opcode,
            input,
            output: None,
            status: firmware.statuses[0].1 as u16,
            tag: 0,
        }
    }

    pub fn with_tag(self, tag: u16) -> Self {
        Self { tag, ..self }
    }

    pub fn samples(firmware: &'static Firmware, origin: O) -> impl Iterator<Item = Box<dyn Step>> {
        const ROOM: usize = 2048;
        firmware.opcodes.iter().flat_map(move |&opcode| {
            let command = Self::new(firmware, origin.clone(), opcode, vec![0; ROOM]);
            let reply = Self {
                output: Some(vec![0; ROOM]),
                ..command.clone()
            };
            [Box::new(command) as _, Box::new(reply) as _]
        })
    }

    /// Turns the command into its reply. It is not carried out if a rule has failed it.
    pub fn answer(
        mut self,
        cx: &mut Context,
        carry_out: impl FnOnce(&mut Context, &Self) -> Outcome,
    ) -> Self {
        let outcome = if u64::from(self.status) == self.firmware.statuses[0].1 {
            carry_out(cx, &self)
        } else {
            Err(Reason::Status(self.status).into())
        };
        self.output = Some(outcome.unwrap_or_else(|refusal| {
            self.status = (self.firmware.refuse)(refusal, cx, self.name());
            Vec::new()
        }));
        self
    }
}

impl<O: Send + 'static> Step for Message<O> {
    fn kind(&self) -> Kind {
        if self.output.is_some() {
            Kind::Reply
        } else {
            Kind::Command
        }
    }

    fn name(&self) -> String {
        (self.firmware.describe)(self.opcode).map_or_else(
            || format!("{:#x}", self.opcode),
            |command| command.name.into(),
        )
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let firmware = self.firmware;
        let label = Label {
            name: "channel",
            bits: 8,
            codes: firmware.channels,
            is_fixed: true,
        };
        visitor(label, &mut firmware.channel.into());
        let (fields, output_fields) = (firmware.describe)(self.opcode)
            .map_or((&[][..], &[][..]), |it| (it.fields, it.output));
        let Some(output) = &mut self.output else {
            return layout::visit(fields, &mut self.input, visitor);
        };
        let label = Label {
            name: "status",
            bits: 16,
            codes: firmware.statuses,
            is_fixed: false,
        };
        let mut status = self.status.into();
        visitor(label, &mut status);
        self.status = status as u16;
        if let Some(name) = firmware.tag {
            expose(visitor, name, &mut self.tag);
        }
        layout::visit(output_fields, output, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        let codes = &self.firmware.statuses[1..];
        Some(Failures {
            codes,
            default: codes[0].1,
        })
    }

    fn spoil(&mut self, how: Spoil) {
        if let Spoil::Fail(code) = how {
            self.status = code as u16;
        }
    }
}
