//! The control QP: the ring of the RDMA engine's commands, which complete on CQ 0.

mod commands;
pub mod resources;

use firmware_model::Context;
use firmware_model::backlog::Backlog;
use firmware_model::hook::Step;
use firmware_model::iwarp::Engine;
use firmware_model::layout::Value;
use firmware_model::message::{self, Firmware};

use crate::defs::*;
use crate::ring::{Place, Ring};
use crate::{Channel, Job, X722};

const CCQ: u32 = 0;
const MANAGE_QUAD_HASH_TABLE_ENTRY: u16 = 0x25;
const DONE: u32 = 1;
const ERROR: u32 = 1 << 31;
const MAJ_ERROR: u16 = 0xffff;

/// A command's index in the ring.
#[derive(Clone, Copy)]
pub struct Slot(u32);

pub type Message = message::Message<Slot>;

static FIRMWARE: Firmware = Firmware {
    channel: Channel::CQP.0,
    channels: Channel::CODES,
    opcodes: commands::OPCODES,
    describe: commands::describe,
    statuses: CqpStatus::CODES,
    tag: None,
    refuse: |refusal, cx, name| refusal.report::<CqpStatus>(cx, name).0,
};

pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
    Message::samples(&FIRMWARE, Slot(0))
}

#[derive(Default)]
pub struct Cqp {
    ring: Option<Ring>,
    cookie: u64,
    /// As the doorbell last gave it.
    head: u32,
    patience: Backlog<()>,
    // Its registers.
    pub status: u32,
    pub tail: u32,
    pub error_codes: u32,
}

impl X722 {
    /// Making the control QP is a driver's first act, and destroying it with address 0 its last.
    pub(crate) fn set_cqp(&mut self, cx: &mut Context, context: u64) {
        self.cqp = Cqp::default();
        self.engine = Engine::default();
        self.hca.clear();
        if context == 0 {
            cx.collect_leaks(|_| true);
            return cx.objects_lost();
        }
        cx.driver_started();
        self.cqp.status = ERROR;
        if let Ok(context) = cx.memory.read_array(context).map(CqpContext) {
            self.cqp = Cqp {
                ring: Ring::new(
                    Place::Contiguous(context.sqbase()),
                    2 << context.sqsize(),
                    CqpWqe::SIZE,
                )
                .ok(),
                cookie: context.qpctx(),
                status: DONE,
                ..Cqp::default()
            };
        }
    }

    pub(crate) fn ring_cqp(&mut self, cx: &mut Context, head: u32) {
        self.cqp.head = head;
        self.take_cqp_commands(cx);
    }

    pub(crate) fn poll_cqp(&mut self, cx: &mut Context) {
        if self.cqp.patience.is_due(cx, Job::Command.on(0)) {
            self.take_cqp_commands(cx);
        }
    }

    /// The driver zeroes a slot before it fills it, so on every second lap the valid bit lies.
    fn take_cqp_commands(&mut self, cx: &mut Context) {
        while let Some(ring) = self
            .cqp
            .ring
            .as_mut()
            .filter(|ring| ring.distance_to(self.cqp.head) > 0)
        {
            let wqe = match cx.memory.read_array(ring.address(ring.next)) {
                Ok(wqe) => CqpWqe(wqe),
                Err(error) => return cx.misuse(format_args!("cannot read a CQP command: {error}")),
            };
            // A driver's handler of a SYN posts this, and only then notes what its answer must acknowledge.
            // The real card is too slow to overtake it, but the host may stall that vCPU.
            if wqe.opcode() == MANAGE_QUAD_HASH_TABLE_ENTRY {
                let is_ready = !self.hca.is_handling_frames(HashCommand::read(&wqe.0).qpn());
                if self
                    .cqp
                    .patience
                    .must_wait(cx, is_ready, Job::Command.on(0))
                {
                    return;
                }
            }
            let command = Message::new(&FIRMWARE, Slot(ring.next), wqe.opcode(), wqe.into());
            ring.advance(1);
            self.pass_cqp_step(cx, command);
        }
    }

    fn pass_cqp_step(&mut self, cx: &mut Context, message: Message) {
        if let Some(message) = cx.gate(message).passed() {
            self.take_cqp_step(cx, message);
        }
    }

    /// Carries out a command or writes a reply, which the hook has let through.
    pub(crate) fn take_cqp_step(&mut self, cx: &mut Context, message: Message) {
        let (cqp, Slot(index)) = (&mut self.cqp, message.origin);
        let Some(ring) = &cqp.ring else { return };
        let Some(output) = &message.output else {
            let reply = message.answer(cx, |cx, it| {
                commands::dispatch(self, cx, it.opcode, &it.input)
            });
            return self.pass_cqp_step(cx, reply);
        };
        let returned = Returned::read(output);
        let (major, minor) = match CqpStatus(message.status) {
            CqpStatus::OK => (0, returned.min_err_code()),
            CqpStatus(minor) => (MAJ_ERROR, minor),
        };
        cqp.tail = (index + 1) % ring.entries;
        cqp.error_codes = u32::from(major) << 16 | u32::from(minor);
        let cqe = Cqe::default()
            .with_qpctx(cqp.cookie)
            .with_invstag(returned.op_ret_val())
            .with_wqeidx(index)
            .with_sq(true)
            .with_error(major != 0)
            .with_majerr(major)
            .with_minerr(minor);
        // While there is no CQ 0, the register is the only answer.
        if !self.hca.push_cqe(cx, CCQ, cqe) && major != 0 {
            cqp.tail |= ERROR;
        }
    }
}
