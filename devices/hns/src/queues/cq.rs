//! Completion queues: their entries and their arming.

use firmware_model::contract::Id;
use firmware_model::hook::{Failures, Kind, Spoil, Step, Visitor, expose};
use firmware_model::layout::{self, Value};
use firmware_model::memory::GuestMemory;
use firmware_model::notify::{Arming, check_arm};
use firmware_model::ring::Ring;
use firmware_model::trace::{Reading, Readings, readings, text};
use firmware_model::{Context, ib};

use super::{Hca, buffer};
use crate::Hns;
use crate::command::limits::{CEQS, LOG_CQ_SIZE};
use crate::defs::*;
use crate::events::{Event, EventQueues};

/// In an entry's first word.
const OWNER: u32 = 1 << 7;

/// A completion that has not yet taken a slot.
#[derive(Clone, Default)]
pub struct Completion {
    pub(super) cqn: u32,
    pub(super) cqe: Cqe,
    pub(super) is_solicited: bool,
    pub(super) spoiled: Option<Spoil>,
}

impl Completion {
    pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
        let sends = WqeOpcode::ALL.iter().map(|opcode| (opcode.0, false));
        let receives = ReceiveOpcode::ALL.iter().map(|opcode| (opcode.0, true));
        sends.chain(receives).map(|(opcode, is_receive)| {
            let cqe = Cqe::default()
                .with_opcode(opcode)
                .with_is_receive(is_receive);
            Box::new(Self {
                cqe,
                ..Self::default()
            }) as _
        })
    }
}

impl Step for Completion {
    fn kind(&self) -> Kind {
        Kind::Completion
    }

