//! Completion queues: their entries, arming and resizing.

use firmware_model::hook::{Failures, Kind, Spoil, Step, Visitor, expose};
use firmware_model::keys::Keys;
use firmware_model::layout::{self, Value};
use firmware_model::notify::{Arming, check_arm};
use firmware_model::trace::{Reading, Readings, readings, text};
use firmware_model::{Context, ib};

use super::Buffer;
use crate::command::limits::LOG_CQ_SIZE;
use crate::defs::*;
use crate::{Generation, Hca};

/// A completion that has not yet taken a slot.
#[derive(Clone, Default)]
pub struct Completion {
    pub cqn: u32,
    pub cqe: Cqe,
    /// Solicited, or an error.
    pub is_urgent: bool,
    pub spoiled: Option<Spoil>,
}

impl Completion {
    pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
        let sends = SEND_OPCODES.iter().map(|opcode| {
            Cqe::default()
                .with_is_send(true)
                .with_opcode(CqeOpcode(opcode.0))
        });
        let others = CqeOpcode::ALL
            .iter()
            .map(|&opcode| Cqe::default().with_opcode(opcode));
        sends.chain(others).map(|cqe| {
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
        match self.cqe.opcode() {
            CqeOpcode(opcode) if self.cqe.is_send() => format!("{:?}", WqeOpcode(opcode)),
            opcode => format!("{opcode:?}"),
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
            let is_send = self.cqe.is_send() || self.cqe.opcode() == CqeOpcode::SEND_ERROR;
            let opcode = if is_send {
                CqeOpcode::SEND_ERROR
            } else {
                CqeOpcode::RECEIVE_ERROR
            };
            let cqe = Cqe::default()
                .with_my_qpn(self.cqe.my_qpn())
                .with_wqe(self.cqe.wqe());
            (self.cqe, self.is_urgent) =
                (cqe.with_opcode(opcode).with_syndrome(status.into()), true);
        }
        self.spoiled = Some(how);
    }
}

pub struct Cq {
    context: Cqc,
    /// Free-running counts. Only Tavor's doorbells keep the second; Arbel has a record.
    produced: u32,
    consumed: u32,
    /// Where the next entry goes, before wrapping. Tavor's resize parts it from `produced`.
    position: u32,
    arming: Arming,
    is_failed: bool,
}

impl Cq {
    fn size(&self) -> u32 {
        1 << self.context.logsize()
    }

    pub fn inspect(&self) -> Readings {
        readings([
            ("entries", Reading::Number(self.size().into())),
            ("produced", Reading::Number(self.produced.into())),
            ("eqn", Reading::Number(self.context.comp_eqn().into())),
            ("failed", text(self.is_failed)),
        ])
    }

    /// Overruns are judged by the slot's owner bit, since Tavor's consumer doorbells lag.
    #[inline]
    fn push(&mut self, cx: &Context, keys: &Keys, cqe: &Cqe) -> Result<(), CqFault> {
        let buffer = Buffer {
            key: self.context.lkey(),
            pd: self.context.pd(),
        };
        let (offset, unreachable) = (self.position % self.size() * Cqe::SIZE as u32, |_| {
            CqFault::ACCESS_VIOLATION
        });
        let mut slot = Cqe::default();
        buffer
            .read(cx, keys, offset.into(), &mut slot.0)
            .map_err(unreachable)?;
        if !slot.owned_by_card() {
            return Err(CqFault::OVERRUN);
        }
        (self.produced, self.position) =
            (self.produced.wrapping_add(1), self.position.wrapping_add(1));
        buffer.write(cx, keys, offset, &cqe.0).map_err(unreachable)
    }

    /// The queue and the entry for this CQ's event.
    fn fire(&mut self, cqn: u32) -> (u32, Eqe) {
        self.arming.disarm();
        (
            self.context.comp_eqn(),
            Eqe::default()
                .with_event_type(EventType::COMP)
                .with_number(cqn),
        )
    }
}

impl Hca {
    pub(crate) fn create_cq(&mut self, cqn: u32, context: Cqc) -> Outcome {
        require(context.logsize() <= LOG_CQ_SIZE)?;
        let cq = Cq {
            context,
            produced: 0,
            consumed: 0,
            position: 0,
            arming: Arming::default(),
            is_failed: false,
        };
        if self.cqs.insert_at(cqn, cq) {
            done()
        } else {
            Err(Status::BAD_RES_STATE_ERR.into())
        }
    }

