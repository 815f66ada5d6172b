//! The check of a rule against what it may name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::rule::{ANY, Action, Operand, RDMA, Rule, Trigger, covers};
use super::vocabulary::{Term, TermField, Vocabulary};
use crate::hook::{Failures, Kind, Label};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct BadRule {
    /// The word at fault, as the rule has it, by which its line can be found.
    pub word: String,
    pub message: String,
}

fn bad<T>(word: impl ToString, message: String) -> Result<T, BadRule> {
    Err(BadRule {
        word: word.to_string(),
        message,
    })
}

/// The error for a name that is none of `known`.
pub fn unknown<'a>(what: &str, word: &str, known: impl Iterator<Item = &'a str>) -> BadRule {
    // The distance of two long words takes long, and their starts tell enough.
    let start = |word: &str| format!("{word:.100}").to_ascii_lowercase();
    let wanted = start(word);
    let distance = |name: &&str| {
        let name = start(name);
        let edits = strsim::damerau_levenshtein(&name, &wanted);
        // A driver's prefix too many, or a structure's name too few, counts as one slip.
        let ends_alike =
            wanted.ends_with(&format!("_{name}")) || name.ends_with(&format!(".{wanted}"));
        (if ends_alike { 1 } else { edits }, edits)
    };
    let hint = known
        .min_by_key(distance)
        .map_or("there is none here".into(), |name| {
            format!("the nearest is `{name}`")
        });
    BadRule {
        word: word.into(),
        message: format!("unknown {what} `{word:.100}`; {hint}"),
    }
}

/// Checks a rule against each node's vocabulary. `rules` names those that it will run beside, in
/// their order, and includes its own.
pub fn check_rule(rule: &Rule, nodes: &[&Vocabulary], rules: &[&str]) -> Result<(), BadRule> {
    check_shape(rule, rules)?;
    let mut nodes = match rule.guest {
        None => nodes.to_vec(),
        Some(guest) if guest < nodes.len() => vec![nodes[guest]],
        Some(guest) => return bad("guest", format!("the lab has no guest {guest}")),
    };
    // Cards of one model share theirs.
    let mut seen = BTreeSet::new();
    nodes.retain(|&node| seen.insert(std::ptr::from_ref(node)));
    let nodes = &nodes;
    let steps = triggering_terms(rule, nodes)?;
    for (name, operands) in &rule.filters {
        let field = find_field(&steps, name)?;
        if let Some(operand) = operands.iter().find(|it| it.range(field.label()).is_none()) {
            return Err(misfit(field.label(), operand));
        }
    }
    rule.then
        .iter()
        .try_for_each(|action| check_action(rule, action, &steps, nodes))
}

/// What can be told without knowing the cards.
fn check_shape(rule: &Rule, rules: &[&str]) -> Result<(), BadRule> {
    let is_own = |name: &&&str| name.eq_ignore_ascii_case(&rule.name);
    let earlier = &rules[..rules.iter().position(|name| is_own(&name)).unwrap_or(0)];
    let find = |what, word: &String, known: &[&str]| match known
        .iter()
        .any(|name| name.eq_ignore_ascii_case(word))
    {
        true => Ok(()),
        false => Err(unknown(what, word, known.iter().copied())),
    };
    if rule.name.trim().is_empty() {
        return bad("name", "a rule needs a name".into());
    } else if rules.iter().filter(is_own).count() > 1 {
        return bad("name", format!("two rules are called `{}`", rule.name));
    } else if rule
        .chance
        .is_some_and(|chance| !(0.0..=1.0).contains(&chance))
    {
        return bad("chance", "a chance is between 0 and 1".into());
    } else if rule.nth.is_some() && rule.every.or(rule.from).is_some() {
        return bad("nth", "`nth` cannot go with `every` or `from`".into());
    } else if rule.direction.is_some() && !matches!(rule.when, Trigger::Packet(_)) {
        return bad("direction", "only a packet has a direction".into());
    } else if matches!(rule.when, Trigger::Period(period) if period.0 < Duration::from_micros(100))
    {
        return bad("period", "a period is at least 0.0001 seconds".into());
    } else if rule.wait.is_some() && rule.then.iter().all(Action::changes_step) {
        return bad(
            "wait",
            "`wait` puts off only emit, release, discard and fault; `delay` puts off a step".into(),
        );
    } else if rule
        .then
        .iter()
        .filter(|it| it.waits() || matches!(it, Action::Drop))
        .count()
        > 1
    {
        return bad(
            "then",
            "only one of drop, hold, delay and reorder can happen to a step".into(),
        );
    }
    if let Trigger::Rule(names) = &rule.when {
        // Which also means that rules cannot set each other off for ever.
        names
            .iter()
            .try_for_each(|name| find("earlier rule", name, earlier))?;
    }
    rule.then.iter().try_for_each(|action| match action {
        Action::Release(name) | Action::Discard(name) => find("rule", name, rules),
        _ => Ok(()),
    })
}

