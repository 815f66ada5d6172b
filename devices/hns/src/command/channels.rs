//! How commands reach the firmwares, and how their replies get back.

use firmware_model::hook::Step;
use firmware_model::layout::Value;
use firmware_model::memory::DmaError;
use firmware_model::message::{self, Firmware};
use firmware_model::{Context, codes};
use rustc_hash::FxHashMap;

use super::ring::{CommandRing, MessageRing, Span};
use super::statistics::Reported;
use super::{limits, mailbox, nic, roce};
use crate::Hns;
use crate::defs::*;
use crate::events::Event;

codes! {
    pub enum Channel: u8 {
        NIC = 0,
        ROCE = 1,
        MAILBOX = 2,
    }
}

#[derive(Clone, Copy)]
pub enum Origin {
    Ring(Channel, Span),
    Mailbox(PostMailbox),
}

pub type Message = message::Message<Origin>;

static NIC: Firmware = Firmware {
    channel: Channel::NIC.0,
    channels: Channel::CODES,
    opcodes: nic::OPCODES,
    describe: nic::describe,
    statuses: Status::CODES,
    tag: None,
    refuse: |refusal, cx, name| refusal.report::<Status>(cx, name).0,
};

static ROCE: Firmware = Firmware {
    channel: Channel::ROCE.0,
    opcodes: roce::OPCODES,
    describe: roce::describe,
    ..NIC
};

static MAILBOX: Firmware = Firmware {
    channel: Channel::MAILBOX.0,
    channels: Channel::CODES,
    opcodes: mailbox::OPCODES,
    describe: mailbox::describe,
    statuses: MailboxStatus::CODES,
    tag: Some("token"),
    refuse: |refusal, cx, name| refusal.report::<MailboxStatus>(cx, name).0,
};

pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
    let origin = Origin::Mailbox(PostMailbox::default());
    [&NIC, &ROCE, &MAILBOX]
        .into_iter()
        .flat_map(move |firmware| Message::samples(firmware, origin))
}

/// A command from a ring, as its action sees it.
pub struct Request<'a> {
    pub header: Header,
    pub data: &'a [u8],
}

#[derive(Default)]
pub struct Channels {
    pub nic: CommandRing,
    pub roce: CommandRing,
    pub messages: MessageRing,
    /// That of the last mailbox whose caller polls.
    pub(super) mailbox: MailboxState,
    /// What the driver last wrote with each command, for each thing that it sets.
    settings: FxHashMap<(u16, u8), Vec<u8>>,
    pub(super) reported: Reported,
}

impl Channels {
    /// For a setting that only reads back.
    pub(super) fn keep(&mut self, request: &Request) -> Outcome {
        self.keep_for(0, request)
    }

    pub(super) fn keep_for(&mut self, which: u8, &Request { header, data }: &Request) -> Outcome {
        let key = (header.opcode(), which);
        if header.is_read() {
            let kept = self.settings.get(&key);
            return Ok(kept.map_or(Data::default().into(), Vec::clone));
        }
        self.settings.insert(key, data.into());
        done()
    }

    fn ring(&mut self, channel: Channel) -> &mut CommandRing {
        if channel == Channel::NIC {
            &mut self.nic
        } else {
            &mut self.roce
        }
    }
}

impl Hns {
    pub(crate) fn write_ring(
        &mut self,
        cx: &mut Context,
        channel: Channel,
        offset: u64,
        value: u32,
    ) {
        let ring = self.channels.ring(channel);
        ring.write(offset, value);
        if offset != CommandRing::TAIL_REGISTER {
            return;
        } else if channel == Channel::ROCE {
            ring.forget_unanswered();
        }
        let firmware = if channel == Channel::NIC { &NIC } else { &ROCE };
        match ring.take(cx.memory) {
            Ok(Some((span, data))) => {
                let origin = Origin::Ring(channel, span);
                self.pass(
                    cx,
                    Message::new(firmware, origin, span.header.opcode(), data),
                );
            }
            Ok(None) => {}
            Err(error) => cx.misuse(format_args!("cannot read a {channel:?} command: {error}")),
        }
    }

    pub(super) fn post_mailbox(&mut self, cx: &mut Context, post: PostMailbox) -> Outcome {
        let opcode = post.cmd().into();
        let mut input = Vec::from(Tag::default().with_tag(post.tag()));
        input.resize(mailbox::describe(opcode).map_or(Tag::SIZE, |it| it.size), 0);
        let contents = &mut input[Tag::SIZE..];
        // A QP's context and its mask each have a size that depends on the chip.
        let (place, size) = match contents.len() {
            len if len == 2 * Qpc::SIZE => (Qpc::SIZE, limits::qpc_size(self.revision())),
            len => (len.max(1), len),
        };
        for (part, address) in contents.chunks_mut(place).zip([0, size as u64]) {
            let address = post.in_param().wrapping_add(address);
            require(cx.memory.read(address, &mut part[..size]).is_ok())?;
        }
        if !post.event_en() {
            self.channels.mailbox = MailboxState::default().with_hw_run(true);
        }
        let command = Message::new(&MAILBOX, Origin::Mailbox(post), opcode, input);
        self.pass(cx, command.with_tag(post.token()));
        done()
    }

    fn pass(&mut self, cx: &mut Context, message: Message) {
        if let Some(message) = cx.gate(message).passed() {
            self.take_step(cx, message);
        }
    }

    /// Carries out a command or writes a reply, which the hook has let through.
    pub(crate) fn take_step(&mut self, cx: &mut Context, message: Message) {
        let Some(output) = &message.output else {
            let reply = message.answer(cx, |cx, command| self.dispatch(cx, command));
            return self.pass(cx, reply);
        };
        let written = match message.origin {
            Origin::Ring(channel, span) => {
                self.channels
                    .ring(channel)
                    .answer(cx.memory, span, Status(message.status), output)
            }
            Origin::Mailbox(post) => self.answer_mailbox(cx, post, &message, output),
        };
        if let Err(error) = written {
            cx.misuse(format_args!(
                "cannot write the reply to {}: {error}",
                message.name()
            ));
        }
    }

    fn dispatch(&mut self, cx: &mut Context, command: &Message) -> Outcome {
        let (opcode, data) = (command.opcode, &command.input);
        let Origin::Ring(channel, Span { header, .. }) = command.origin else {
            return mailbox::dispatch(self, cx, opcode, data);
        };
        let dispatch = if channel == Channel::NIC {
            nic::dispatch
        } else {
            roce::dispatch
        };
        dispatch(self, cx, &Request { header, data }, opcode, data)
    }

    fn answer_mailbox(
        &mut self,
        cx: &mut Context,
        post: PostMailbox,
        reply: &Message,
        output: &[u8],
    ) -> Result<(), DmaError> {
        cx.memory.write(post.out_param(), output)?;
        let status = reply.status as u8;
        if post.event_en() {
            let aeqe = Aeqe::default()
                .with_event_type(EventType::MB)
                .with_token(reply.tag)
                .with_status(status);
            self.hca.events.write(cx, Event::Asynchronous(aeqe));
        } else {
            self.channels.mailbox = MailboxState::default().with_complete(status);
        }
        Ok(())
    }
}
