//! The completion event queues, and the asynchronous one that follows them.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::hook::{Kind, Step, Visitor, expose};
use firmware_model::layout::{self, Value};
use firmware_model::notify::EventRing;
use firmware_model::pci::Interrupt;
use firmware_model::ring::Ring;

use crate::command::limits::{ABNORMAL_VECTOR, CEQS, LOG_EQ_SIZE};
use crate::defs::*;
use crate::queues::buffer::{self, publish};

const AEQN: u32 = CEQS as u32;
/// In an entry's first word.
const OWNER: u32 = 1 << 31;

/// An event that has not yet taken a slot.
#[derive(Clone, Copy)]
pub enum Event {
    Completion { eqn: u32, ceqe: Ceqe },
    Asynchronous(Aeqe),
}

impl Event {
    pub fn completion(eqn: u32, cqn: u32) -> Self {
        Self::Completion {
            eqn,
            ceqe: Ceqe::default().with_cqn(cqn),
        }
    }

    pub fn about(kind: EventType, queue: u32) -> Self {
        Self::Asynchronous(Aeqe::default().with_event_type(kind).with_queue_num(queue))
    }

    /// One of each that rules can name. A mailbox's answer is a reply to them.
    pub fn blanks() -> impl Iterator<Item = Self> {
        let kinds = EventType::ALL.iter().filter(|&&kind| kind != EventType::MB);
        kinds
            .map(|&kind| Self::about(kind, 0))
            .chain([Self::completion(0, 0)])
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Completion { ceqe, .. } => &ceqe.0,
            Self::Asynchronous(aeqe) => &aeqe.0,
        }
    }
}

impl Step for Event {
    fn kind(&self) -> Kind {
        Kind::Event
    }

    fn name(&self) -> String {
        match self {
            Self::Completion { .. } => "CEQE".into(),
            Self::Asynchronous(aeqe) => format!("{:?}", aeqe.event_type()),
        }
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        match self {
            Self::Completion { eqn, ceqe } => {
                expose(visitor, "eqn", eqn);
                layout::visit(Ceqe::FIELDS, &mut ceqe.0, visitor);
            }
            Self::Asynchronous(aeqe) => layout::visit(&Aeqe::FIELDS[..3], &mut aeqe.0, visitor),
        }
    }
}

struct Eq {
    ring: Ring,
    entries: EventRing<Event>,
    is_enabled: bool,
}

#[derive(Default)]
pub struct EventQueues {
    queues: [Option<Eq>; AEQN as usize + 1],
    pub has_overflowed: bool,
    pub reports_overflow: bool,
}

impl EventQueues {
    fn get(&mut self, eqn: u32) -> Option<&mut Eq> {
        self.queues.get_mut(eqn as usize)?.as_mut()
    }

    pub fn create(&mut self, cx: &mut Context, input: CreateEq, is_asynchronous: bool) -> Outcome {
        let (eqn, eqc) = (input.tag(), input.eqc());
        require(eqn <= AEQN && (eqn == AEQN) == is_asynchronous && eqc.shift() <= LOG_EQ_SIZE)?;
        let (command, narrow) = if is_asynchronous {
            ("CREATE_AEQC", Aeqe::SIZE)
        } else {
            ("CREATE_CEQC", Ceqe::SIZE)
        };
        let log_stride = if eqc.is_eqe_size_64() {
            6
        } else {
            narrow.ilog2() as u8
        };
        let table = buffer::table(
            eqc.eqe_ba(),
            eqc.eqe_hop_num(),
            eqc.eqe_ba_pg_sz(),
            eqc.eqe_buf_pg_sz(),
        );
        let ring = buffer::ring(cx.memory, table, eqc.shift(), log_stride)?;
        cx.created(Id::new("EQ", eqn), command, &[], ring.pages());
        self.queues[eqn as usize] = Some(Eq {
            ring,
            entries: EventRing::new(eqc.shift()),
            is_enabled: false,
        });
        done()
    }

    pub fn destroy(&mut self, cx: &mut Context, eqn: u32) -> Outcome {
        exists(self.queues.get_mut(eqn as usize).and_then(Option::take))?;
        cx.destroyed(Id::new("EQ", eqn));
        done()
    }

    pub fn enable(&mut self, cx: &mut Context, eqn: u32, is_enabled: bool) {
        if let Some(eq) = self.get(eqn) {
            eq.is_enabled = is_enabled;
            eq.deliver(cx, eqn);
        }
    }

    pub fn ring(&mut self, cx: &mut Context, doorbell: EqDoorbell) {
        let eqn = if doorbell.is_ceq() {
            doorbell.eqn().into()
        } else {
            AEQN
        };
        if let Some(eq) = self.get(eqn) {
            eq.entries.consumer = doorbell.ci();
            eq.deliver(cx, eqn);
        }
    }

    #[inline]
    pub fn post(&mut self, cx: &mut Context, event: Event) {
        if let Some(event) = cx.gate(event).passed() {
            self.write(cx, event);
        }
    }

    pub fn write(&mut self, cx: &mut Context, event: Event) {
        let eqn = match event {
            Event::Completion { eqn, .. } => eqn,
            Event::Asynchronous(_) => AEQN,
        };
        let Some(eq) = self.get(eqn) else {
            return;
        };
        if eq.entries.push(event) {
            eq.deliver(cx, eqn);
        } else if eqn == AEQN {
            self.overflow(cx);
        } else {
            cx.misuse(format_args!("an event is lost: EQ {eqn} is overrun"));
        }
    }

    pub fn overflow(&mut self, cx: &mut Context) {
        self.has_overflowed = true;
        if std::mem::take(&mut self.reports_overflow) {
            cx.interrupt(Interrupt::Msix(ABNORMAL_VECTOR));
        }
    }
}

impl Eq {
    /// It is always armed, so it also interrupts for what a doorbell leaves unconsumed.
    fn deliver(&mut self, cx: &mut Context, eqn: u32) {
        self.entries.is_armed = self.is_enabled;
        let interrupts = self.entries.deliver(|index, event| {
            let written = publish(cx.memory, &self.ring, index, event.bytes(), OWNER);
            let complain = |error| cx.misuse(format_args!("an event of EQ {eqn} is lost: {error}"));
            written.map_err(complain).is_ok()
        });
        if interrupts {
            // The asynchronous queue has the last number and the first vector.
            let vector = if eqn == AEQN { 0 } else { eqn as u16 + 1 };
            cx.interrupt(Interrupt::Msix(ABNORMAL_VECTOR + 1 + vector));
        }
    }
}