    pub(crate) fn destroy_cq(&mut self, cqn: u32) -> Outcome {
        Ok(exists(self.cqs.remove(cqn))?.context.into())
    }

    /// The driver copies the entries that it has not consumed.
    pub(crate) fn resize_cq(&mut self, cx: &Context, cqn: u32, wanted: Cqc) -> Outcome {
        require(wanted.logsize() <= LOG_CQ_SIZE)?;
        let cq = exists(self.cqs.get_mut(cqn))?;
        match self.generation {
            Generation::Tavor => cq.position %= cq.size(),
            Generation::Arbel => {
                let record =
                    self.memory
                        .read_record(cx, cq.context.usrpage(), cq.context.arbel_ci_db());
                cq.consumed = record.map_err(|_| Status::BAD_RES_STATE_ERR)?;
            }
        }
        if cq.produced.wrapping_sub(cq.consumed) >= 1 << wanted.logsize() {
            return Err(Status::BAD_SIZE_OUTS_CQES_ERR.into());
        }
        cq.context = cq
            .context
            .with_logsize(wanted.logsize())
            .with_lkey(wanted.lkey());
        done()
    }

    #[inline]
    pub(crate) fn complete(&mut self, cx: &mut Context, completion: Completion) {
        if let Some(completion) = cx.gate(completion).passed() {
            self.write_completion(cx, &completion);
        }
    }

    #[inline]
    pub(crate) fn write_completion(
        &mut self,
        cx: &mut Context,
        &Completion {
            cqn,
            ref cqe,
            is_urgent,
            spoiled,
        }: &Completion,
    ) {
        if let Some(Spoil::Fail(_)) = spoiled {
            if let Some(qp) = self.qps.get_mut(cqe.my_qpn()) {
                qp.has_failed_send |= cqe.opcode() == CqeOpcode::SEND_ERROR;
            }
            ib::flush_later(cx, cqe.my_qpn());
        }
        if let Some(cq) = self.cqs.get_mut(cqn).filter(|cq| !cq.is_failed) {
            let pushed = match spoiled {
                Some(Spoil::Overrun) => Err(CqFault::OVERRUN),
                _ => cq.push(cx, &self.memory.keys, cqe),
            };
            let Err(fault) = pushed else {
                if cq.arming.add_entry(is_urgent) {
                    let (eqn, eqe) = cq.fire(cqn);
                    self.post_event(cx, eqn, eqe);
                }
                return;
            };
            cq.is_failed = true;
            self.raise_event(
                cx,
                Eqe::default()
                    .with_event_type(EventType::CQ_ERROR)
                    .with_number(cqn)
                    .with_cq_syndrome(fault),
            );
        }
        ib::fail_later(cx, cqe.my_qpn());
    }

    /// Returns whether the doorbell makes sense, and names a queue of this UAR.
    #[inline]
    pub(crate) fn ring_cq(&mut self, cx: &mut Context, uar: u32, doorbell: QueueDoorbell) -> bool {
        let (cqn, command) = (doorbell.number(), doorbell.command());
        let Some(cq) = self
            .cqs
            .get_mut(cqn)
            .filter(|cq| cq.context.usrpage() == uar)
        else {
            return false;
        };
        let (solicited_only, consumed) = match (
            self.generation,
            TavorCqCommand(command),
            ArbelCqCommand(command),
        ) {
            (Generation::Tavor, TavorCqCommand::INC_CI, _) => {
                cq.consumed = cq.consumed.wrapping_add(doorbell.param()).wrapping_add(1);
                return true;
            }
            (Generation::Tavor, TavorCqCommand::REQ_NOT, _) => (false, cq.consumed),
            (Generation::Tavor, TavorCqCommand::REQ_NOT_SOL, _) => (true, cq.consumed),
            (Generation::Arbel, _, ArbelCqCommand::REQ_NOT) => (false, doorbell.param()),
            (Generation::Arbel, _, ArbelCqCommand::REQ_NOT_SOL) => (true, doorbell.param()),
            _ => return false,
        };
        let unconsumed = cq.produced.wrapping_sub(consumed);
        check_arm(cx, cqn, unconsumed, cq.size());
        if cq.arming.arm(solicited_only, unconsumed) {
            let (eqn, eqe) = cq.fire(cqn);
            self.post_event(cx, eqn, eqe);
        }
        true
    }
}
