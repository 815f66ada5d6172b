//! The objects that a driver has on one card: what made each, and what each refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::trace::Readings;

const PAGE_SIZE: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Id {
    /// One of [`Card::object_types`](crate::Card::object_types), or [`Id::PAGE`].
    pub kind: &'static str,
    pub number: u64,
}

impl Id {
    /// Host memory that the firmware has borrowed.
    pub const PAGE: &str = "PAGE";

    pub fn new(kind: &'static str, number: impl Into<u64>) -> Self {
        Self {
            kind,
            number: number.into(),
        }
    }

    pub fn is_page(self) -> bool {
        self.kind == Self::PAGE
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:#x}", self.kind, self.number)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    #[serde(rename = "type")]
    pub kind: String,
    pub number: u64,
    /// The command, and about where it is in the trace.
    pub made_by: String,
    pub position: u64,
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub fields: Readings,
}

struct Entry {
    command: &'static str,
    position: u64,
    uses: Vec<Id>,
    pages: Vec<u64>,
}

impl Entry {
    fn describe(&self, id: Id) -> Object {
        Object {
            kind: id.kind.into(),
            number: id.number,
            made_by: self.command.into(),
            position: self.position,
            fields: Readings::new(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: BTreeMap<Id, Entry>,
    /// Each object or page that is referred to, with each object that refers to it.
    references: BTreeSet<(Id, Id)>,
    pinned: BTreeSet<(u64, Id)>,
    /// No driver has started since the card lost its objects.
    pub was_reset: bool,
}

/// Sorts before every object.
const FIRST: Id = Id {
    kind: "",
    number: 0,
};

impl Ledger {
    pub fn insert(&mut self, id: Id, command: &'static str, position: u64, uses: &[Id]) {
        self.remove(id);
        self.references.extend(uses.iter().map(|&used| (used, id)));
        self.entries.insert(
            id,
            Entry {
                command,
                position,
                uses: uses.into(),
                pages: Vec::new(),
            },
        );
    }

    pub fn pin(&mut self, id: Id, addresses: impl IntoIterator<Item = u64>) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        for page in entry.pages.drain(..) {
            self.pinned.remove(&(page, id));
        }
        entry.pages.extend(
            addresses
                .into_iter()
                .map(|address| address & !(PAGE_SIZE - 1)),
        );
        self.pinned
            .extend(entry.pages.iter().map(|&page| (page, id)));
    }

    /// `false` if there was none.
    pub fn remove(&mut self, id: Id) -> bool {
        self.pin(id, []);
        let Some(entry) = self.entries.remove(&id) else {
            return false;
        };
        for used in entry.uses {
            self.references.remove(&(used, id));
        }
        true
    }

    pub fn a_user_of(&self, id: Id) -> Option<Id> {
        let &(used, user) = self.references.range((id, FIRST)..).next()?;
        (used == id).then_some(user)
    }

    /// A page in `range`, and an object that refers to it.
    pub fn a_user_in(&self, range: Range<u64>) -> Option<(u64, Id)> {
        self.pinned
            .range((range.start, FIRST)..(range.end, FIRST))
            .next()
            .copied()
    }

    pub fn objects(&self) -> impl Iterator<Item = (Id, Object)> {
        self.entries
            .iter()
            .map(|(&id, entry)| (id, entry.describe(id)))
    }

    pub fn take(&mut self, is_wanted: impl Fn(Id) -> bool) -> Vec<Object> {
        let taken: Vec<_> = self.objects().filter(|&(id, _)| is_wanted(id)).collect();
        taken
            .into_iter()
            .filter_map(|(id, object)| self.remove(id).then_some(object))
            .collect()
    }

    pub fn lose_all(&mut self) {
        *self = Self {
            was_reset: true,
            ..Self::default()
        };
    }
}
