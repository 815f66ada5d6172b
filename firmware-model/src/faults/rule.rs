//! A rule as a fault file has it. The comments on its parts are the descriptions in the JSON Schema.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize};

use crate::hook::{Kind, Label};

/// Stands for every name of a trigger.
pub const ANY: &str = "any";
/// Stands for every packet but plain Ethernet frames.
pub const RDMA: &str = "rdma";

/// A trigger, filters, a count and actions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// For the report, the trace and other rules.
    pub name: String,
    #[serde(default)]
    pub origin: Origin,
    /// The guest whose card misbehaves. Without it each card does, with a count of its own.
    pub guest: Option<usize>,
    /// The rule is armed by this mark, or when this rule fires. Without it, it starts armed.
    pub after: Option<String>,
    /// The rule is disarmed by this mark, or when this rule fires.
    pub until: Option<String>,
    pub when: Trigger,
    /// Whether a packet counts as it leaves the guest, which is the default, or as it arrives.
    pub direction: Option<Direction>,
    /// Fields, and the values, names or ranges ("16..31") that each must have.
    #[serde(default, rename = "where")]
    pub filters: BTreeMap<String, List<Operand>>,
    /// Fires at this match only.
    pub nth: Option<NonZeroU64>,
    /// Fires at each multiple of this match.
    pub every: Option<NonZeroU64>,
    /// Fires from this match on.
    pub from: Option<NonZeroU64>,
    /// Fires with this probability.
    #[schemars(range(min = 0, max = 1))]
    pub chance: Option<f64>,
    /// Fires at most this often.
    pub times: Option<NonZeroU64>,
    /// Puts off `emit`, `release`, `discard` and `fault`.
    pub wait: Option<Seconds>,
    pub then: List<Action>,
}

/// Whether real hardware is known to do this. A report to the driver's maintainers should say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Hardware,
    #[default]
    Hostile,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    In,
    Out,
}

/// `vrnic devices MODEL` lists the names. `any` stands for all of them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// A command, before it is carried out.
    Command(List<String>),
    /// A command's answer, after it has taken effect.
    Reply(List<String>),
    /// A work request, as the card takes it from its queue.
    Request(List<String>),
    /// A completion, before it takes a slot.
    Completion(List<String>),
    /// An event queue's entry.
    Event(List<String>),
    Interrupt(List<String>),
    /// A read of a register.
    Read(List<String>),
    /// A write to a register or a doorbell.
    Write(List<String>),
    /// A packet. `rdma` stands for all but plain Ethernet.
    Packet(List<String>),
    /// A command has made an object of this type.
    Created(List<String>),
    /// A command has destroyed an object of this type.
    Destroyed(List<String>),
    /// A guest has run `vrnic-mark` with this name.
    Mark(List<String>),
    /// This earlier rule has fired.
    Rule(List<String>),
    /// Once, this long after the rule was armed.
    Timer(Seconds),
    /// Again and again, at this interval.
    Period(Seconds),
    /// The machine or the function has been reset.
    PowerOn,
    /// Only by `vrnic ctl fire`.
    #[default]
    Manual,
}

impl Rule {
    /// The kind of step that sets it off, and the names that count; all do if there are none.
    pub fn steps(&self) -> Option<(Kind, &[String])> {
        use Trigger::*;
        let (kind, names) = match &self.when {
            Command(names) => (Kind::Command, names),
            Reply(names) => (Kind::Reply, names),
            Request(names) => (Kind::Request, names),
            Completion(names) => (Kind::Completion, names),
            Event(names) => (Kind::Event, names),
            Interrupt(names) => (Kind::Interrupt, names),
            Read(names) => (Kind::Read, names),
            Write(names) => (Kind::Write, names),
            Packet(names) if self.direction == Some(Direction::In) => (Kind::Arrival, names),
            Packet(names) => (Kind::Packet, names),
            Created(names) => (Kind::Created, names),
            Destroyed(names) => (Kind::Destroyed, names),
            Mark(names) => (Kind::Mark, names),
            Rule(names) => (Kind::Rule, names),
            PowerOn => return Some((Kind::PowerOn, &[])),
            Timer(_) | Period(_) | Manual => return None,
        };
        Some((kind, names))
    }
}

