//! The latest commands and faults, which every lab keeps for its report.

use std::collections::VecDeque;

use crate::clock::Time;
use crate::hook::Kind;

const MOST_MOMENTS: usize = 5000;

/// One step, or `count` like ones in a row.
#[derive(Clone, Debug)]
pub struct Moment {
    pub at: Time,
    pub node: usize,
    pub kind: Kind,
    pub name: String,
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct Timeline(pub VecDeque<Moment>);

impl Timeline {
    /// Whether steps of this kind belong in it. They are all rare beside traffic.
    #[inline]
    pub fn takes(kind: Kind) -> bool {
        use Kind::*;
        matches!(kind, Command | Mark | Rule | Fault | Violation)
    }

    pub fn add(&mut self, at: Time, node: usize, kind: Kind, name: &str) {
        if let Some(last) = self.0.iter_mut().rev().take(8).find(|it| it.node == node)
            && (last.kind, &*last.name) == (kind, name)
        {
            last.count += 1;
            return;
        }
        if self.0.len() == MOST_MOMENTS {
            self.0.pop_front();
        }
        self.0.push_back(Moment {
            at,
            node,
            kind,
            name: name.into(),
            count: 1,
        });
    }
}
