//! The rules that a driver must keep, and the record of what it has made and broken.

mod ledger;

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub(crate) use ledger::Ledger;
pub use ledger::{Id, Object};

use crate::Context;
use crate::hook::{Kind, Signal};
use crate::trace::{readings, text};

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    CommandSlotReused,
    CommandsInterleaved,
    UnmapInUse,
    DestroyInUse,
    DeadDoorbell,
    IllegalTransition,
    DoorbellAhead,
    QueueOverflow,
    UnadvertisedCapability,
    StaleArm,
    ReservedBits,
}

impl Check {
    /// Correct drivers trip the others too.
    fn proves_a_bug(self) -> bool {
        !matches!(self, Self::StaleArm | Self::ReservedBits)
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The first time that a check tripped on an object.
#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    pub node: usize,
    pub check: Check,
    pub object: String,
    pub detail: String,
    /// In the trace.
    pub position: u64,
    pub count: u64,
    /// If not, it is only a note.
    pub proved: bool,
}

/// Something that a driver still had when it unloaded.
#[derive(Clone, Debug, Serialize)]
pub struct Leak {
    pub node: usize,
    #[serde(flatten)]
    pub object: Object,
}

#[derive(Default)]
pub(crate) struct Findings {
    pub violations: Vec<Violation>,
    pub leaks: Vec<Leak>,
}

impl Findings {
    /// For each check and node. Further ones count as the last.
    const MOST_VIOLATIONS: usize = 16;
    const MOST_LEAKS: usize = 4096;
}

impl Context<'_> {
    /// Records that the driver has broken a rule of the card's.
    #[cold]
    pub fn violation(&mut self, check: Check, object: impl Display, detail: impl Display) {
        let (node, lab, object) = (self.node, &mut *self.lab, object.to_string());
        let excuse = match lab.gate.meddlers.get(&node) {
            Some(rule) => format!("; the rule `{rule}` may have caused that"),
            None if lab.ledgers[node].was_reset => {
                "; the driver may not know that the card was reset".into()
            }
            None => String::new(),
        };
        let (proved, detail) = (
            check.proves_a_bug() && excuse.is_empty(),
            format!("{detail}{excuse}"),
        );
        let position = lab.gate.record(
            lab.clock.now(),
            node,
            Kind::Violation,
            &check.to_string(),
            || readings([("object", text(&object)), ("detail", text(&detail))]),
        );

        let violations = &mut lab.findings.violations;
        let mut alike = violations
            .iter_mut()
            .filter(|it| (it.node, it.check, it.proved) == (node, check, proved))
            .zip(1..);
        match alike.find(|(it, count)| it.object == object || *count == Findings::MOST_VIOLATIONS) {
            Some((known, _)) => known.count += 1,
            None => violations.push(Violation {
                node,
                check,
                object,
                detail,
                position,
                count: 1,
                proved,
            }),
        }
    }

    /// `command` has made an object, which refers to others and to guest memory.
    pub fn created(
        &mut self,
        id: Id,
        command: &'static str,
        uses: &[Id],
        pages: impl IntoIterator<Item = u64>,
    ) {
        self.lab.ledgers[self.node].insert(id, command, self.lab.gate.position, uses);
        self.uses_memory(id, pages);
        self.announce(Kind::Created, id);
    }

    /// Says which pages an object refers to from now on.
    pub fn uses_memory(&mut self, id: Id, pages: impl IntoIterator<Item = u64>) {
        // Without an IOMMU nothing is ever unmapped.
        if self.memory.is_translated() {
            self.lab.ledgers[self.node].pin(id, pages);
        }
    }

    pub fn destroyed(&mut self, id: Id) {
        if let Some(user) = self.lab.ledgers[self.node].a_user_of(id) {
            self.violation(
                Check::DestroyInUse,
                id,
                format_args!("it is destroyed while {user} refers to it"),
            );
        }
        if self.lab.ledgers[self.node].remove(id) {
            self.announce(Kind::Destroyed, id);
        }
    }

    fn announce(&mut self, kind: Kind, id: Id) {
        if !id.is_page() {
            self.admit(&mut Signal {
                number: Some(id.number),
                ..Signal::new(kind, id.kind)
            });
        }
    }

    /// A driver has taken charge, and believes nothing of the card.
    pub fn driver_started(&mut self) {
        self.lab.ledgers[self.node] = Ledger::default();
        self.lab.gate.meddlers.remove(&self.node);
    }

    /// The card has forgotten its objects, and the driver may not know.
    pub fn objects_lost(&mut self) {
        self.lab.ledgers[self.node].lose_all();
    }

    /// The driver is unloading, and by now should have given back all that `is_due`.
    pub fn collect_leaks(&mut self, is_due: impl Fn(Id) -> bool) {
        let (node, lab) = (self.node, &mut *self.lab);
        let leaked = lab.ledgers[node].take(is_due);
        let room = Findings::MOST_LEAKS - lab.findings.leaks.len();
        lab.findings.leaks.extend(
            leaked
                .into_iter()
                .take(room)
                .map(|object| Leak { node, object }),
        );
    }
}
