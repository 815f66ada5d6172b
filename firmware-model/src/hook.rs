//! Steps: the things that a card does, in the form that rules and the trace see.

use std::any::Any;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::layout::Codes;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Command,
    /// The answer to a command that has been carried out.
    Reply,
    Request,
    Completion,
    Event,
    Interrupt,
    Read,
    Write,
    /// A packet as it leaves its sender.
    Packet,
    /// The same as it reaches a receiver. The trace leaves these out.
    Arrival,
    Created,
    Destroyed,
    PowerOn,
    Mark,
    /// A rule has fired.
    Rule,
    /// The lab has done what a rule or a user asked.
    Fault,
    Violation,
    /// Where a message's time went, in a timed lab.
    Timing,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a visitor is told of a field.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub name: &'a str,
    pub bits: usize,
    pub codes: Codes,
    /// A replacement would have no effect.
    pub is_fixed: bool,
}

/// Is shown each field of a step, and may replace its value.
pub type Visitor<'a> = dyn FnMut(Label, &mut u64) + 'a;

/// A change to a step that is more than a new value for one field.
#[derive(Clone, Copy, Debug)]
pub enum Spoil {
    /// With one of the step's [`Failures`].
    Fail(u64),
    /// A completion finds its queue full.
    Overrun,
    /// A packet has a bit flipped, which this random number picks.
    Corrupt(u64),
    /// A TCP segment is cut in two, where this random number says.
    Split(u64),
}

/// The statuses that a step can fail with.
#[derive(Clone, Copy)]
pub struct Failures {
    pub codes: Codes,
    pub default: u64,
}

/// Something that a card is about to do. It owns its bytes, so it can outlive its object.
pub trait Step: Any + Send {
    fn kind(&self) -> Kind;
    /// What the card's driver calls this step.
    fn name(&self) -> String;
    fn visit(&mut self, visitor: &mut Visitor);

    fn failures(&self) -> Option<Failures> {
        None
    }

    fn spoil(&mut self, _: Spoil) {}

    /// `false` if whoever takes the step needs its result at once.
    fn can_wait(&self) -> bool {
        true
    }
}

/// Shows one plain field to `visitor`.
pub fn expose<T: Copy + Into<u64> + TryFrom<u64>>(
    visitor: &mut Visitor,
    name: &str,
    field: &mut T,
) {
    let mut value = (*field).into();
    let label = Label {
        name,
        bits: size_of::<T>() * 8,
        codes: &[],
        is_fixed: false,
    };
    visitor(label, &mut value);
    *field = T::try_from(value).unwrap_or(*field);
}

/// Shows a field that cannot be replaced.
pub fn show(visitor: &mut Visitor, name: &str, mut value: u64) {
    let label = Label {
        name,
        bits: 64,
        codes: &[],
        is_fixed: true,
    };
    visitor(label, &mut value);
}

/// Something that has happened already, so rules can only react to it.
pub(crate) struct Signal {
    pub kind: Kind,
    pub name: String,
    pub number: Option<u64>,
}

impl Signal {
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            number: None,
        }
    }
}

impl Step for Signal {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        if let Some(number) = self.number {
            show(visitor, "number", number);
        }
    }

    fn can_wait(&self) -> bool {
        false
    }
}

/// What became of a step.
pub enum Gated<S> {
    Passed(S),
    Dropped,
    Held,
}

impl<S> Gated<S> {
    #[inline]
    pub fn passed(self) -> Option<S> {
        match self {
            Self::Passed(step) => Some(step),
            Self::Dropped | Self::Held => None,
        }
    }
}