fn terms_of<'a>(nodes: &[&'a Vocabulary], kind: Kind) -> impl Iterator<Item = &'a Term> {
    nodes
        .iter()
        .flat_map(|node| &node.terms)
        .filter(move |term| term.kind == kind)
}

fn find_terms<'a>(
    nodes: &[&'a Vocabulary],
    kind: Kind,
    word: &str,
) -> Result<Vec<&'a Term>, BadRule> {
    let terms: Vec<_> = terms_of(nodes, kind)
        .filter(|term| covers(word, kind, &term.name))
        .collect();
    if terms.is_empty() {
        let what = match kind {
            Kind::Read | Kind::Write => "register".into(),
            Kind::Created | Kind::Destroyed => "object type".into(),
            _ => kind.to_string(),
        };
        return Err(unknown(
            &what,
            word,
            terms_of(nodes, kind).map(|term| &*term.name),
        ));
    }
    Ok(terms)
}

fn triggering_terms<'a>(rule: &Rule, nodes: &[&'a Vocabulary]) -> Result<Vec<&'a Term>, BadRule> {
    let (kind, words) = match rule.steps() {
        None | Some((Kind::Mark | Kind::Rule | Kind::PowerOn, _)) => return Ok(Vec::new()),
        Some((Kind::Arrival, words)) => (Kind::Packet, words),
        Some(steps) => steps,
    };
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    for word in words
        .iter()
        .filter(|word| seen.insert(word.to_ascii_lowercase()))
    {
        let terms = find_terms(nodes, kind, word)?;
        if let Some(action) = rule
            .then
            .iter()
            .find(|&it| !terms.iter().any(|term| term.allows(it)))
        {
            let name = if [ANY, RDMA].contains(&&**word) {
                String::new()
            } else {
                format!(" {word}")
            };
            return bad(
                action.keyword(),
                format!("`{}` cannot be done to the {kind}{name}", action.keyword()),
            );
        }
        all.extend(terms);
    }
    Ok(all)
}

fn find_field<'a>(terms: &[&'a Term], name: &str) -> Result<&'a TermField, BadRule> {
    let fields = || terms.iter().flat_map(|term| &term.fields);
    let found = fields().find(|field| field.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| unknown("field", name, fields().map(|field| &*field.name)))
}

fn misfit(field: Label, operand: &Operand) -> BadRule {
    match operand {
        Operand::Text(word) if !field.codes.is_empty() => unknown(
            &format!("{} value", field.name),
            word,
            field.codes.iter().map(|code| code.0),
        ),
        _ => BadRule {
            word: field.name.into(),
            message: format!(
                "`{}` is a number of {} bits, which `{operand}` is not",
                field.name, field.bits
            ),
        },
    }
}

/// `sources` are the steps whose fields may be copied.
fn check_settings(
    settings: &BTreeMap<String, Operand>,
    terms: &[&Term],
    sources: &[&Term],
) -> Result<(), BadRule> {
    for (name, operand) in settings {
        let field = find_field(terms, name)?;
        if field.is_fixed {
            return bad(name, format!("the field `{name}` cannot be set"));
        } else if let Some(source) = operand.source() {
            find_field(sources, source)?;
        } else if operand.value(field.label()).is_none() {
            return Err(misfit(field.label(), operand));
        }
    }
    Ok(())
}

fn check_action(
    rule: &Rule,
    action: &Action,
    steps: &[&Term],
    nodes: &[&Vocabulary],
) -> Result<(), BadRule> {
    match action {
        _ if action.changes_step() && steps.is_empty() => bad(
            action.keyword(),
            format!(
                "the trigger of `{}` gives no step to {}",
                rule.name,
                action.keyword()
            ),
        ),
        Action::FailWith(status) => {
            let mut labels = steps.iter().filter_map(|term| Some(term.failures?.label()));
            labels
                .find(|&label| {
                    status
                        .value(label)
                        .is_none_or(|code| !label.codes.iter().any(|it| it.1 == code))
                })
                .map_or(Ok(()), |label| {
                    Err(unknown(
                        "status",
                        &status.to_string(),
                        label.codes.iter().map(|code| code.0),
                    ))
                })
        }
        Action::Set(settings) => check_settings(settings, steps, steps),
        Action::Emit(emission) if emission.event.eq_ignore_ascii_case(ANY) => {
            bad(&emission.event, "`emit` needs one event".into())
        }
        Action::Emit(emission) => check_settings(
            &emission.set,
            &find_terms(nodes, Kind::Event, &emission.event)?,
            steps,
        ),
        Action::Fault(word) => {
            let names = || {
                nodes
                    .iter()
                    .flat_map(|node| &node.faults)
                    .map(|fault| fault.name)
            };
            match names().any(|name| name.eq_ignore_ascii_case(word)) {
                true => Ok(()),
                false => Err(unknown("fault", word, names())),
            }
        }
        _ => Ok(()),
    }
}

impl Failures {
    pub(super) fn label(self) -> Label<'static> {
        Label {
            name: "status",
            bits: 16,
            codes: self.codes,
            is_fixed: false,
        }
    }
}