/// Whether a trigger's `word` takes in the step called `name`.
pub fn covers(word: &str, kind: Kind, name: &str) -> bool {
    let is = |other: &str| word.eq_ignore_ascii_case(other);
    let is_packet = matches!(kind, Kind::Packet | Kind::Arrival);
    is(name) || is(ANY) || (is(RDMA) && is_packet && name != super::packet::ETHERNET)
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Fail a command, a reply, a request or a completion with a general error.
    Fail,
    /// The same with this status.
    FailWith(Operand),
    /// Lose the step. A read gives all ones.
    Drop,
    /// Keep the step until it is released.
    Hold,
    Delay(Seconds),
    Duplicate,
    /// Let the sender's next packet overtake this one.
    Reorder,
    /// Flip one bit of a packet.
    Corrupt,
    /// Cut a TCP segment in two, inside its data.
    Split,
    /// The completion finds its CQ full.
    Overrun,
    /// A register keeps the value that it had when the rule first fired.
    Freeze,
    /// Replace fields.
    Set(BTreeMap<String, Operand>),
    /// Post an event that nothing caused.
    Emit(Emission),
    /// Let go of what this rule holds.
    Release(String),
    /// Lose what this rule holds.
    Discard(String),
    /// One of the card's faults, such as fatal, reset, vanish or link-down.
    Fault(String),
}

impl Action {
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Fail | Self::FailWith(_) => "fail",
            Self::Drop => "drop",
            Self::Hold => "hold",
            Self::Delay(_) => "delay",
            Self::Duplicate => "duplicate",
            Self::Reorder => "reorder",
            Self::Corrupt => "corrupt",
            Self::Split => "split",
            Self::Overrun => "overrun",
            Self::Freeze => "freeze",
            Self::Set(_) => "set",
            Self::Emit(_) => "emit",
            Self::Release(_) => "release",
            Self::Discard(_) => "discard",
            Self::Fault(_) => "fault",
        }
    }

    /// Whether it keeps the step for later.
    pub fn waits(&self) -> bool {
        matches!(self, Self::Hold | Self::Delay(_) | Self::Reorder)
    }

    /// Whether it needs a step to act on.
    pub fn changes_step(&self) -> bool {
        !matches!(
            self,
            Self::Emit(_) | Self::Release(_) | Self::Discard(_) | Self::Fault(_)
        )
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Emission {
    pub event: String,
    /// Its fields. "$name" stands for that field of the step that set the rule off.
    #[serde(default)]
    pub set: BTreeMap<String, Operand>,
    /// More than one makes a storm.
    pub count: Option<NonZeroU64>,
    /// The time between the events of a storm.
    pub interval: Option<Seconds>,
}

/// A number, or the driver's name for one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number or a name")]
pub enum Operand {
    Number(u64),
    Negative(i64),
    Flag(bool),
    Text(String),
}

impl Operand {
    /// The field that "$name" names.
    pub fn source(&self) -> Option<&str> {
        match self {
            Self::Text(text) => text.strip_prefix('$'),
            _ => None,
        }
    }

    /// `None` unless it is one value that fits the field.
    pub fn value(&self, label: Label) -> Option<u64> {
        let most = u64::MAX >> (64 - label.bits);
        let value = match *self {
            Self::Number(number) => number,
            Self::Negative(number) => most
                .checked_sub(!number as u64)
                .filter(|&it| it > most / 2)?,
            Self::Flag(flag) => flag.into(),
            Self::Text(ref text) => {
                let mut codes = label.codes.iter();
                let code = codes.find(|(name, _)| name.eq_ignore_ascii_case(text));
                code.map(|&(_, code)| code).or_else(|| parse_number(text))?
            }
        };
        (value <= most).then_some(value)
    }

    /// The values that it takes in as a filter.
    pub fn range(&self, label: Label) -> Option<RangeInclusive<u64>> {
        if let Self::Text(text) = self
            && let Some((first, last)) = text.split_once("..")
        {
            return Some(parse_number(first)?..=parse_number(last)?).filter(|it| !it.is_empty());
        }
        self.value(label).map(|value| value..=value)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Negative(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
        .ok()
}

/// A span of time, written as a number of seconds.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Seconds(#[schemars(with = "f64")] pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        const MOST: f64 = 1_000_000.0;
        if !(0.0..=MOST).contains(&seconds) {
            return Err(format!("{seconds} is not between 0 and {MOST} seconds"));
        }
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

/// A list, whose brackets may be left out around one item.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}List", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]})
    }
}

// An untagged enum would do, but hides which word was wrong.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Items(PhantomData)).map(Self)
    }
}

struct Items<T>(PhantomData<T>);

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, item: $type) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(item.into_deserializer())?])
        }
    )*};
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one item or a list")
    }

    visit_scalars!(visit_str: &str, visit_u64: u64, visit_i64: i64, visit_bool: bool);

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<T>, A::Error> {
        let item = T::deserialize(MapAccessDeserializer::new(&mut map))?;
        match map.next_key::<IgnoredAny>()? {
            None => Ok(vec![item]),
            Some(_) => Err(de::Error::custom(
                "several actions must be a list, such as [{delay: 1}, fail]",
            )),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
        let items = Vec::deserialize(SeqAccessDeserializer::new(list))?;
        if items.is_empty() {
            return Err(de::Error::custom("the list is empty"));
        }
        Ok(items)
    }
}
