//! Event queues and their interrupts.

use firmware_model::notify::EventRing;
use firmware_model::pci::Interrupt;
use firmware_model::ring::Ring;
use firmware_model::table::Table;
use firmware_model::{Context, mellanox};

use crate::command::capabilities::{LOG_EQ_SIZE, LOG_EQS};
use crate::command::created;
use crate::defs::*;
use crate::queues::page_list;
use crate::registers::VECTORS;

pub type Event = mellanox::Event<Eqe>;

impl EventEntry for Eqe {
    fn types() -> impl Iterator<Item = EventType> {
        const OLDER: [EventType; 3] = [
            EventType::EEC_CATAS_ERROR,
            EventType::ECC_DETECT,
            EventType::EQ_OVERFLOW,
        ];
        EventType::ALL
            .iter()
            .copied()
            .filter(|it| !OLDER.contains(it))
    }

    fn of_type(event_type: EventType) -> Self {
        Self::default().with_event_type(event_type)
    }

    fn type_and_bytes(&mut self) -> (EventType, &mut [u8]) {
        (self.event_type(), &mut self.0)
    }
}

struct Eq {
    context: Eqc,
    subscriptions: u64,
    ring: Ring,
    events: EventRing<Eqe>,
}

impl Eq {
    fn deliver(&mut self, cx: &mut Context) {
        let interrupts = self.events.deliver(|index, eqe| {
            let written = self.ring.write_tail(
                cx.memory,
                index,
                &eqe.with_owner(self.ring.is_odd_lap(index)).0,
            );
            written
                .map_err(|error| cx.misuse(format_args!("an event is lost: {error}")))
                .is_ok()
        });
        if interrupts {
            cx.interrupt(Interrupt::Msix(self.context.intr()));
        }
    }
}

pub struct EventQueues(Table<Eq>);

impl Default for EventQueues {
    fn default() -> Self {
        Self(Table::new(1..1 + (1 << LOG_EQS)))
    }
}

impl EventQueues {
    pub fn create(&mut self, input: &EqMailbox, pages: &[u8]) -> Outcome {
        let context = input.eqc();
        require(context.intr() < VECTORS && context.log_eq_size() <= LOG_EQ_SIZE)?;
        let buffer = page_list(pages, context.log_page_size(), context.page_offset());
        let ring = Ring::new(buffer, context.log_eq_size(), Eqe::SIZE.ilog2() as u8)
            .ok_or(Status::BAD_INP_LEN_ERR)?;
        let (subscriptions, events) =
            (input.event_bitmask(), EventRing::new(context.log_eq_size()));
        created(self.0.insert(Eq {
            context,
            subscriptions,
            ring,
            events,
        }))
    }

    pub fn destroy(&mut self, eqn: u32) -> Outcome {
        exists(self.0.remove(eqn)).and_then(|_| done())
    }

    pub fn query(&self, eqn: u32) -> Outcome {
        let eq = exists(self.0.get(eqn))?;
        let context = eq
            .context
            .with_producer_counter(eq.events.producer)
            .with_consumer_counter(eq.events.consumer);
        Ok(EqMailbox::default()
            .with_eqc(context)
            .with_event_bitmask(eq.subscriptions)
            .into())
    }

    pub fn contains(&self, eqn: u32) -> bool {
        self.0.get(eqn).is_some()
    }

    /// The queue that has asked for events of this type.
    pub fn subscriber(&self, event_type: EventType) -> Option<u32> {
        self.0
            .iter()
            .find(|(_, eq)| eq.subscriptions >> event_type.0 & 1 == 1)
            .map(|(eqn, _)| eqn)
    }

    /// Posts an event to whichever queue has asked for its type.
    pub fn raise(&mut self, cx: &mut Context, eqe: Eqe) {
        if let Some(eqn) = self.subscriber(eqe.event_type()) {
            self.post(cx, eqn, eqe);
        }
    }

    pub fn post(&mut self, cx: &mut Context, eqn: u32, eqe: Eqe) {
        if let Some(event) = cx.gate(Event { eqn, eqe }).passed() {
            self.write(cx, &event);
        }
    }

    pub fn write(&mut self, cx: &mut Context, event: &Event) {
        let queued = self
            .0
            .get_mut(event.eqn)
            .and_then(|eq| eq.events.push(event.eqe).then_some(eq));
        match queued {
            Some(eq) => eq.deliver(cx),
            None => cx.misuse(format_args!(
                "an event is lost: EQ {} is overrun or gone",
                event.eqn
            )),
        }
    }

    /// Returns whether the doorbell names a queue of this UAR.
    pub fn update(&mut self, cx: &mut Context, uar: u32, doorbell: EqDoorbell, arm: bool) -> bool {
        let Some(eq) = self
            .0
            .get_mut(doorbell.eqn().into())
            .filter(|eq| eq.context.uar_page() == uar)
        else {
            return false;
        };
        eq.events.consumer = doorbell.consumer_index();
        eq.events.is_armed |= arm;
        eq.deliver(cx);
        true
    }
}
