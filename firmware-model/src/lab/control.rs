//! What rules and users can do to a lab from outside its cards, and what they can see of it.

use std::any::Any;

use super::Lab;
use crate::contract::{Leak, Object, Violation};
use crate::faults::{
    self, BadRule, Effect, Emission, Fault, HeldStep, Holding, Moment, Packet, Rule, RuleStatus,
};
use crate::hook::{Kind, Signal, Step};
use crate::pci::{Interrupt, RegisterAccess};
use crate::subnet::PortEvent;
use crate::trace::{self, Readings};
use crate::wire::RDMA_BYTES;

impl Lab {
    /// Puts a rule in force, once every node has been added. [`faults::check_rule`] has passed it.
    pub fn add_rule(&mut self, rule: Rule) {
        self.shared.gate.add(self.shared.clock.now(), rule);
    }

    pub fn remove_rule(&mut self, name: &str) -> Result<(), BadRule> {
        self.find_rule(name)
            .map(|index| self.shared.gate.remove(index))
    }

    /// Fires a rule whatever its trigger and count. One that needs a step to act on is armed instead.
    pub fn fire_rule(&mut self, name: &str) -> Result<(), BadRule> {
        self.find_rule(name)
            .map(|index| self.shared.gate.fire(self.shared.clock.now(), index))
    }

    fn find_rule(&self, name: &str) -> Result<usize, BadRule> {
        let unknown = || faults::unknown("rule", name, self.rules().iter().map(|rule| &*rule.name));
        self.shared.gate.find(name).ok_or_else(unknown)
    }

    pub fn rules(&self) -> Vec<RuleStatus> {
        self.shared.gate.statuses()
    }

    pub fn removed_rules(&self) -> &[RuleStatus] {
        self.shared.gate.retired()
    }

    /// Arms, disarms and sets off the rules that wait for this mark of a guest's.
    pub fn mark(&mut self, node: usize, name: &str) {
        self.record(|| super::Input::Mark(name.into()));
        self.shared.gate.mark(self.shared.clock.now(), node, name);
    }

    /// Ends the stop for a rule.
    pub fn go_on(&mut self) {
        self.shared.gate.is_stopped = false;
    }

    pub fn held(&mut self) -> Vec<HeldStep> {
        self.shared.gate.held()
    }

    /// Whether rules have tried to hold more than [`faults::MOST_HELD`] steps, or to put off more
    /// than [`faults::MOST_PENDING`] actions.
    pub fn has_lost_steps(&self) -> bool {
        self.shared.gate.has_lost_steps
    }

    /// Lets held steps go on, in their order, and returns how many there were.
    pub fn release(&mut self, which: &Holding) -> usize {
        let steps = self.shared.gate.take(which);
        let count = steps.len();
        for (node, mut step) in steps {
            self.note(node, "release", || about(&mut *step));
            self.resume(node, step);
        }
        count
    }

    pub fn discard(&mut self, which: &Holding) -> usize {
        let mut steps = self.shared.gate.take(which);
        for (node, step) in &mut steps {
            self.note(*node, "discard", || about(&mut **step));
        }
        steps.len()
    }

    pub(super) fn resume(&mut self, node: usize, step: Box<dyn Any>) {
        match step.downcast::<Packet>() {
            Ok(packet) if packet.is_arriving => {
                packet.frames().for_each(|it| self.enter_port(node, &it))
            }
            Ok(packet) => packet.frames().for_each(|it| self.switch(node, &it)),
            Err(step) => {
                let (card, mut cx) = self.enter(node);
                if let Some(access) = step.downcast_ref::<RegisterAccess>() {
                    access.apply(card, &mut cx);
                } else if let Some(&interrupt) = step.downcast_ref::<Interrupt>() {
                    cx.signal(interrupt);
                } else {
                    card.resume(&mut cx, step);
                }
            }
        }
        self.deliver();
    }

    fn note(&mut self, node: usize, name: &str, fields: impl FnOnce() -> Readings) {
        self.shared
            .gate
            .record(self.shared.clock.now(), node, Kind::Fault, name, fields);
    }

