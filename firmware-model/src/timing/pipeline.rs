//! A packet's way through the card that sends it and the card that receives it.

use std::collections::VecDeque;
use std::time::Duration;

use oorandom::Rand32;
use rustc_hash::FxHashMap;

use super::Parameter::*;
use super::dcqcn::Rate;
use super::host_side::HostSide;
use super::resources::{Bus, Cache, Server};
use super::switch::Port;
use super::{Event, Picos, Profile, Scale, Timing, time};
use crate::ib::{Body, Route};
use crate::iwarp::{Burst, Data};
use crate::keys::{Segment, total_length};
use crate::payload::Payload;
use crate::trace::{Reading, Readings};
use crate::wire::{Frame, Hop};

/// Stands for all of a netdev's queues, where others have their QP's number.
pub const NETDEV: u32 = u32::MAX;
/// How many bytes a queue may have inside its card. That covers two reads over the bus.
const WINDOW: usize = 64 << 10;
/// What a small packet takes of that.
const LEAST_CHARGE: usize = 512;
/// A WQE without its inline data.
const WQE_SIZE: usize = 64;

/// What a transport knows of the packet that it is about to send.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub(super) queue: u32,
    /// For the first packet of a work request.
    wqe_size: Option<usize>,
    is_inline: bool,
}

impl Origin {
    /// For a packet that no work request stands behind, such as an ACK or a read's response.
    #[inline]
    pub fn answer(queue: u32) -> Self {
        Self {
            queue,
            ..Self::default()
        }
    }

