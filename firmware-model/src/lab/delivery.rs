//! Carries frames from the node that sent them, past the hook and the capture, to their receivers.

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Lab, Output, Shared};
use crate::copy::LargeCopy;
use crate::ethernet::MacAddress;
use crate::faults::Packet;
use crate::hook::Kind;
use crate::ib::infiniband::VCRC_SIZE;
use crate::ib::{Route, Train};
use crate::subnet;
use crate::wire::{Frame, Hop};

impl Lab {
    /// What a frame counts as, beside its payload.
    const FRAME_COST: usize = 4 << 10;

    /// Empties the wire, and returns what that has cost, in bytes. Doing so after every step is what
    /// lets a train refer to the sender's memory: nothing can give that memory back meanwhile.
    pub(super) fn deliver(&mut self) -> usize {
        let mut carried = 0;
        loop {
            if let Some((node, hop, frame)) = self.shared.wire.next() {
                let size = frame.payload_size();
                carried += size + Self::FRAME_COST;
                if size >= LargeCopy::SHORTEST && self.may_defer && self.deferred.is_none() {
                    self.carry_large(node, hop, &frame);
                } else {
                    self.carry(node, hop, &frame);
                }
            } else if let Some(output) = self.shared.subnet.next_output() {
                self.leave_subnet(output);
            } else {
                if self.shared.timing.is_some() {
                    (0..self.functions.len()).for_each(|node| _ = self.book_writes(node, None));
                }
                return carried;
            }
        }
    }

    #[inline]
    fn carry(&mut self, node: usize, hop: Hop, frame: &Frame) {
        match hop {
            Hop::Loopback => self.arrive(node, frame),
            Hop::Switch => self.enter_switch(node, frame),
        }
    }

    /// If the receiver leaves its copy for later, the sender's memory waits for that too.
    fn carry_large(&mut self, node: usize, hop: Hop, frame: &Frame) {
        for function in self.functions.iter().flatten() {
            function.memory.may_defer.set(true);
        }
        self.carry(node, hop, frame);
        let memories = self.functions.iter().flatten().map(|it| &it.memory);
        for receiver in memories.filter(|memory| !memory.may_defer.take()) {
            if let Some((copy, sender)) = receiver.copy().zip(self.functions[node].as_ref()) {
                sender.memory.share_in(copy.clone());
                self.deferred = Some(copy);
            }
        }
    }

    #[inline]
    pub(super) fn enter_switch(&mut self, node: usize, frame: &Frame) {
        if self.shared.gate.is_active() || self.shared.settings.capture {
            self.pass_frame(node, frame, Kind::Packet, Self::switch);
        } else {
            self.shared.gate.position += 1;
            self.switch(node, frame);
        }
    }

    /// Takes a frame through the gate and on to `next`. A train is cut for a rule that may want its
    /// packets, so what a rule holds never refers to guest memory.
    #[cold]
    fn pass_frame(
        &mut self,
        node: usize,
        frame: &Frame,
        kind: Kind,
        next: fn(&mut Self, usize, &Frame),
    ) {
        let Shared {
            gate,
            clock,
            settings,
            ..
        } = &mut self.shared;
        if !frame.is_real() && (settings.capture || gate.watches(kind, node)) {
            let packets = frame.cut().into_iter();
            return packets.for_each(|packet| self.pass_frame(node, &packet, kind, next));
        }
        let packet = Packet::new(frame.clone(), kind == Kind::Arrival);
        if let Some(packet) = gate.pass(clock.now(), node, packet).passed() {
            packet.frames().for_each(|frame| next(self, node, &frame));
        }
    }

    pub(super) fn switch(&mut self, from: usize, frame: &Frame) {
        if !self.shared.wire.has_cable(from) {
            return;
        }
        if self.shared.settings.capture {
            self.capture(frame);
        }
        self.shared.wire.count_departure(from, frame);
        if let Some((destination, source)) = frame.addresses() {
            self.shared.wire.learn(source, from);
            self.switch_ethernet(from, destination, frame);
        } else if let Some(train) = frame.train() {
            self.switch_infiniband(from, &train, frame);
        }
    }

