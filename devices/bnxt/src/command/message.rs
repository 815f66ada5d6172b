//! A command of either firmware, and then its reply, as a step.

use firmware_model::hook::{Failures, Kind, Label, Spoil, Step, Visitor, expose};
use firmware_model::layout::{self, Value};
use firmware_model::{codes, layout::Codes};

use super::{hwrm, rcfw};
use crate::defs::*;

codes! {
    pub enum Channel: u8 {
        HWRM = 0,
        RCFW = 1,
    }
}

#[derive(Clone)]
pub struct Message {
    pub(super) channel: Channel,
    pub(super) input: Vec<u8>,
    /// `None` until the command has been carried out.
    pub(super) output: Option<Vec<u8>>,
    /// Before that, anything but zero is the failure that a rule has chosen.
    pub(super) status: u16,
    /// By which the driver matches the reply to its command.
    pub(super) tag: u16,
}

impl Message {
    pub(super) fn new(channel: Channel, input: Vec<u8>) -> Self {
        let tag = match channel {
            Channel::HWRM => Request::read(&input).seq_id(),
            _ => CmdqBase::read(&input).cookie(),
        };
        Self {
            channel,
            input,
            output: None,
            status: 0,
            tag,
        }
    }

    pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
        const ROOM: usize = 512;
        [
            (Channel::HWRM, hwrm::OPCODES),
            (Channel::RCFW, rcfw::OPCODES),
        ]
        .into_iter()
        .flat_map(|(channel, opcodes)| {
            opcodes.iter().flat_map(move |opcode| {
                let command = Self::new(
                    channel,
                    layout::zero_extended::<ROOM>(&opcode.to_le_bytes()).into(),
                );
                let reply = Self {
                    output: Some(vec![0; ROOM]),
                    ..command.clone()
                };
                [Box::new(command) as _, Box::new(reply) as _]
            })
        })
    }

    pub(super) fn opcode(&self) -> u16 {
        match self.channel {
            Channel::HWRM => Request::read(&self.input).req_type(),
            _ => CmdqBase::read(&self.input).opcode().into(),
        }
    }

    fn described(&self) -> Option<Described> {
        match self.channel {
            Channel::HWRM => hwrm::describe(self.opcode()),
            _ => rcfw::describe(self.opcode()),
        }
    }

    fn statuses(&self) -> Codes {
        match self.channel {
            Channel::HWRM => HwrmStatus::CODES,
            _ => RcfwStatus::CODES,
        }
    }
}

impl Step for Message {
    fn kind(&self) -> Kind {
        if self.output.is_some() {
            Kind::Reply
        } else {
            Kind::Command
        }
    }

    fn name(&self) -> String {
        self.described().map_or_else(
            || format!("{:#x}", self.opcode()),
            |command| command.name.into(),
        )
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        let label = Label {
            name: "channel",
            bits: 8,
            codes: Channel::CODES,
            is_fixed: true,
        };
        visitor(label, &mut self.channel.0.into());
        let (fields, output_fields) = self
            .described()
            .map_or((&[][..], &[][..]), |it| (it.fields, it.output));
        let (codes, mut status) = (self.statuses(), self.status.into());
        let Some(output) = &mut self.output else {
            return layout::visit(fields, &mut self.input, visitor);
        };
        visitor(
            Label {
                name: "status",
                bits: 16,
                codes,
                is_fixed: false,
            },
            &mut status,
        );
        self.status = status as u16;
        expose(
            visitor,
            if self.channel == Channel::HWRM {
                "seq_id"
            } else {
                "cookie"
            },
            &mut self.tag,
        );
        layout::visit(output_fields, output, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        Some(Failures {
            codes: &self.statuses()[1..],
            default: HwrmStatus::FAIL.0.into(),
        })
    }

    fn spoil(&mut self, how: Spoil) {
        if let Spoil::Fail(code) = how {
            self.status = code as u16;
        }
    }
}
