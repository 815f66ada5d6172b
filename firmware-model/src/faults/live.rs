//! A rule in force: whether it is armed, what it matches, and its counts.

use std::collections::BTreeMap;

use oorandom::Rand64;
use serde::{Deserialize, Serialize};

use super::rule::{Action, Operand, Origin, Rule, covers};
use crate::hook::{Kind, Step};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    pub origin: Origin,
    pub armed: bool,
    pub matched: u64,
    pub fired: u64,
}

#[derive(Default, Clone, Copy)]
struct Counts {
    matched: u64,
    fired: u64,
}

pub(super) struct Live {
    pub rule: Rule,
    /// A number for this spell of being armed, so that a timer from an earlier one is ignored.
    pub armed: Option<u64>,
    counts: BTreeMap<usize, Counts>,
    /// By node, BAR and offset.
    frozen: BTreeMap<(usize, u64, u64), u64>,
    pub random: Rand64,
}

impl Live {
    /// Each rule has its own random numbers, so that adding one leaves the others' choices alone.
    pub fn new(rule: Rule, seed: u64) -> Self {
        let stream = crc32fast::hash(rule.name.as_bytes());
        Self {
            random: Rand64::new_inc(seed.into(), stream.into()),
            rule,
            armed: None,
            counts: BTreeMap::new(),
            frozen: BTreeMap::new(),
        }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.rule.name.eq_ignore_ascii_case(name)
    }

    pub fn status(&self) -> RuleStatus {
        RuleStatus {
            name: self.rule.name.clone(),
            origin: self.rule.origin,
            armed: self.armed.is_some(),
            matched: self.counts.values().map(|counts| counts.matched).sum(),
            fired: self.counts.values().map(|counts| counts.fired).sum(),
        }
    }

    /// The node to act on, if a step of this kind at `node` could set the rule off. Any guest's
    /// mark or rule can set off a rule for another guest.
    pub fn target(&self, kind: Kind, node: usize) -> Option<usize> {
        let target = self.rule.guest.unwrap_or(node);
        let is_in_reach = target == node || matches!(kind, Kind::Mark | Kind::Rule);
        (self.armed.is_some() && is_in_reach && self.rule.steps()?.0 == kind).then_some(target)
    }

    pub fn matches(&self, name: &str, step: &mut dyn Step) -> bool {
        let Rule { filters, then, .. } = &self.rule;
        let is_named = self.rule.steps().is_some_and(|(kind, words)| {
            words.is_empty() || words.iter().any(|word| covers(word, kind, name))
        });
        is_named
            && then.iter().all(|action| would_change(action, step))
            && filters.iter().all(|(field, operands)| {
                let mut is_met = false;
                step.visit(&mut |label, value| {
                    is_met |= label.name.eq_ignore_ascii_case(field)
                        && operands
                            .iter()
                            .any(|it| it.range(label).is_some_and(|it| it.contains(value)));
                });
                is_met
            })
    }

    /// Counts a match, and says whether the rule fires.
    pub fn count(&mut self, node: usize) -> bool {
        let (rule, counts) = (&self.rule, self.counts.entry(node).or_default());
        counts.matched += 1;
        let fires = rule.nth.is_none_or(|nth| counts.matched == nth.get())
            && rule.every.is_none_or(|every| counts.matched % every == 0)
            && rule.from.is_none_or(|from| counts.matched >= from.get())
            && rule.times.is_none_or(|times| counts.fired < times.get())
            && rule
                .chance
                .is_none_or(|chance| self.random.rand_float() < chance);
        counts.fired += u64::from(fires);
        fires
    }

    /// Counts a firing that a user asked for.
    pub fn count_forced(&mut self, node: usize) {
        self.counts.entry(node).or_default().fired += 1;
    }

    pub fn freeze(&mut self, node: usize, access: &mut dyn Step) {
        let [bar, offset, value] =
            ["bar", "offset", "value"].map(|name| field(access, name).unwrap_or(0));
        let frozen = *self.frozen.entry((node, bar, offset)).or_insert(value);
        set(
            access,
            &BTreeMap::from([("value".into(), Operand::Number(frozen))]),
        );
    }
}

/// With `any`, a rule passes over the steps that it could do nothing to, and does not count them.
fn would_change(action: &Action, step: &mut dyn Step) -> bool {
    match action {
        Action::Set(settings) => settings.keys().all(|name| field(step, name).is_some()),
        _ => !action.waits() || step.can_wait(),
    }
}

fn field(step: &mut dyn Step, name: &str) -> Option<u64> {
    let mut found = None;
    step.visit(&mut |label, &mut value| {
        found = found.or(label.name.eq_ignore_ascii_case(name).then_some(value));
    });
    found
}

/// Puts the values of `source`'s fields in place of each "$name".
pub(super) fn resolve(
    settings: &BTreeMap<String, Operand>,
    source: &mut dyn Step,
) -> BTreeMap<String, Operand> {
    let mut settings = settings.clone();
    for operand in settings.values_mut() {
        if let Some(value) = operand.source().and_then(|name| field(source, name)) {
            *operand = Operand::Number(value);
        }
    }
    settings
}

pub(crate) fn set(step: &mut dyn Step, settings: &BTreeMap<String, Operand>) {
    step.visit(&mut |label, value| {
        let setting = settings
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(label.name));
        *value = setting
            .and_then(|(_, operand)| operand.value(label))
            .unwrap_or(*value);
    });
}
