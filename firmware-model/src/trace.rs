//! The trace: one record for each step, on the device clock.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hook::{Kind, Step};

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reading {
    Number(u64),
    /// The name of a code, or free text.
    Text(String),
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(small @ ..10) => write!(f, "{small}"),
            Self::Number(number) => write!(f, "{number:#x}"),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// Named values, in the order of their structure.
pub type Readings = indexmap::IndexMap<String, Reading>;

#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Counts the lab's records from 1.
    pub position: u64,
    pub nanoseconds: u64,
    pub guest: usize,
    pub kind: Kind,
    pub name: String,
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub fields: Readings,
}

/// A step's fields. Those that are zero and have no name for it are left out, as most of a mailbox is.
pub fn read_fields(step: &mut dyn Step) -> Readings {
    let mut fields = Readings::new();
    step.visit(&mut |label, &mut value| {
        let reading = match label.codes.iter().find(|&&(_, code)| code == value) {
            Some(&(name, _)) => Reading::Text(name.into()),
            None if value == 0 => return,
            None => Reading::Number(value),
        };
        // A work request repeats its segments' fields. The first stands for all.
        fields.entry(label.name.into()).or_insert(reading);
    });
    fields
}

pub fn readings<const N: usize>(fields: [(&str, Reading); N]) -> Readings {
    fields
        .into_iter()
        .map(|(name, reading)| (name.into(), reading))
        .collect()
}

pub fn text(value: impl fmt::Display) -> Reading {
    Reading::Text(value.to_string())
}