    pub fn request(queue: u32, segments: &[Segment], is_first: bool) -> Self {
        let is_inline = segments.iter().all(|it| it.key.is_none());
        let inline_size = total_length(segments) as usize * usize::from(is_inline);
        Self {
            queue,
            wqe_size: is_first.then_some(WQE_SIZE + inline_size),
            is_inline,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Fetch,
    Process,
    Gather,
    Link,
    Switch,
    Receive,
    Write,
}

const STAGE_NAMES: [&str; Stage::Write as usize + 1] = [
    "fetch_ns",
    "process_ns",
    "gather_ns",
    "link_ns",
    "switch_ns",
    "receive_ns",
    "write_ns",
];

/// What goes with a packet, whatever rules do to its bytes.
#[derive(Clone, Default)]
pub struct Ticket {
    pub(super) origin: Origin,
    destination_queue: u32,
    /// More of its message is to come, so nothing waits for its data.
    pub is_midway: bool,
    pub(super) is_roce: bool,
    pub(super) is_rdma_write: bool,
    pub(super) is_marked: bool,
    /// When its sender has put its last byte on the link.
    pub(super) tail: Picos,
    /// When the card took up its message, and when it took up this packet.
    begun: Picos,
    launched: Picos,
    /// When each stage ended.
    ends: [Picos; STAGE_NAMES.len()],
}

impl Ticket {
    /// For a packet that first shows at the switch.
    pub(super) fn at_switch(now: Picos) -> Self {
        Self {
            origin: Origin::answer(NETDEV),
            destination_queue: NETDEV,
            begun: now,
            launched: now,
            ends: [now; _],
            ..Self::default()
        }
    }

    /// Where the time of the message that this packet ends has gone.
    pub fn account(&self, sender: usize, landing: Picos) -> Readings {
        let nanos = |from: Picos, to: Picos| Reading::Number(to.saturating_sub(from) / 1000);
        let mut fields = Readings::from([("from".into(), Reading::Number(sender as u64))]);
        if self.origin.queue != NETDEV {
            fields.insert("qpn".into(), Reading::Number(self.origin.queue.into()));
        }
        fields.insert("earlier_ns".into(), nanos(self.begun, self.launched));
        let (mut start, mut ends) = (self.launched, self.ends);
        ends[Stage::Write as usize] = landing;
        for (name, end) in STAGE_NAMES.into_iter().zip(ends) {
            fields.insert(name.into(), nanos(start, end));
            start = start.max(end);
        }
        fields.insert("total_ns".into(), nanos(self.begun, start));
        fields
    }
}

/// One packet in a timed lab. It owns its bytes.
pub struct Parcel {
    pub from: usize,
    /// `None` until the switch has chosen, and so `Some` from the start for loopback.
    pub to: Option<usize>,
    pub frame: Frame,
    pub ticket: Ticket,
    /// The stage that it is in.
    pub(super) stage: Stage,
    /// The payload that is read from memory, and whether the card lacked a page's translation.
    gathered: usize,
    is_untranslated: bool,
}

impl Parcel {
    pub(super) fn new(from: usize, to: Option<usize>, frame: Frame, ticket: Ticket) -> Box<Self> {
        Box::new(Self {
            from,
            to,
            frame,
            ticket,
            stage: Stage::Fetch,
            gathered: 0,
            is_untranslated: false,
        })
    }

    pub fn is_loopback(&self) -> bool {
        self.to == Some(self.from)
    }
}

/// A send queue, while it has packets inside the card or a limit on its rate.
#[derive(Default)]
pub struct Flow {
    /// When each packet was launched, and its share of the window.
    inside: VecDeque<(Picos, usize)>,
    charged: usize,
    /// When its latest packet ends each stage before the link, so that none overtakes another.
    ends: [Picos; Stage::Link as usize],
    message_begun: Option<Picos>,
    pub(super) rate: Option<Rate>,
}

pub struct Pipeline {
    pub bus: Bus,
    pub host: HostSide,
    pub port: Port,
    pub flows: FxHashMap<u32, Flow>,
    /// For sending, and for receiving.
    units: [Vec<Server>; 2],
    pub contexts: Cache,
    /// Fetches one missing context at a time.
    context_fetcher: Server,
    pub pages: Cache,
    pub firmware: Server,
    pub random: Rand32,
    request_cost: Picos,
    packet_cost: Picos,
    latency: Picos,
    pub write_check: Picos,
    pub command_cost: Picos,
    pub interrupt_gap: Picos,
    push_bytes: usize,
}

impl Pipeline {
    pub fn new(node: usize, profile: &Profile, scale: Scale) -> Self {
        let cycles = |count, scale: Scale| scale.nanos(profile[count] * 1e3 / profile[ClockMhz]);
        Self {
            bus: Bus::new(profile, scale),
            host: HostSide::default(),
            port: Port::new(profile, scale),
            flows: FxHashMap::default(),
            units: std::array::from_fn(|_| vec![Server::default(); profile[Units] as usize]),
            contexts: Cache::new(profile[CachedContexts]),
            context_fetcher: Server::default(),
            pages: Cache::new(profile[CachedPages]),
            firmware: Server::default(),
            random: Rand32::new(node as u64),
            request_cost: cycles(RequestCycles, scale),
            packet_cost: cycles(PacketCycles, scale),
            latency: cycles(PipelineCycles, scale),
            write_check: cycles(WriteCheckCycles, scale),
            // A driver's patience does not grow with the slow-down.
            command_cost: cycles(CommandCycles, Scale(1.0)),
            interrupt_gap: scale.nanos(profile[InterruptGapNs]),
            push_bytes: profile[PushBytes] as usize,
        }
    }

    /// When a packet of `queue` is through its unit and the logic behind it.
    fn process(&mut self, now: Picos, stage: Stage, queue: u32, starts_request: bool) -> Picos {
        let mut ready = now;
        if self.contexts.misses(queue as usize) {
            ready = self.context_fetcher.book(now, self.bus.read_latency);
        }
        let units = &mut self.units[usize::from(stage == Stage::Receive)];
        let unit = queue as usize % units.len();
        let cost = self.packet_cost + self.request_cost * Picos::from(starts_request);
        units[unit].book(ready, cost) + self.latency
    }

    /// A packet has left the card, which makes room for the next.
    pub(super) fn release(&mut self, queue: u32) {
        let Some(flow) = self.flows.get_mut(&queue) else {
            return;
        };
        flow.charged -= flow.inside.pop_front().map_or(0, |(_, charge)| charge);
        if flow.inside.is_empty() && flow.rate.is_none() && flow.message_begun.is_none() {
            self.flows.remove(&queue);
        }
    }
}

/// A train's or a burst's, with whether more of its message follows.
fn payload_of(frame: &mut Frame) -> Option<(&mut Payload, bool)> {
    match frame {
        Frame::Train(train) => Some((&mut train.payload, !train.header.last)),
        Frame::Burst(Burst {
            data: Data::Fpdus(fpdus),
            ..
        }) => Some((&mut fpdus.payload, !fpdus.header.is_last())),
        _ => None,
    }
}

impl Timing {
    /// Takes a packet from a card's transport.
    pub fn launch(&mut self, node: usize, hop: Hop, mut frame: Frame) {
        let (now, scale) = (self.now, self.scale);
        let (origin, destination_queue, mut gathered) = match &frame {
            Frame::Train(train) => (self.origin, train.header.destination_qp, 0),
            Frame::Burst(burst) => (self.origin, burst.flow.source.port().into(), 0),
            real => {
                let origin = Origin {
                    wqe_size: Some(WQE_SIZE),
                    ..Origin::answer(NETDEV)
                };
                (origin, NETDEV, real.wire_size())
            }
        };
        let card = self.card(node);
        let (mut is_midway, mut is_untranslated) = (false, false);
        if let Some((payload, has_more)) = payload_of(&mut frame) {
            if !origin.is_inline {
                gathered = payload.len();
                is_untranslated = card.pages.misses_any(payload.pages());
            }
            is_midway = has_more;
            payload.detach();
        }

        let flow = card.flows.entry(origin.queue).or_default();
        let is_lone = flow.inside.is_empty() && origin.queue != NETDEV;
        let fetched = match origin.wqe_size {
            Some(size) if !is_lone || size > card.push_bytes => card.bus.read(now, size),
            _ => now,
        };
        let charge = frame.wire_size().max(LEAST_CHARGE);
        flow.inside.push_back((now, charge));
        flow.charged += charge;
        if let Some(rate) = &mut flow.rate {
            rate.spend(now, card.port.cost(&frame), scale);
        }
        let mut begun = now;
        if is_midway || gathered > 0 {
            begun = flow.message_begun.take().unwrap_or(now);
            flow.message_begun = is_midway.then_some(begun);
        }

        let ticket = Ticket {
            origin,
            destination_queue,
            is_midway,
            is_roce: matches!(&frame, Frame::Train(it) if matches!(it.route, Route::Roce(_))),
            is_rdma_write: matches!(&frame, Frame::Train(it) if matches!(it.header.body, Body::Write { .. })),
            begun,
            launched: now,
            ..Ticket::default()
        };
        let to = matches!(hop, Hop::Loopback).then_some(node);
        let mut parcel = Parcel::new(node, to, frame, ticket);
        (parcel.gathered, parcel.is_untranslated) = (gathered, is_untranslated);
        if origin.wqe_size.is_some() {
            self.stir(now);
        }
        self.enter(parcel, Stage::Fetch, fetched);
    }

    /// Starts a stage that ends `at`, or as soon after as the order of its queue allows.
    pub(super) fn enter(&mut self, mut parcel: Box<Parcel>, stage: Stage, mut at: Picos) {
        if (stage as usize) < Stage::Link as usize {
            let flows = &mut self.card(parcel.from).flows;
            let end =
                &mut flows.entry(parcel.ticket.origin.queue).or_default().ends[stage as usize];
            at = at.max(*end);
            *end = at;
        }
        (parcel.stage, parcel.ticket.ends[stage as usize]) = (stage, at);
        self.events.push(at, Event::Passed(parcel));
    }

    /// Moves a packet on from the stage that it has ended. It comes back if that takes the lab.
    pub(super) fn pass(&mut self, parcel: Box<Parcel>) -> Option<Box<Parcel>> {
        let (now, origin) = (self.now, parcel.ticket.origin);
        match parcel.stage {
            Stage::Fetch => {
                let (card, is_first) = (self.card(parcel.from), origin.wqe_size.is_some());
                let done = card.process(now, Stage::Process, origin.queue, is_first);
                self.enter(parcel, Stage::Process, done);
            }
            Stage::Process => {
                let (bus, mut done) = (&mut self.card(parcel.from).bus, now);
                if parcel.gathered > 0 {
                    done = bus.read(now, parcel.gathered);
                }
                if parcel.is_untranslated {
                    done += bus.read_latency;
                }
                self.enter(parcel, Stage::Gather, done);
            }
            Stage::Gather if !parcel.is_loopback() => self.queue_for_link(parcel),
            Stage::Gather | Stage::Switch => {
                if parcel.is_loopback() {
                    self.card(parcel.from).release(origin.queue);
                }
                let (card, queue) = (self.card(parcel.to?), parcel.ticket.destination_queue);
                let done = card.process(now, Stage::Receive, queue, false);
                self.enter(parcel, Stage::Receive, done);
            }
            Stage::Link | Stage::Receive | Stage::Write => return Some(parcel),
        }
        None
    }

    /// How many packets of a queue are inside its card, and when to look again. That grows with
    /// their age, so a queue that is stalled costs little.
    pub fn unsent(&mut self, node: usize, queue: u32) -> Option<(u64, Duration)> {
        let (now, card) = (self.now, self.card(node));
        let inside = &card.flows.get(&queue)?.inside;
        let age = now - inside.front()?.0;
        let pause = time((age / 4).max(card.bus.crossing / 2));
        Some((inside.len() as u64, pause))
    }

    /// How long a queue must wait before it sends again, if it must.
    pub fn hold_back(&mut self, node: usize, queue: u32) -> Option<Duration> {
        let now = self.now;
        let flow = self.card(node).flows.get(&queue)?;
        match &flow.rate {
            Some(rate) if rate.next_packet > now => Some(time(rate.next_packet - now)),
            _ if flow.charged < WINDOW => None,
            _ => self.unsent(node, queue).map(|(_, pause)| pause),
        }
    }
}
