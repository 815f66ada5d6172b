//! How commands reach the firmwares, and how their replies get back.

use firmware_model::Context;
use firmware_model::hook::Step;
use firmware_model::layout::zero_extended;
use firmware_model::memory::{DmaError, GuestMemory};

use super::firmwares::{Channel, Message, hwrm_message, rcfw_message};
use super::limits::LONGEST_REQUEST;
use super::{hwrm, rcfw};
use crate::NetXtreme;
use crate::defs::*;
use crate::events::Notice;
use crate::registers::HWRM_WINDOW_SIZE;

const SHORT_SIGNATURE: u16 = 0x4321;
const SHORTEST_RESPONSE: usize = 16;
const TLV_DISCRIMINATOR: u16 = 0x8000;
const SLOT: usize = 16;

pub struct Mailboxes {
    pub window: [u8; HWRM_WINDOW_SIZE as usize],
    cmdq: CmdqInit,
    consumer: u32,
}

impl Default for Mailboxes {
    fn default() -> Self {
        Self {
            window: [0; _],
            cmdq: CmdqInit::default().with_creq_ring_id(NO_RING),
            consumer: 0,
        }
    }
}

impl Mailboxes {
    pub fn creq(&self) -> u16 {
        self.cmdq.creq_ring_id()
    }

    pub fn write_cmdq(&mut self, offset: usize, data: &[u8]) {
        self.cmdq.0[offset..][..data.len()].copy_from_slice(data);
        if self.cmdq.is_first() {
            self.cmdq.set_is_first(false);
            self.consumer = 0;
        }
    }

    fn hwrm_request(&self, memory: &GuestMemory) -> Result<Vec<u8>, DmaError> {
        let short = ShortRequest::read(&self.window);
        if short.signature() != SHORT_SIGNATURE {
            return Ok(self.window.into());
        }
        let mut request = vec![0; short.size().min(LONGEST_REQUEST).into()];
        memory
            .read(short.req_addr(), &mut request)
            .map(|()| request)
    }

    fn next_slot(&mut self, memory: &GuestMemory) -> Result<[u8; SLOT], DmaError> {
        let address = self
            .cmdq
            .cmdq_pbl()
            .wrapping_add(u64::from(self.consumer) * SLOT as u64);
        self.consumer = (self.consumer + 1) % self.cmdq.cmdq_size();
        memory.read_array(address)
    }

    /// The queue is one piece of memory, and its producer index runs past its end.
    fn next_rcfw_command(&mut self, memory: &GuestMemory) -> Result<Option<Vec<u8>>, DmaError> {
        let size = self.cmdq.cmdq_size();
        let posted = (self.cmdq.prod_idx() + size - self.consumer % size.max(1))
            .checked_rem(size)
            .unwrap_or(0);
        if posted == 0 {
            return Ok(None);
        }
        let first = self.next_slot(memory)?;
        let (mut command, slots) = match TlvHeader(first) {
            header if header.cmd_discr() == TLV_DISCRIMINATOR => (Vec::new(), header.total_size()),
            _ => (first.to_vec(), CmdqBase(first).cmd_size()),
        };
        for _ in 1..posted.min(slots.into()) {
            command.extend(self.next_slot(memory)?);
        }
        Ok(Some(command))
    }
}

impl NetXtreme {
    pub(crate) fn take_hwrm_command(&mut self, cx: &mut Context) {
        match self.mailboxes.hwrm_request(cx.memory) {
            Ok(request) => self.pass(cx, hwrm_message(request)),
            Err(error) => cx.misuse(format_args!("cannot read an HWRM request: {error}")),
        }
    }

    pub(crate) fn take_rcfw_commands(&mut self, cx: &mut Context) {
        loop {
            match self.mailboxes.next_rcfw_command(cx.memory) {
                Ok(Some(command)) => self.pass(cx, rcfw_message(command)),
                Ok(None) => return,
                Err(error) => return cx.misuse(format_args!("cannot read the CMDQ: {error}")),
            }
        }
    }

    fn pass(&mut self, cx: &mut Context, message: Message) {
        if let Some(message) = cx.gate(message).passed() {
            self.take_step(cx, message);
        }
    }

    /// Carries out a command or writes a reply, which the hook has let through.
    pub(crate) fn take_step(&mut self, cx: &mut Context, mut message: Message) {
        let Some(output) = message.output.take() else {
            return self.execute(cx, message);
        };
        let written = match message.origin {
            Channel::HWRM => self.write_hwrm_reply(cx, &message, output),
            _ => self.write_rcfw_reply(cx, &message, output),
        };
        if let Err(error) = written {
            cx.misuse(format_args!(
                "cannot write the reply to {}: {error}",
                message.name()
            ));
        }
    }

    fn execute(&mut self, cx: &mut Context, command: Message) {
        let reply = command.answer(cx, |cx, command| match command.origin {
            Channel::HWRM => hwrm::dispatch(self, cx, command.opcode, &command.input),
            _ => rcfw::dispatch(self, cx, command.opcode, &command.input),
        });
        self.pass(cx, reply);
    }

    /// The driver waits for the length in the header, and then for a 1 in the last byte.
    fn write_hwrm_reply(
        &mut self,
        cx: &mut Context,
        message: &Message,
        mut output: Vec<u8>,
    ) -> Result<(), DmaError> {
        let request = Request::read(&message.input);
        output.resize(output.len().max(SHORTEST_RESPONSE) - 1, 0);
        output.push(1);
        let header = Response::default()
            .with_error_code(HwrmStatus(message.status))
            .with_req_type(request.req_type())
            .with_seq_id(message.tag)
            .with_resp_len(output.len() as u16);
        cx.memory.write(
            request.resp_addr().wrapping_add(Response::SIZE as u64),
            &output[Response::SIZE..],
        )?;
        cx.memory.write(request.resp_addr(), &header.0)?;
        if request.cmpl_ring() != NO_RING {
            let entry = HwrmDone::default().with_sequence_id(message.tag);
            self.hca.notices.write(
                cx,
                &Notice::new(request.cmpl_ring(), NoticeType::HWRM_DONE, &entry.0),
            );
        }
        Ok(())
    }

    fn write_rcfw_reply(
        &mut self,
        cx: &mut Context,
        message: &Message,
        mut output: Vec<u8>,
    ) -> Result<(), DmaError> {
        let command = CmdqBase::read(&message.input);
        if command.resp_size() > 0 {
            output.truncate(usize::from(command.resp_size()) * SLOT);
            cx.memory
                .write(command.resp_addr(), &std::mem::take(&mut output))?;
        }
        let entry = CreqReply(zero_extended(&output))
            .with_status(RcfwStatus(message.status))
            .with_cookie(message.tag)
            .with_event(command.opcode());
        // Replies and QP errors are entries of one type.
        let notice = Notice::new(
            self.mailboxes.creq(),
            NoticeType::QP_ERROR_NOTIFICATION,
            &entry.0,
        );
        self.hca.notices.write(cx, &notice);
        Ok(())
    }
}
