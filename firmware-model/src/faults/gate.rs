//! The one place through which every step of every card passes.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agenda::{Agenda, Effect};
use super::live::{Live, RuleStatus, resolve, set};
use super::rule::{Action, Emission, Rule, Trigger};
use super::timeline::Timeline;
use crate::clock::Time;
use crate::hook::{Gated, Kind, Signal, Spoil, Step};
use crate::lab::Settings;
use crate::trace::{self, Readings, Record};

/// A step beyond these is lost, and the lab reports it.
pub const MOST_HELD: usize = 1 << 16;
/// A reordered packet goes on after this long, if no other comes to overtake it.
const LONGEST_REORDERING: Duration = Duration::from_millis(10);

/// Which held steps are meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Holding {
    All,
    Item(u64),
    Rule(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldStep {
    pub item: u64,
    pub guest: usize,
    pub rule: String,
    pub kind: Kind,
    pub name: String,
    pub fields: Readings,
}

struct Held {
    node: usize,
    rule: String,
    step: Box<dyn Step>,
}

/// What the rules make of one step. Each number is the item under which a copy is to be held.
#[derive(Default)]
struct Fate {
    is_dropped: bool,
    held_as: Option<(u64, String)>,
    duplicates: Vec<(u64, String)>,
}

#[derive(Default)]
pub(crate) struct Gate {
    /// There are rules, or a trace. If not, a step costs a count and a branch.
    is_active: bool,
    is_tracing: bool,
    seed: u64,
    rules: Vec<Live>,
    /// Those that were removed, for the report.
    retired: Vec<RuleStatus>,
    /// Numbers held items, spells of being armed, and effects of equal time.
    serial: u64,
    held: BTreeMap<u64, Held>,
    pub has_lost_steps: bool,
    /// Reordered packets, each with the node and kind of step that will overtake it.
    overtaken: Vec<(usize, Kind, u64)>,
    agenda: Agenda,
    pub position: u64,
    pub records: Vec<Record>,
    pub timeline: Timeline,
    /// For each node, a rule that has made the driver and the card disagree on what was said.
    pub meddlers: BTreeMap<usize, String>,
    pub nodes: usize,
    /// For a debugger: a rule that fires holds its step, and stops the agenda.
    stops_at_rules: bool,
    pub is_stopped: bool,
    /// The node and the rule of a stop that the world has not heard of.
    pub stop: Option<(usize, String)>,
}

impl Gate {
    pub fn new(settings: &Settings) -> Self {
        Self {
            seed: settings.seed,
            is_tracing: settings.trace,
            is_active: settings.trace,
            stops_at_rules: settings.stops_at_rules,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Whether a rule waits for steps of this kind at `node`.
    #[inline]
    pub fn watches(&self, kind: Kind, node: usize) -> bool {
        self.rules
            .iter()
            .any(|live| live.target(kind, node).is_some())
    }

    #[inline]
    pub fn pass<S: Step + Clone>(&mut self, now: Time, node: usize, step: S) -> Gated<S> {
        if self.is_active || Timeline::takes(step.kind()) {
            return self.pass_slowly(now, node, step);
        }
        self.position += 1;
        Gated::Passed(step)
    }

    #[cold]
    fn pass_slowly<S: Step + Clone>(&mut self, now: Time, node: usize, mut step: S) -> Gated<S> {
        let fate = self.decide(now, node, &mut step);
        for (item, rule) in fate.duplicates {
            self.hold(
                item,
                Held {
                    node,
                    rule,
                    step: Box::new(step.clone()),
                },
            );
        }
        match fate.held_as {
            Some((item, rule)) => {
                self.hold(
                    item,
                    Held {
                        node,
                        rule,
                        step: Box::new(step),
                    },
                );
                Gated::Held
            }
            None if fate.is_dropped => Gated::Dropped,
            None => Gated::Passed(step),
        }
    }

    /// Passes a step that cannot wait, and says whether it goes on.
    #[inline]
    pub fn admit(&mut self, now: Time, node: usize, step: &mut dyn Step) -> bool {
        self.position += u64::from(!self.is_active);
        !self.is_active || !self.decide(now, node, step).is_dropped
    }

    /// Arms, disarms and sets off the rules that wait for this mark of a guest's.
    pub fn mark(&mut self, now: Time, node: usize, name: &str) {
        self.decide(now, node, &mut Signal::new(Kind::Mark, name));
        self.hear(now, name);
    }

    /// Adds a record to the trace, and returns its position.
    pub fn record(
        &mut self,
        now: Time,
        node: usize,
        kind: Kind,
        name: &str,
        fields: impl FnOnce() -> Readings,
    ) -> u64 {
        self.position += 1;
        if Timeline::takes(kind) {
            self.timeline.add(now, node, kind, name);
        }
        if self.is_tracing {
            self.records.push(Record {
                position: self.position,
                nanoseconds: now.as_nanos() as u64,
                guest: node,
                kind,
                name: name.into(),
                fields: fields(),
            });
        }
        self.position
    }

    fn decide(&mut self, now: Time, node: usize, step: &mut dyn Step) -> Fate {
        let (kind, mut fate) = (step.kind(), Fate::default());
        let name = if self.is_tracing || Timeline::takes(kind) || self.watches(kind, node) {
            step.name()
        } else {
            String::new()
        };
        if !matches!(kind, Kind::Arrival | Kind::Rule) {
            self.record(now, node, kind, &name, || trace::read_fields(step));
        }
        let overtaken = self
            .overtaken
            .extract_if(.., |it| (it.0, it.1) == (node, kind));
        for (.., item) in overtaken.collect::<Vec<_>>() {
            self.schedule(now, node, Effect::Resume(item));
        }

        let mut fired = Vec::new();
        for index in 0..self.rules.len() {
            let live = &mut self.rules[index];
            let is_gone = fate.is_dropped || fate.held_as.is_some();
            if let Some(target) = live.target(kind, node)
                && !(is_gone && live.rule.then.iter().any(Action::changes_step))
                && live.matches(&name, step)
                && live.count(target)
            {
                fired.push(self.act(now, target, index, step, &mut fate));
            }
        }
        if let Some(rule) = fired.first().filter(|_| self.stops_at_rules)
            && step.can_wait()
            && !fate.is_dropped
            && fate.held_as.is_none()
        {
            self.serial += 1;
            fate.held_as = Some((self.serial, rule.clone()));
            self.schedule(now, node, Effect::Resume(self.serial));
        }
        // Only now, so that a rule does not see the step that armed it.
        fired.iter().for_each(|name| self.hear(now, name));
        fate
    }

    /// Carries out a rule's actions, and returns its name.
    fn act(
        &mut self,
        now: Time,
        node: usize,
        index: usize,
        step: &mut dyn Step,
        fate: &mut Fate,
    ) -> String {
        let Rule {
            name, then, wait, ..
        } = self.rules[index].rule.clone();
        let keywords: Vec<_> = then.iter().map(Action::keyword).collect();
        self.record(now, node, Kind::Rule, &name, || {
            trace::readings([("then", trace::text(keywords.join(",")))])
        });
        if self.stops_at_rules && !std::mem::replace(&mut self.is_stopped, true) {
            self.stop = Some((node, name.clone()));
        }
        let later = now + wait.unwrap_or_default().0;
        for action in then.0 {
            if deceives(&action, step.kind()) {
                self.meddlers.insert(node, name.clone());
            }
            self.serial += 1;
            let item = self.serial;
            if action.waits() {
                fate.held_as = Some((item, name.clone()));
            }
            match action {
                Action::Fail | Action::FailWith(_) => fail(step, &action),
                Action::Drop => fate.is_dropped = true,
                Action::Hold => {}
                Action::Delay(delay) => self.schedule(now + delay.0, node, Effect::Resume(item)),
                Action::Duplicate => {
                    fate.duplicates.push((item, name.clone()));
                    self.schedule(now, node, Effect::Resume(item));
                }
                Action::Reorder => {
                    self.overtaken.push((node, step.kind(), item));
                    self.schedule(now + LONGEST_REORDERING, node, Effect::Resume(item));
                }
                Action::Corrupt => step.spoil(Spoil::Corrupt(self.rules[index].random.rand_u64())),
                Action::Split => step.spoil(Spoil::Split(self.rules[index].random.rand_u64())),
                Action::Overrun => step.spoil(Spoil::Overrun),
                Action::Freeze => self.rules[index].freeze(node, step),
                Action::Set(settings) => {
                    let settings = resolve(&settings, step);
                    set(step, &settings);
                }
                Action::Emit(emission) => {
                    let set = resolve(&emission.set, step);
                    self.schedule(later, node, Effect::Emit(Emission { set, ..emission }));
                }
                Action::Release(rule) => self.schedule(later, node, Effect::Release(rule)),
                Action::Discard(rule) => self.schedule(later, node, Effect::Discard(rule)),
                Action::Fault(fault) => self.schedule(later, node, Effect::Fault(fault)),
            }
        }
        if self.watches(Kind::Rule, node) {
            self.schedule(now, node, Effect::Fired(name.clone()));
        }
        name
    }

    /// Arms and disarms the rules that wait for this mark or rule.
    fn hear(&mut self, now: Time, name: &str) {
        let is_it = |awaited: &Option<String>| {
            awaited
                .as_ref()
                .is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        for index in 0..self.rules.len() {
            let live = &mut self.rules[index];
            if is_it(&live.rule.until) {
                live.armed = None;
            } else if is_it(&live.rule.after) && live.armed.is_none() {
                self.arm(now, index);
            }
        }
    }

    fn arm(&mut self, now: Time, index: usize) {
        self.serial += 1;
        self.rules[index].armed = Some(self.serial);
        if let Trigger::Timer(delay) | Trigger::Period(delay) = self.rules[index].rule.when {
            self.schedule(now + delay.0, 0, Effect::Tick(self.serial));
        }
    }

    pub fn tick(&mut self, now: Time, spell: u64) {
        if let Some(index) = self.rules.iter().position(|live| live.armed == Some(spell)) {
            if let Trigger::Period(period) = self.rules[index].rule.when {
                self.schedule(now + period.0, 0, Effect::Tick(spell));
            }
            self.fire_everywhere(now, index, Live::count);
        }
    }

    /// Fires a rule with no step, for each node of its own that `counts` agrees to.
    fn fire_everywhere(
        &mut self,
        now: Time,
        index: usize,
        counts: impl Fn(&mut Live, usize) -> bool,
    ) {
        for node in self.rules[index]
            .rule
            .guest
            .map_or(0..self.nodes, |guest| guest..guest + 1)
        {
            if counts(&mut self.rules[index], node) {
                let name = self.act(
                    now,
                    node,
                    index,
                    &mut Signal::new(Kind::Rule, ""),
                    &mut Fate::default(),
                );
                self.hear(now, &name);
            }
        }
    }

    /// Fires a rule whatever its trigger and count. One that needs a step is armed instead.
    pub fn fire(&mut self, now: Time, index: usize) {
        if self.rules[index].rule.then.iter().any(Action::changes_step) {
            return self.arm(now, index);
        }
        self.fire_everywhere(now, index, |live, node| {
            live.count_forced(node);
            true
        });
    }

    pub fn add(&mut self, now: Time, rule: Rule) {
        let starts_armed = rule.after.is_none();
        self.rules.push(Live::new(rule, self.seed));
        self.is_active = true;
        if starts_armed {
            self.arm(now, self.rules.len() - 1);
        }
    }

    /// What it holds stays held.
    pub fn remove(&mut self, index: usize) {
        self.retired.push(RuleStatus {
            armed: false,
            ..self.rules.remove(index).status()
        });
        self.is_active = self.is_tracing || !self.rules.is_empty();
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.rules.iter().position(|live| live.is_called(name))
    }

    pub fn statuses(&self) -> Vec<RuleStatus> {
        self.rules.iter().map(Live::status).collect()
    }

    pub fn retired(&self) -> &[RuleStatus] {
        &self.retired
    }

    pub fn schedule(&mut self, at: Time, node: usize, effect: Effect) {
        self.serial += 1;
        self.has_lost_steps |= !self.agenda.add(at, self.serial, node, effect);
    }

    /// Schedules what is left of a storm.
    pub fn repeat(&mut self, now: Time, node: usize, emission: Emission) {
        if let Some(left) = emission
            .count
            .and_then(|count| NonZeroU64::new(count.get() - 1))
        {
            let at = now + emission.interval.unwrap_or_default().0;
            self.schedule(
                at,
                node,
                Effect::Emit(Emission {
                    count: Some(left),
                    ..emission
                }),
            );
        }
    }

    #[inline]
    pub fn next_due(&self) -> Option<Time> {
        self.agenda.next_due().filter(|_| !self.is_stopped)
    }

    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<(usize, Effect)> {
        (!self.is_stopped).then(|| self.agenda.pop(now))?
    }

    fn hold(&mut self, item: u64, held: Held) {
        if self.held.len() < MOST_HELD {
            self.held.insert(item, held);
        } else {
            self.has_lost_steps = true;
        }
    }

    /// Takes held steps, oldest first, each with its node.
    pub fn take(&mut self, which: &Holding) -> Vec<(usize, Box<dyn Step>)> {
        let items: Vec<_> = match which {
            Holding::All => self.held.keys().copied().collect(),
            Holding::Item(item) => vec![*item],
            Holding::Rule(name) => {
                let held = self
                    .held
                    .iter()
                    .filter(|(_, held)| held.rule.eq_ignore_ascii_case(name));
                held.map(|(&item, _)| item).collect()
            }
        };
        let taken = items.iter().filter_map(|item| self.held.remove(item));
        taken.map(|held| (held.node, held.step)).collect()
    }

    pub fn held(&mut self) -> Vec<HeldStep> {
        let describe = |(&item, held): (&u64, &mut Held)| HeldStep {
            item,
            guest: held.node,
            rule: held.rule.clone(),
            kind: held.step.kind(),
            name: held.step.name(),
            fields: trace::read_fields(&mut *held.step),
        };
        self.held.iter_mut().map(describe).collect()
    }
}

fn fail(step: &mut dyn Step, action: &Action) {
    if let Some(failures) = step.failures() {
        let chosen = match action {
            Action::FailWith(status) => status.value(failures.label()),
            _ => None,
        };
        step.spoil(Spoil::Fail(chosen.unwrap_or(failures.default)));
    }
}

/// Whether the card's record of what the driver said and was told is now untrue.
fn deceives(action: &Action, kind: Kind) -> bool {
    match kind {
        _ if matches!(action, Action::Emit(_)) => true,
        Kind::Packet | Kind::Arrival | Kind::Interrupt => false,
        Kind::Read | Kind::Write => action.changes_step(),
        Kind::Reply | Kind::Completion if matches!(action, Action::Fail | Action::FailWith(_)) => {
            true
        }
        _ => matches!(action, Action::Set(_) | Action::Duplicate),
    }
}