    pub(super) fn apply(&mut self, node: usize, effect: Effect) {
        let now = self.shared.clock.now();
        match effect {
            Effect::Resume(item) => _ = self.release(&Holding::Item(item)),
            Effect::Release(rule) => _ = self.release(&Holding::Rule(rule)),
            Effect::Discard(rule) => _ = self.discard(&Holding::Rule(rule)),
            Effect::Fault(name) => self.cause(node, &name),
            Effect::Emit(emission) => self.emit(node, emission),
            Effect::Tick(spell) => self.shared.gate.tick(now, spell),
            Effect::Fired(rule) => {
                _ = self
                    .shared
                    .gate
                    .admit(now, node, &mut Signal::new(Kind::Rule, rule))
            }
        }
    }

    fn emit(&mut self, node: usize, emission: Emission) {
        let card = self.functions[node].as_ref().map(|function| &function.card);
        let mut blanks = card.into_iter().flat_map(|card| card.blank_events());
        if let Some(mut event) = blanks.find(|it| it.name().eq_ignore_ascii_case(&emission.event)) {
            faults::set(&mut *event, &emission.set);
            self.note(node, "emit", || about(&mut *event));
            self.resume(node, event);
            self.shared
                .gate
                .repeat(self.shared.clock.now(), node, emission);
        }
    }

    /// Causes a fault by its name. In a mixed lab, a node that lacks the fault is left alone.
    pub fn cause(&mut self, node: usize, name: &str) {
        let card = self.functions[node]
            .as_ref()
            .map(|function| &*function.card);
        let Some(fault) = Fault::all_of(card).find(|fault| fault.name.eq_ignore_ascii_case(name))
        else {
            return;
        };
        self.note(node, fault.name, Readings::new);
        match fault {
            Fault::LINK_DOWN | Fault::LINK_UP => self.set_cable(node, fault == Fault::LINK_UP),
            Fault::RESET => self.reset_card(node),
            Fault::VANISH => {
                self.reset_card(node);
                self.function(node).is_gone = true;
            }
            Fault::REAPPEAR => self.function(node).is_gone = false,
            own => {
                let (card, mut cx) = self.enter(node);
                card.suffer(&mut cx, own);
            }
        }
        self.deliver();
    }

    fn set_cable(&mut self, node: usize, is_in: bool) {
        if self.shared.wire.set_cable(node, is_in) == is_in {
            return;
        }
        match &self.functions[node] {
            Some(function) if function.is_infiniband => self.shared.subnet.set_cable(node, is_in),
            Some(_) => {
                let (card, mut cx) = self.enter(node);
                card.port_changed(
                    &mut cx,
                    if is_in {
                        PortEvent::Active
                    } else {
                        PortEvent::Down
                    },
                );
            }
            None => {}
        }
    }

    pub fn has_cable(&self, node: usize) -> bool {
        self.shared.wire.has_cable(node)
    }

    /// What the driver has made on a node's card, with the state of each.
    pub fn objects(&self, node: usize) -> Vec<Object> {
        let Some(function) = &self.functions[node] else {
            return Vec::new();
        };
        let objects = self.shared.ledgers[node].objects();
        objects
            .map(|(id, object)| Object {
                fields: function.card.inspect(id).unwrap_or_default(),
                ..object
            })
            .collect()
    }

    /// The node's traffic on the switch, and its card's own counts.
    pub fn counters(&self, node: usize) -> Vec<(&'static str, u64)> {
        let traffic = self.shared.wire.traffic(node);
        let on_switch = [
            ("sent_packets", traffic.sent.packets),
            ("sent_bytes", traffic.sent.bytes),
            ("received_packets", traffic.received.packets),
            ("received_bytes", traffic.received.bytes),
            ("overflows", traffic.overflows),
        ];
        let mut counters = on_switch.to_vec();
        if self.functions[node].is_some() {
            counters.push((RDMA_BYTES, traffic.rdma_bytes));
            counters.extend(traffic.transport.named());
        }
        counters.extend(self.shared.timing.iter().flat_map(|it| it.counters(node)));
        counters
    }

    pub fn timeline(&self) -> Vec<Moment> {
        self.shared.gate.timeline.0.iter().cloned().collect()
    }

    pub fn violations(&self) -> &[Violation] {
        &self.shared.findings.violations
    }

    pub fn leaks(&self) -> &[Leak] {
        &self.shared.findings.leaks
    }
}

/// Says in the trace which step is meant.
fn about(step: &mut dyn Step) -> Readings {
    let mut fields = trace::readings([
        ("kind", trace::text(step.kind())),
        ("name", trace::text(step.name())),
    ]);
    fields.extend(trace::read_fields(step));
    fields
}
