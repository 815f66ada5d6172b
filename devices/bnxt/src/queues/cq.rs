//! Completion queues: their rings, arming and resizing.

use firmware_model::contract::Id;
use firmware_model::hook::{Failures, Kind, Spoil, Step, Visitor, expose, show};
use firmware_model::layout::{self, Value};
use firmware_model::memory::GuestMemory;
use firmware_model::notify::{Arming, check_arm};
use firmware_model::page_table::PageTable;
use firmware_model::trace::{Reading, Readings, readings};
use firmware_model::{Context, ib};

use super::{Notifier, PRIVILEGED_PAGE};
use crate::Hca;
use crate::defs::*;
use crate::pages::{Slots, queue_table};

/// A completion that has not yet taken a slot.
#[derive(Clone, Default)]
pub struct Completion {
    pub(super) cq: u32,
    pub(super) qpn: u32,
    pub(super) cqe: Cqe,
    pub(super) is_solicited: bool,
    pub(super) spoiled: Option<Spoil>,
}

impl Completion {
    pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
        let kinds = CqeType::ALL
            .iter()
            .filter(|&&kind| kind != CqeType::CUT_OFF);
        kinds.map(|&kind| {
            Box::new(Self {
                cqe: Cqe::default().with_cqe_type(kind),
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
        format!("{:?}", self.cqe.cqe_type())
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        expose(visitor, "cq_cid", &mut self.cq);
        show(visitor, "qpn", self.qpn.into());
        let fields = match self.cqe.cqe_type() {
            CqeType::REQ | CqeType::TERMINAL => RequesterCqe::FIELDS,
            CqeType::RES_RAWETH_QP1 => RawCqe::FIELDS,
            _ => ResponderCqe::FIELDS,
        };
        layout::visit(fields, &mut self.cqe.0, visitor);
        layout::visit(&Cqe::FIELDS[1..], &mut self.cqe.0, visitor);
    }

    fn failures(&self) -> Option<Failures> {
        Some(ib::Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        self.cqe = how
            .status()
            .map_or(self.cqe, |status| self.cqe.failed(status));
        self.spoiled = Some(how);
    }
}

struct CqRing {
    slots: Slots<{ Cqe::SIZE }>,
    producer: u32,
    consumer: u32,
    is_odd_lap: bool,
}

impl CqRing {
    fn new(memory: &GuestMemory, table: PageTable, entries: u32) -> Result<Self, Refusal> {
        Ok(Self {
            slots: Slots::new(memory, table, entries)?,
            producer: 0,
            consumer: 0,
            is_odd_lap: false,
        })
    }

    fn unconsumed(&self) -> u32 {
        self.slots.distance(self.consumer, self.producer)
    }

    /// `false` if the ring is out of reach.
    #[inline]
    fn push(&mut self, memory: &GuestMemory, cqe: Cqe) -> bool {
        let written =
            self.slots
                .publish(memory, self.producer, &cqe.with_toggle(!self.is_odd_lap).0);
        self.producer = self.slots.after(self.producer, 1);
        self.is_odd_lap ^= self.producer == 0;
        written.is_ok()
    }
}

pub struct Cq {
    page: u32,
    ring: CqRing,
    /// Until the driver says that it has left the old ring, its indexes are that ring's.
    is_resizing: bool,
    arming: Arming,
    notifier: Notifier,
}

impl Cq {
    pub fn inspect(&self) -> Readings {
        let number = |value: u32| Reading::Number(value.into());
        readings([
            ("entries", number(self.ring.slots.entries)),
            ("producer", number(self.ring.producer)),
            ("consumer", number(self.ring.consumer)),
        ])
    }
}

impl Hca {
    pub(crate) fn create_cq(
        &mut self,
        cx: &mut Context,
        input: CreateCqIn,
    ) -> Result<u32, Refusal> {
        let ring = CqRing::new(
            cx.memory,
            queue_table(input.pbl(), input.lvl(), input.pg_size())?,
            input.cq_size(),
        )?;
        let pages = ring.slots.pages.clone();
        let notifier = Notifier::new(
            &self.notices,
            input.cnq_id(),
            NoticeType::CQ_NOTIFICATION,
            input.cq_handle(),
        )?;
        let cq = Cq {
            page: input.dpi(),
            ring,
            is_resizing: false,
            arming: Arming::default(),
            notifier,
        };
        let id = self.roce.cqs.insert(cq).ok_or(Reason::Exhausted)?;
        cx.created(
            Id::new("CQ", id),
            "CREATE_CQ",
            &[Id::new("RING", input.cnq_id())],
            pages,
        );
        Ok(id)
    }

    /// The driver waits until it has seen as many notifications as the answer says.
    pub(crate) fn destroy_cq(&mut self, cx: &mut Context, id: u32) -> Outcome {
        let cq = exists(self.roce.cqs.remove(id))?;
        cx.destroyed(Id::new("CQ", id));
        Ok(DestroyCqOut::default()
            .with_xid(id)
            .with_total_cnq_events(cq.notifier.sent)
            .into())
    }

    pub(crate) fn resize_cq(&mut self, cx: &mut Context, input: ResizeCqIn) -> Outcome {
        let cq = exists(self.roce.cqs.get_mut(input.cq_cid()))?;
        let ring = CqRing::new(
            cx.memory,
            queue_table(input.new_pbl(), input.lvl(), input.pg_size())?,
            input.new_cq_size(),
        )?;
        require(
            !cq.is_resizing
                && cq
                    .ring
                    .push(cx.memory, Cqe::default().with_cqe_type(CqeType::CUT_OFF)),
        )?;
        cx.uses_memory(Id::new("CQ", input.cq_cid()), ring.slots.pages.clone());
        (cq.ring, cq.is_resizing) = (ring, true);
        done()
    }

    /// Returns whether the doorbell names a queue that listens to this page.
    #[inline]
    pub(crate) fn ring_cq(&mut self, cx: &mut Context, page: u32, doorbell: Doorbell) -> bool {
        let listens = |cq: &&mut Cq| [PRIVILEGED_PAGE, cq.page].contains(&page);
        let Some(cq) = self.roce.cqs.get_mut(doorbell.xid()).filter(listens) else {
            return false;
        };
        let (index, last) = (doorbell.index(), cq.ring.slots.entries - 1);
        match doorbell.kind() {
            DoorbellType::CQ_ARMENA => cq.notifier.enable(cx, &mut self.notices),
            DoorbellType::CQ_CUTOFF_ACK => cq.is_resizing = false,
            _ if cq.is_resizing => {}
            _ if index > last => check_arm(cx, doorbell.xid(), index, last),
            DoorbellType::CQ => cq.ring.consumer = index,
            arm => {
                cq.ring.consumer = index;
                if cq
                    .arming
                    .arm(arm == DoorbellType::CQ_ARMSE, cq.ring.unconsumed())
                {
                    cq.arming.disarm();
                    cq.notifier.notify(cx, &mut self.notices);
                }
            }
        }
        true
    }

    #[inline]
    pub(super) fn complete(&mut self, cx: &mut Context, completion: Completion) {
        if let Some(completion) = cx.gate(completion).passed() {
            self.write_completion(cx, &completion);
        }
    }

    /// The card has no event for a full queue that the driver would understand, so the QP fails.
    #[inline]
    pub(crate) fn write_completion(&mut self, cx: &mut Context, completion: &Completion) {
        let &Completion {
            cq,
            qpn,
            cqe,
            is_solicited,
            spoiled,
        } = completion;
        if let Some(Spoil::Fail(_)) = spoiled {
            ib::flush_later(cx, qpn);
        }
        let has_room = |cq: &&mut Cq| {
            cq.ring.unconsumed() + 1 < cq.ring.slots.entries
                && !matches!(spoiled, Some(Spoil::Overrun))
        };
        let Some(cq) = self.roce.cqs.get_mut(cq).filter(has_room) else {
            return ib::fail_later(cx, qpn);
        };
        if !cq.ring.push(cx.memory, cqe) {
            ib::fail_later(cx, qpn);
        } else if cq
            .arming
            .add_entry(is_solicited || cqe.status() != 0 || cqe.cqe_type() == CqeType::TERMINAL)
        {
            cq.arming.disarm();
            cq.notifier.notify(cx, &mut self.notices);
        }
    }
}
