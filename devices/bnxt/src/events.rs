//! The rings on which the card tells the driver things in 16 bytes: Ethernet's completion rings,
//! notification queues and the CREQ.

use firmware_model::Context;
use firmware_model::hook::{Kind, Spoil, Step, Visitor, expose};
use firmware_model::layout::{self, Value};
use firmware_model::notify::EventRing;
use firmware_model::pci::Interrupt;
use firmware_model::table::Table;
use smallvec::SmallVec;

use crate::command::limits::{NOTICE_RINGS, VECTORS};
use crate::defs::*;
use crate::pages::Slots;

/// Entries that have not yet taken their slots.
#[derive(Clone)]
pub struct Notice {
    ring: u16,
    bytes: SmallVec<u8, 64>,
    is_lost: bool,
}

impl Notice {
    pub fn new(ring: u16, kind: NoticeType, bytes: &[u8]) -> Self {
        let mut bytes = SmallVec::from(bytes);
        bytes[0] = kind.0;
        Self {
            ring,
            bytes,
            is_lost: false,
        }
    }

    /// Adds the entries that belong to the first.
    pub fn append(&mut self, other: Self) {
        self.bytes.extend(other.bytes);
    }

    pub fn about(ring: u16, kind: NoticeType, handle: u64) -> Self {
        const SRQ_THRESHOLD_EVENT: u8 = 1;
        let entry = Notification::default()
            .with_event(if kind == NoticeType::SRQ_EVENT {
                SRQ_THRESHOLD_EVENT
            } else {
                0
            })
            .with_handle_low(handle as u32)
            .with_handle_high((handle >> 32) as u32);
        Self::new(ring, kind, &entry.0)
    }

    pub fn qp_error(creq: u16, qpn: u32, reason: ResponderError) -> Self {
        const QP_ERROR_EVENT: u8 = 0xc0;
        let entry = QpError::default().with_event(QP_ERROR_EVENT).with_xid(qpn);
        Self::new(
            creq,
            NoticeType::QP_ERROR_NOTIFICATION,
            &entry.with_res_err_state_reason(reason).0,
        )
    }

    fn entry_type(&self) -> NoticeType {
        NoticeBase::read(&self.bytes).kind()
    }
}

impl Step for Notice {
    fn kind(&self) -> Kind {
        match self.entry_type() {
            NoticeType::TX_L2 | NoticeType::RX_L2 => Kind::Completion,
            _ => Kind::Event,
        }
    }

    fn name(&self) -> String {
        match self.entry_type() {
            NoticeType::HWRM_ASYNC_EVENT => {
                format!("{:?}", AsyncEvent::read(&self.bytes).event_id())
            }
            other => format!("{other:?}"),
        }
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        expose(visitor, "ring_id", &mut self.ring);
        let fields = match self.entry_type() {
            NoticeType::TX_L2 => BufferCmp::FIELDS,
            NoticeType::RX_L2 => RxCmp::FIELDS,
            NoticeType::HWRM_ASYNC_EVENT => AsyncEvent::FIELDS,
            NoticeType::QP_ERROR_NOTIFICATION => QpError::FIELDS,
            NoticeType::FUNC_EVENT => FuncEvent::FIELDS,
            _ => Notification::FIELDS,
        };
        layout::visit(fields, &mut self.bytes, visitor);
    }

    fn spoil(&mut self, how: Spoil) {
        self.is_lost = matches!(how, Spoil::Overrun);
    }
}

/// What a doorbell does to a ring's interrupt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arm {
    Keep,
    Mask,
    Once,
    /// `bnxt_re` arms again only if it has found an entry, so its rings stay armed.
    Always,
}

struct NoticeRing {
    request: RingAllocIn,
    slots: Slots<16>,
    entries: EventRing<NoticeBase>,
    stays_armed: bool,
}

pub struct NoticeRings {
    rings: Table<NoticeRing>,
    /// The ring for the Ethernet firmware's events.
    pub for_events: u16,
}

impl Default for NoticeRings {
    fn default() -> Self {
        Self {
            rings: Table::new(NOTICE_RINGS),
            for_events: NO_RING,
        }
    }
}

impl NoticeRings {
    pub fn create(&mut self, request: RingAllocIn, slots: Slots<16>) -> Result<u32, Refusal> {
        require(slots.entries.is_power_of_two() && request.logical_id() < VECTORS)?;
        if request.nq_ring_id_valid() {
            // Which also means that no chain of rings can loop.
            require(
                !exists(self.rings.get(request.nq_ring_id().into()))?
                    .request
                    .nq_ring_id_valid(),
            )?;
        }
        let entries = EventRing::new(slots.entries.ilog2() as u8);
        let ring = NoticeRing {
            request,
            slots,
            entries,
            stays_armed: false,
        };
        Ok(self.rings.insert(ring).ok_or(Reason::Exhausted)?)
    }