    fn name(&self) -> String {
        if self.cqe.is_receive() {
            format!("{:?}", ReceiveOpcode(self.cqe.opcode()))
        } else {
            format!("{:?}", WqeOpcode(self.cqe.opcode()))
        }
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        expose(visitor, "cqn", &mut self.cqn);
        layout::visit(Cqe::FIELDS, &mut self.cqe.0, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        Some(ib::Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        if let Some(status) = how.status() {
            self.cqe.set_status(status.into());
        }
        self.spoiled = Some(how);
    }
}

pub struct Cq {
    context: Cqc,
    ring: Ring,
    produced: u32,
    /// At most this many entries are not consumed. The record is read only once the ring seems full.
    unconsumed: u32,
    arming: Arming,
    is_failed: bool,
}

impl Cq {
    pub fn inspect(&self) -> Readings {
        readings([
            ("entries", Reading::Number(self.ring.entries().into())),
            ("produced", Reading::Number(self.produced.into())),
            ("eqn", Reading::Number(self.context.ceqn().into())),
            ("failed", text(self.is_failed)),
        ])
    }

    /// Doorbells and the record each have 24 bits, and either may lag the other.
    #[inline]
    fn consumed_up_to(&mut self, index: u32) {
        self.unconsumed = self
            .unconsumed
            .min(self.produced.wrapping_sub(index) & 0xff_ffff);
    }

    /// Returns the event for a failure.
    #[inline]
    fn push(&mut self, memory: &GuestMemory, cqe: &Cqe) -> Result<(), EventType> {
        let unreachable = |_| EventType::CQ_ACCESS_ERROR;
        if self.unconsumed == self.ring.entries()
            && let Some(record) = buffer::record(self.context.db_record())
        {
            self.consumed_up_to(buffer::read_record(memory, record).map_err(unreachable)?);
        }
        if self.unconsumed == self.ring.entries() {
            return Err(EventType::CQ_OVERFLOW);
        }
        buffer::publish(memory, &self.ring, self.produced, &cqe.0, OWNER).map_err(unreachable)?;
        (self.produced, self.unconsumed) = (self.produced.wrapping_add(1), self.unconsumed + 1);
        Ok(())
    }

    fn fire(&mut self, cx: &mut Context, events: &mut EventQueues, cqn: u32) {
        self.arming.disarm();
        events.post(cx, Event::completion(self.context.ceqn().into(), cqn));
    }
}

impl Hns {
    /// The driver destroys QP1 with no command, and its CQ next.
    pub(crate) fn destroy_cq(&mut self, cx: &mut Context, cqn: u32) -> Outcome {
        exists(self.hca.cqs.remove(cqn))?;
        let general_services = self.hca.qps.get(&ib::GSI_QP);
        if general_services.is_some_and(|qp| qp.context.rx_cqn() == cqn) {
            self.destroy_qp(cx, ib::GSI_QP);
        }
        cx.destroyed(Id::new("CQ", cqn));
        done()
    }
}

impl Hca {
    pub fn create_cq(&mut self, cx: &mut Context, cqn: u32, context: Cqc) -> Outcome {
        require(context.shift() <= LOG_CQ_SIZE && context.ceqn() < CEQS)?;
        let table = buffer::table(
            context.cqe_ba(),
            context.cqe_hop_num(),
            context.cqe_bar_pg_sz(),
            context.cqe_buf_pg_sz(),
        );
        let ring = buffer::ring(
            cx.memory,
            table,
            context.shift(),
            5 + u8::from(context.is_cqe_size_64()),
        )?;
        let cq = Cq {
            context,
            ring: ring.clone(),
            produced: 0,
            unconsumed: 0,
            arming: Arming::default(),
            is_failed: false,
        };
        // The driver reuses the number of a queue that it failed to destroy.
        self.cqs.remove(cqn);
        require(self.cqs.insert_at(cqn, cq))?;
        cx.created(
            Id::new("CQ", cqn),
            "CREATE_CQC",
            &[Id::new("EQ", context.ceqn())],
            ring.pages(),
        );
        done()
    }

    /// Only the moderation can change, and it only reads back.
    pub fn modify_cq(&mut self, input: ModifyCq) -> Outcome {
        let context = &mut exists(self.cqs.get_mut(input.tag()))?.context;
        let wanted = Cqc(merged(&context.0, &input.cqc().0, &input.mask()));
        firmware_model::merge!(context, wanted; cq_max_cnt, cq_period);
        done()
    }

    pub fn query_cq(&self, cqn: u32) -> Outcome {
        let cq = exists(self.cqs.get(cqn))?;
        let consumed = cq.produced.wrapping_sub(cq.unconsumed);
        Ok(cq
            .context
            .with_cq_producer_idx(cq.produced)
            .with_cq_consumer_idx(consumed)
            .into())
    }

    /// Returns whether there is such a queue.
    #[inline]
    pub fn ring_cq(&mut self, cx: &mut Context, doorbell: Doorbell) -> bool {
        let Some(cq) = self.cqs.get_mut(doorbell.tag()) else {
            return false;
        };
        if doorbell.cmd() == DoorbellCommand::CQ {
            cq.consumed_up_to(doorbell.ci());
            return true;
        }
        // The provider gives its index modulo two laps.
        let unconsumed = cq.produced.wrapping_sub(doorbell.ci()) % (2 * cq.ring.entries());
        check_arm(cx, doorbell.tag(), unconsumed, cq.ring.entries());
        if cq.arming.arm(doorbell.solicited_only(), unconsumed) {
            cq.fire(cx, &mut self.events, doorbell.tag());
        }
        true
    }

    #[inline]
    pub(super) fn complete(&mut self, cx: &mut Context, cqn: u32, cqe: Cqe, is_solicited: bool) {
        let completion = Completion {
            cqn,
            cqe,
            is_solicited,
            spoiled: None,
        };
        if let Some(completion) = cx.gate(completion).passed() {
            self.write_completion(cx, &completion);
        }
    }

    #[inline]
    pub fn write_completion(&mut self, cx: &mut Context, completion: &Completion) {
        let &Completion {
            cqn,
            cqe,
            is_solicited,
            spoiled,
        } = completion;
        if let Some(Spoil::Fail(_)) = spoiled {
            ib::flush_later(cx, cqe.lcl_qpn());
        }
        let Some(cq) = self.cqs.get_mut(cqn).filter(|cq| !cq.is_failed) else {
            return ib::fail_later(cx, cqe.lcl_qpn());
        };
        let pushed = match spoiled {
            Some(Spoil::Overrun) => Err(EventType::CQ_OVERFLOW),
            _ => cq.push(cx.memory, &cqe),
        };
        if let Err(failure) = pushed {
            cq.is_failed = true;
            self.events.post(cx, Event::about(failure, cqn));
            return ib::fail_later(cx, cqe.lcl_qpn());
        }
        self.completions += 1;
        if cq
            .arming
            .add_entry(is_solicited || cqe.status() != CqeStatus::SUCCESS)
        {
            cq.fire(cx, &mut self.events, cqn);
        }
    }
}