    fn capture(&mut self, frame: &Frame) {
        let Shared {
            settings,
            clock,
            outputs,
            ..
        } = &mut self.shared;
        let captured = |frame| Output::Captured {
            at: clock.now(),
            frame,
        };
        if settings.capture {
            outputs.extend(frame.cut().into_iter().map(captured));
        }
    }

    fn switch_ethernet(&mut self, from: usize, destination: MacAddress, frame: &Frame) {
        match self.shared.wire.port_of(destination) {
            Some(to) if to == from => {}
            Some(to) => self.leave_switch(from, to, frame),
            None => {
                for to in (0..self.functions.len()).filter(|&to| to != from) {
                    if self.functions[to]
                        .as_ref()
                        .is_none_or(|function| !function.is_infiniband)
                    {
                        self.leave_switch(from, to, frame);
                    }
                }
            }
        }
    }

    fn switch_infiniband(&mut self, from: usize, train: &Train, frame: &Frame) {
        let (subnet, size) = (
            &mut self.shared.subnet,
            train.wire_size() - train.packets as usize * VCRC_SIZE,
        );
        if let Some(datagram) = train.as_datagram() {
            return subnet.send_datagram(from, datagram, size);
        }
        let Route::InfiniBand(route) = &train.route else {
            return;
        };
        let mut receivers = SmallVec::new();
        subnet.forward(from, route.dlid, train.packets.into(), size, &mut receivers);
        for &to in &receivers {
            self.leave_switch(from, to, frame);
        }
    }

    fn leave_subnet(&mut self, output: subnet::Output) {
        match output {
            subnet::Output::Datagram {
                node,
                datagram,
                is_from_fabric,
            } => {
                let frame = Frame::Train(Train::of_datagram(&datagram));
                if is_from_fabric {
                    self.capture(&frame);
                }
                self.reach_port(node, &frame);
            }
            subnet::Output::Event { node, event } => {
                let (card, mut cx) = self.enter(node);
                card.port_changed(&mut cx, event);
            }
        }
    }

    #[inline]
    fn leave_switch(&mut self, from: usize, to: usize, frame: &Frame) {
        match &mut self.shared.timing {
            Some(timing) if self.functions[to].is_some() => timing.forward(from, to, frame.clone()),
            _ => self.reach_port(to, frame),
        }
    }

    pub(super) fn reach_port(&mut self, node: usize, frame: &Frame) {
        if self.shared.gate.watches(Kind::Arrival, node) {
            self.pass_frame(node, frame, Kind::Arrival, Self::enter_port);
        } else {
            self.enter_port(node, frame);
        }
    }

    pub(super) fn enter_port(&mut self, node: usize, frame: &Frame) {
        if self.shared.wire.has_cable(node) {
            self.shared.wire.count_arrival(node, frame);
            self.arrive(node, frame);
        }
    }

    pub(super) fn arrive(&mut self, node: usize, frame: &Frame) {
        if self.functions[node].is_some() {
            let (card, mut cx) = self.enter(node);
            return match frame {
                Frame::Burst(burst) => card.receive_burst(&mut cx, burst),
                frame => card.receive(&mut cx, frame),
            };
        }
        let Shared { wire, outputs, .. } = &mut self.shared;
        let mut emit = |bytes: Bytes| {
            if let Some(charge) = wire.reserve(node, bytes.len()) {
                outputs.push(Output::Frame {
                    node,
                    bytes,
                    charge,
                });
            }
        };
        match frame {
            Frame::Ethernet(bytes) | Frame::InfiniBand(bytes) => emit(bytes.clone()),
            Frame::Train(train) => train.cut().for_each(emit),
            Frame::Burst(burst) => burst.cut().for_each(emit),
        }
    }
}