    pub fn remove(&mut self, ring: u16) -> Option<()> {
        if ring == self.for_events {
            self.for_events = NO_RING;
        }
        self.rings.remove(ring.into()).map(drop)
    }

    pub fn check(&self, ring: u16) -> Result<(), Refusal> {
        exists(self.rings.get(ring.into())).map(drop)
    }

    /// The ring that a narrow doorbell means, and how that doorbell arms it.
    pub fn in_slot(&self, logical_id: u16) -> Option<(u32, Arm)> {
        let (id, ring) = self
            .rings
            .iter()
            .find(|(_, ring)| ring.request.logical_id() == logical_id)?;
        let is_roce = ring.request.ring_type() == RingType::ROCE_CMPL;
        Some((id, if is_roce { Arm::Always } else { Arm::Once }))
    }

    /// One of each notice that rules can name, addressed to the ring that takes its kind.
    pub fn blanks(&self, creq: u16) -> impl Iterator<Item = Notice> + use<> {
        let (ring, blank) = (self.for_events, [0; RxCmp::SIZE]);
        let events = EventId::ALL.iter().map(move |&id| {
            Notice::new(
                ring,
                NoticeType::HWRM_ASYNC_EVENT,
                &AsyncEvent::default().with_event_id(id).0,
            )
        });
        events.chain([
            Notice::new(NO_RING, NoticeType::TX_L2, &blank[..16]),
            Notice::new(NO_RING, NoticeType::RX_L2, &blank),
            Notice::about(NO_RING, NoticeType::CQ_NOTIFICATION, 0),
            Notice::about(NO_RING, NoticeType::SRQ_EVENT, 0),
            Notice::qp_error(creq, 0, ResponderError::NO_ERROR),
            Notice::new(creq, NoticeType::FUNC_EVENT, &blank[..16]),
        ])
    }

    /// An interface that is down hears no events.
    pub fn raise(&mut self, cx: &mut Context, event: AsyncEvent) {
        if self.for_events != NO_RING {
            self.post(
                cx,
                Notice::new(self.for_events, NoticeType::HWRM_ASYNC_EVENT, &event.0),
            );
        }
    }

    #[inline]
    pub fn post(&mut self, cx: &mut Context, notice: Notice) {
        if let Some(notice) = cx.gate(notice).passed() {
            self.write(cx, &notice);
        }
    }

    pub fn write(&mut self, cx: &mut Context, notice: &Notice) {
        let ring = self
            .rings
            .get_mut(notice.ring.into())
            .filter(|_| !notice.is_lost);
        let mut entries = notice.bytes.chunks(NoticeBase::SIZE).map(NoticeBase::read);
        if ring.is_some_and(|ring| entries.all(|entry| ring.entries.push(entry))) {
            self.deliver(cx, notice.ring.into());
        } else {
            cx.misuse(format_args!(
                "an entry is lost: ring {} is overrun or gone",
                notice.ring
            ));
        }
    }

    pub fn update(&mut self, cx: &mut Context, id: u32, consumer: Option<u32>, arm: Arm) {
        let Some(ring) = self.rings.get_mut(id) else {
            return;
        };
        ring.entries.consumer = consumer.unwrap_or(ring.entries.consumer);
        if arm != Arm::Keep {
            (ring.entries.is_armed, ring.stays_armed) = (arm != Arm::Mask, arm == Arm::Always);
        }
        self.deliver(cx, id);
    }

    fn deliver(&mut self, cx: &mut Context, id: u32) {
        let Some(NoticeRing {
            request,
            slots,
            entries,
            stays_armed,
        }) = self.rings.get_mut(id)
        else {
            return;
        };
        let interrupts = entries.deliver(|index, entry| {
            let entry = entry.with_valid(index & slots.entries == 0);
            let written = slots.publish(cx.memory, index & (slots.entries - 1), &entry.0);
            written
                .map_err(|error| cx.misuse(format_args!("an entry of ring {id} is lost: {error}")))
                .is_ok()
        });
        entries.is_armed |= *stays_armed;
        if interrupts && request.nq_ring_id_valid() {
            let notice = Notice::about(
                request.nq_ring_id(),
                NoticeType::CQ_NOTIFICATION,
                request.cq_handle(),
            );
            self.post(cx, notice);
        } else if interrupts {
            cx.interrupt(Interrupt::Msix(request.logical_id()));
        }
    }
}
