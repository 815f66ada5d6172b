//! The completion event queues, and the asynchronous one.

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::hook::{Kind, Step, Visitor, expose, show};
use firmware_model::layout::{self, Value};

use crate::defs::*;
use crate::interrupts::{Route, VECTORS};
use crate::queues::Hca;
use crate::ring::Ring;

const CEQE_SIZE: usize = 8;

/// An event that has not yet taken a slot.
#[derive(Clone, Copy)]
pub enum Event {
    Completion { ceqid: u32, cqid: u32, cqctx: u64 },
    Asynchronous(Aeqe),
}

impl Event {
    /// One of each that rules can name. An asynchronous one comes from an established connection.
    pub fn blanks() -> impl Iterator<Item = Self> {
        const ESTABLISHED: u8 = 5;
        let aeqe = Aeqe::default()
            .with_iwstate(QpState::RTS)
            .with_tcpstate(ESTABLISHED);
        let codes = AeCode::ALL
            .iter()
            .map(move |&code| Self::Asynchronous(aeqe.with_aecode(code)));
        codes.chain([Self::Completion {
            ceqid: 0,
            cqid: 0,
            cqctx: 0,
        }])
    }
}

impl Step for Event {
    fn kind(&self) -> Kind {
        Kind::Event
    }

    fn name(&self) -> String {
        match self {
            Self::Completion { .. } => "CEQE".into(),
            Self::Asynchronous(aeqe) => format!("{:?}", aeqe.aecode()),
        }
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        match self {
            Self::Completion { ceqid, cqid, cqctx } => {
                expose(visitor, "ceqid", ceqid);
                show(visitor, "cqid", (*cqid).into());
                expose(visitor, "cqctx", cqctx);
            }
            Self::Asynchronous(aeqe) => layout::visit(Aeqe::FIELDS, &mut aeqe.0, visitor),
        }
    }
}

/// A CEQ cannot overflow: it has an entry for each CQ, and a CQ waits until its event is acknowledged.
pub struct EventQueues {
    ceqs: [Option<Ring>; VECTORS],
    pub ceq_routes: [Route; VECTORS],
    aeq: Option<Ring>,
    pub aeq_route: Route,
    /// Its entries that the driver has not given back.
    unreturned: u32,
    pub has_overflowed: bool,
}

impl Default for EventQueues {
    fn default() -> Self {
        Self {
            ceqs: [const { None }; VECTORS],
            ceq_routes: [Route::default(); VECTORS],
            aeq: None,
            aeq_route: Route::default(),
            unreturned: 0,
            has_overflowed: false,
        }
    }
}

impl EventQueues {
    /// The routes are the LAN driver's too, so they stay.
    pub fn clear(&mut self) {
        *self = Self {
            ceq_routes: self.ceq_routes,
            aeq_route: self.aeq_route,
            ..Self::default()
        };
    }

    pub fn return_aeq_entries(&mut self, count: u32) {
        self.unreturned = self.unreturned.saturating_sub(count);
    }

    pub fn destroy_ceq(&mut self, cx: &mut Context, ceqid: u32) -> Outcome {
        exists(self.ceqs.get_mut(ceqid as usize).and_then(Option::take))?;
        cx.destroyed(Id::new("CEQ", ceqid));
        done()
    }

    pub fn destroy_aeq(&mut self, cx: &mut Context) -> Outcome {
        exists(self.aeq.take())?;
        cx.destroyed(Id::new("AEQ", 0u32));
        done()
    }
}

impl Hca {
    fn event_ring(&self, cx: &Context, input: EqCommand, stride: usize) -> Result<Ring, Refusal> {
        let list = input.vmap().then(|| input.first_pm_pbl_idx().into());
        let bytes = u64::from(input.size()) * stride as u64;
        Ring::new(
            self.page_lists
                .place(cx.memory, input.address(), list, bytes)?,
            input.size(),
            stride,
        )
    }

    pub fn create_ceq(&mut self, cx: &mut Context, input: EqCommand) -> Outcome {
        let ring = self.event_ring(cx, input, CEQE_SIZE)?;
        let slot = exists(self.events.ceqs.get_mut(input.ceqid() as usize))?;
        cx.created(
            Id::new("CEQ", input.ceqid()),
            "CREATE_CEQ",
            &[],
            ring.pages(),
        );
        *slot = Some(ring);
        done()
    }

    pub fn create_aeq(&mut self, cx: &mut Context, input: EqCommand) -> Outcome {
        let ring = self.event_ring(cx, input, Aeqe::SIZE)?;
        cx.created(Id::new("AEQ", 0u32), "CREATE_AEQ", &[], ring.pages());
        (self.events.aeq, self.events.unreturned) = (Some(ring), 0);
        done()
    }

    #[inline]
    pub fn post_event(&mut self, cx: &mut Context, event: Event) {
        if let Some(event) = cx.gate(event).passed() {
            self.write_event(cx, event);
        }
    }

    pub fn write_event(&mut self, cx: &mut Context, event: Event) {
        let events = &mut self.events;
        let (written, route) = match (event, &mut events.aeq) {
            (Event::Completion { ceqid, cqid, cqctx }, _)
                if let Some(Some(ring)) = events.ceqs.get_mut(ceqid as usize) =>
            {
                if let Some(cq) = self.cqs.get_mut(cqid) {
                    cq.await_acknowledgement();
                }
                (
                    ring.push(cx.memory, cqctx.to_le_bytes()),
                    events.ceq_routes[ceqid as usize],
                )
            }
            (Event::Asynchronous(_), Some(ring)) if events.unreturned == ring.entries => {
                return events.has_overflowed = true;
            }
            (Event::Asynchronous(aeqe), Some(ring)) => {
                events.unreturned += 1;
                let overflow = std::mem::take(&mut events.has_overflowed) || aeqe.overflow();
                (
                    ring.push(cx.memory, aeqe.with_overflow(overflow).0),
                    events.aeq_route,
                )
            }
            _ => return,
        };
        match written {
            Ok(()) => self.interrupts.raise(cx, route),
            Err(error) => cx.misuse(format_args!("an event is lost: {error}")),
        }
    }
}
