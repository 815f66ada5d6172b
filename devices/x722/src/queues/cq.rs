//! Completion queues: their entries and their arming.

use firmware_model::contract::Id;
use firmware_model::hook::{Failures, Kind, Spoil, Step, Visitor, expose};
use firmware_model::layout::{self, Value};
use firmware_model::memory::{DmaError, GuestMemory};
use firmware_model::notify::{Arming, check_arm};
use firmware_model::trace::{Reading, Readings, readings, text};
use firmware_model::{Context, ib};

use super::Hca;
use crate::Job;
use crate::defs::*;
use crate::events::Event;
use crate::ring::Ring;

/// A completion that has not yet taken a slot.
#[derive(Clone, Default)]
pub struct Completion {
    cqn: u32,
    cqe: Cqe,
    spoiled: Option<Spoil>,
}

impl Completion {
    pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
        let sample = |&op| Self {
            cqe: Cqe::default().with_op(op),
            ..Self::default()
        };
        OpType::ALL.iter().map(sample).map(|it| Box::new(it) as _)
    }
}

impl Step for Completion {
    fn kind(&self) -> Kind {
        Kind::Completion
    }

    fn name(&self) -> String {
        format!("{:?}", self.cqe.op())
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
            let cqe = self.cqe.with_error(true).with_majerr(FLUSH_MAJOR_ERR);
            self.cqe = cqe.with_minerr(FlushCode::from(status).0);
        }
        self.spoiled = Some(how);
    }
}

pub struct Cq {
    context: CqCommand,
    ring: Ring,
    pub(super) arming: Arming,
    /// The driver has not acknowledged its last event, and another is due.
    is_unacknowledged: bool,
    has_deferred_event: bool,
    is_failed: bool,
}

impl Cq {
    pub fn inspect(&self) -> Readings {
        readings([
            ("entries", Reading::Number(self.ring.entries.into())),
            ("next", Reading::Number(self.ring.next.into())),
            ("ceq", Reading::Number(self.context.ceqid().into())),
            ("failed", text(self.is_failed)),
        ])
    }

    pub fn await_acknowledgement(&mut self) {
        self.is_unacknowledged = self.context.enceqemask();
    }

    #[inline]
    fn shadow(&self, memory: &GuestMemory) -> Result<CqShadow, DmaError> {
        memory.read_array(self.context.shadow()).map(CqShadow)
    }

    /// Returns the event for a failure.
    #[inline]
    fn push(&mut self, memory: &GuestMemory, cqe: Cqe) -> Result<(), AeCode> {
        let unreachable = |_| AeCode::LCE_CQ_CATASTROPHIC;
        if self.context.chkoverflow()
            && self
                .ring
                .distance_to(self.shadow(memory).map_err(unreachable)?.cqeidx())
                == 1
        {
            return Err(AeCode::CQ_OPERATION_ERROR);
        }
        self.ring.push(memory, cqe.0).map_err(unreachable)
    }
}

impl Hca {
    pub fn create_cq(&mut self, cx: &mut Context, context: CqCommand) -> Outcome {
        let stride = Cqe::SIZE << u8::from(context.avoidmemcnflct());
        let list = context.virtmap().then(|| context.first_pm_pbl_idx().into());
        let bytes = u64::from(context.cqsize()) * stride as u64;
        let place = self
            .page_lists
            .place(cx.memory, context.address(), list, bytes)?;
        let ring = Ring::new(place, context.cqsize(), stride)?;
        let cq = Cq {
            context,
            ring: ring.clone(),
            arming: Arming::default(),
            is_unacknowledged: false,
            has_deferred_event: false,
            is_failed: false,
        };
        // The driver reuses the number of a queue that it failed to destroy.
        self.cqs.remove(context.cqid());
        require(self.cqs.insert_at(context.cqid(), cq))?;
        cx.created(
            Id::new("CQ", context.cqid()),
            "CREATE_CQ",
            &[],
            ring.pages(),
        );
        done()
    }

    pub fn destroy_cq(&mut self, cx: &mut Context, cqn: u32) -> Outcome {
        exists(self.cqs.remove(cqn))?;
        cx.destroyed(Id::new("CQ", cqn));
        done()
    }

    /// Returns whether there is such a queue.
    #[inline]
    pub fn ring_cq(&mut self, cx: &mut Context, cqn: u32) -> bool {
        let Some(cq) = self.cqs.get_mut(cqn) else {
            return false;
        };
        let (shadow, entries) = (cq.shadow(cx.memory).unwrap_or_default(), cq.ring.entries);
        check_arm(cx, cqn, shadow.cqeidx(), entries - 1);
        let unconsumed = (entries - cq.ring.distance_to(shadow.cqeidx())) % entries;
        if cq.arming.arm(!shadow.arm_next(), unconsumed) {
            self.notify(cx, cqn);
        }
        true
    }

    pub fn acknowledge_cq(&mut self, cx: &mut Context, cqn: u32) {
        if let Some(cq) = self.cqs.get_mut(cqn) {
            cq.is_unacknowledged = false;
            if cq.has_deferred_event {
                self.notify(cx, cqn);
            }
        }
    }

    fn notify(&mut self, cx: &mut Context, cqid: u32) {
        let Some(cq) = self.cqs.get_mut(cqid) else {
            return;
        };
        cq.has_deferred_event = cq.is_unacknowledged;
        if !cq.is_unacknowledged {
            cq.arming.disarm();
            let (ceqid, cqctx) = (cq.context.ceqid(), cq.context.cqctx());
            self.post_event(cx, Event::Completion { ceqid, cqid, cqctx });
        }
    }

    #[inline]
    pub(super) fn complete(&mut self, cx: &mut Context, cqn: u32, cqe: Cqe) {
        if let Some(completion) = cx
            .gate(Completion {
                cqn,
                cqe,
                spoiled: None,
            })
            .passed()
        {
            self.write_completion(cx, &completion);
        }
    }

    #[inline]
    pub fn write_completion(
        &mut self,
        cx: &mut Context,
        &Completion { cqn, cqe, spoiled }: &Completion,
    ) {
        if let Some(Spoil::Overrun) = spoiled {
            self.fail_cq(cx, cqn, AeCode::CQ_OPERATION_ERROR);
        }
        if !self.push_cqe(cx, cqn, cqe) || spoiled.is_some() {
            cx.schedule(cx.now(), Job::FailQp.on(cqe.qpid()));
        }
    }

    /// `false` if the queue is missing or has failed.
    #[inline]
    pub fn push_cqe(&mut self, cx: &mut Context, cqn: u32, cqe: Cqe) -> bool {
        let Some(cq) = self.cqs.get_mut(cqn).filter(|cq| !cq.is_failed) else {
            return false;
        };
        let pushed = cq.push(cx.memory, cqe);
        match pushed {
            Ok(()) if cq.arming.add_entry(cqe.soevent() || cqe.error()) => self.notify(cx, cqn),
            Ok(()) => {}
            Err(code) => self.fail_cq(cx, cqn, code),
        }
        pushed.is_ok()
    }

    fn fail_cq(&mut self, cx: &mut Context, cqn: u32, code: AeCode) {
        if let Some(cq) = self.cqs.get_mut(cqn).filter(|cq| !cq.is_failed) {
            cq.is_failed = true;
            let aeqe = Aeqe::default()
                .with_compctx(cq.context.cqctx())
                .with_qpcqid(cqn);
            self.post_event(
                cx,
                Event::Asynchronous(aeqe.with_aecode(code).with_aesrc(AeSource::CQ)),
            );
        }
    }
}
