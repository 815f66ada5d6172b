//! Links, and the switch's queues. The switch cuts through, and has one queue for each receiver.

use std::collections::VecDeque;

use super::Parameter::*;
use super::dcqcn::chance_of_marking;
use super::pipeline::{Parcel, Stage, Ticket};
use super::resources::Server;
use super::{Event, Picos, Profile, Scale, Timing};
use crate::ethernet::{FCS_SIZE, SHORTEST_FRAME};
use crate::wire::Frame;

/// The preamble and the gap between frames.
const ETHERNET_FRAMING: usize = 20;
/// The symbols that start and end a packet.
const INFINIBAND_FRAMING: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// For each port.
    pub buffer: usize,
    /// Stops a sender whose packets fill its buffer, by credits or PFC. If not, a full queue drops.
    pub is_lossless: bool,
    pub has_dcqcn: bool,
}

/// What congestion has done at one port.
#[derive(Clone, Copy, Default, Debug)]
pub struct Congestion {
    /// How often the switch has stopped this sender.
    pub pauses: u64,
    pub drops: u64,
    pub marked_packets: u64,
    pub cnps_sent: u64,
    pub cnps_received: u64,
}

/// A card's link, with its side of the switch.
#[derive(Default)]
pub struct Port {
    per_byte: f64,
    cable: Picos,
    waiting: VecDeque<Box<Parcel>>,
    uplink: Server,
    downlink: Server,
    /// The bytes from this port, and for it, that their receiver has not yet taken.
    lent: usize,
    queued: usize,
    /// An event will look at `waiting`.
    will_send: bool,
    pub congestion: Congestion,
    /// How many packets have joined its queue, and the sum of what they found there.
    arrivals: u64,
    queue_sum: u64,
}

impl Port {
    pub fn new(profile: &Profile, scale: Scale) -> Self {
        Self {
            per_byte: scale.per_byte(profile[LinkGbps]),
            cable: scale.nanos(profile[CableNs]),
            ..Self::default()
        }
    }

    pub fn cost(&self, frame: &Frame) -> Picos {
        let bytes = match frame.addresses() {
            Some(_) => frame.wire_size().max(SHORTEST_FRAME) + FCS_SIZE + ETHERNET_FRAMING,
            None => frame.wire_size() + INFINIBAND_FRAMING,
        };
        (bytes as f64 * self.per_byte) as Picos
    }

    pub fn mean_queue(&self) -> u64 {
        self.queue_sum / self.arrivals.max(1)
    }
}

impl Timing {
    fn port(&mut self, node: usize) -> Option<&mut Port> {
        self.cards[node].as_mut().map(|card| &mut card.port)
    }

    pub(super) fn queue_for_link(&mut self, parcel: Box<Parcel>) {
        let node = parcel.from;
        self.card(node).port.waiting.push_back(parcel);
        self.serve_link(node);
    }

    pub(super) fn link_is_free(&mut self, node: usize) {
        self.card(node).port.will_send = false;
        self.serve_link(node);
    }

    fn serve_link(&mut self, node: usize) {
        let (now, switch) = (self.now, self.switch);
        loop {
            let card = self.card(node);
            let port = &mut card.port;
            let is_paused = switch.is_lossless && port.lent >= switch.buffer;
            if is_paused || port.will_send || port.waiting.is_empty() {
                return;
            } else if let free_at = port.uplink.free_at
                && free_at > now
            {
                port.will_send = true;
                return self.events.push(free_at, Event::LinkFree(node));
            }
            let mut parcel = port.waiting.pop_front().expect("it is not empty");
            let (cost, cable) = (port.cost(&parcel.frame), port.cable);
            parcel.ticket.tail = port.uplink.book(now, cost) + cable;
            card.release(parcel.ticket.origin.queue);
            self.enter(parcel, Stage::Link, now + cable);
        }
    }

    /// Whether a node's queue has no room. That holds back senders that are not cards.
    pub fn is_full(&mut self, node: usize) -> bool {
        let buffer = self.switch.buffer;
        self.port(node).is_some_and(|port| port.queued >= buffer)
    }

    /// Queues a packet for a card.
    pub fn forward(&mut self, from: usize, to: usize, frame: Frame) {
        let (now, switch, size) = (self.now, self.switch, frame.wire_size());
        let mut ticket = (self.switching.clone()).unwrap_or_else(|| Ticket::at_switch(now));
        let chance = self.random.rand_float();
        let port = &mut self.card(to).port;
        if !switch.is_lossless && port.queued + size > switch.buffer {
            port.congestion.drops += 1;
            return;
        }
        ticket.is_marked =
            switch.has_dcqcn && ticket.is_roce && chance < chance_of_marking(port.queued);
        port.arrivals += 1;
        port.queue_sum += port.queued as u64;
        port.queued += size;
        // It cannot leave faster than it comes in.
        let cost = port.cost(&frame);
        let start = now.max(ticket.tail.saturating_sub(cost));
        let arrival = port.downlink.book(start, cost) + port.cable;
        if let Some(sender) = self.port(from) {
            let stops = (sender.lent..sender.lent + size).contains(&(switch.buffer - 1));
            sender.congestion.pauses += u64::from(stops && switch.is_lossless);
            sender.lent += size;
        }
        let parcel = Parcel::new(from, Some(to), frame, ticket);
        self.enter(parcel, Stage::Switch, arrival);
    }

    /// A card has taken a packet from the switch. Its room is free once its data is off the card.
    pub fn taken(&mut self, from: usize, to: usize, size: usize, ticket: &Ticket, at: Picos) {
        self.events.push(at, Event::Freed { from, to, size });
        if !ticket.is_marked {
            return;
        }
        let (now, scale, queue) = (self.now, self.scale, ticket.origin.queue);
        let sender = self.card(from);
        let (way_back, flow) = (sender.port.cable, sender.flows.entry(queue).or_default());
        let notifies = flow.rate.get_or_insert_default().notifies(now, scale);
        let port = &mut self.card(to).port;
        port.congestion.marked_packets += 1;
        if notifies {
            port.congestion.cnps_sent += 1;
            let arrival = now + port.cable + way_back;
            self.events.push(arrival, Event::Cnp(from, queue));
        }
    }

    pub(super) fn free(&mut self, from: usize, to: usize, size: usize) {
        self.card(to).port.queued -= size;
        if let Some(sender) = self.port(from) {
            sender.lent -= size;
            self.serve_link(from);
        }
    }

    pub(super) fn slow_down(&mut self, node: usize, queue: u32) {
        let (now, scale, card) = (self.now, self.scale, self.card(node));
        card.port.congestion.cnps_received += 1;
        let flow = card.flows.entry(queue).or_default();
        flow.rate.get_or_insert_default().cut(now, scale);
    }
}
