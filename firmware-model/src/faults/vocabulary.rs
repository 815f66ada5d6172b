//! What a rule may name on a card.

use super::Packet;
use super::rule::Action;
use crate::Card;
use crate::hook::{Failures, Kind, Label, Signal, Step};
use crate::layout::Codes;
use crate::pci::{Interrupt, RegisterAccess};

/// Something that `fault:` can do to a card.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Fault {
    pub name: &'static str,
    pub summary: &'static str,
}

impl Fault {
    pub const LINK_DOWN: Self = Self::new("link-down", "The cable is pulled");
    pub const LINK_UP: Self = Self::new("link-up", "The cable is put back");
    pub const RESET: Self = Self::new("reset", "The card forgets everything but its config space");
    pub const VANISH: Self = Self::new(
        "vanish",
        "It is reset, reads as all ones and ignores writes",
    );
    pub const REAPPEAR: Self = Self::new("reappear", "It answers on the bus again");

    pub const fn new(name: &'static str, summary: &'static str) -> Self {
        Self { name, summary }
    }

    /// `None` stands for a node that is only a link.
    pub(crate) fn all_of(card: Option<&dyn Card>) -> impl Iterator<Item = Self> + use<> {
        let of_card = card.map(|card| {
            [Self::RESET, Self::VANISH, Self::REAPPEAR]
                .into_iter()
                .chain(card.faults().iter().copied())
        });
        [Self::LINK_DOWN, Self::LINK_UP]
            .into_iter()
            .chain(of_card.into_iter().flatten())
    }
}

#[derive(PartialEq)]
pub struct TermField {
    pub name: String,
    pub(super) bits: usize,
    pub codes: Codes,
    pub(super) is_fixed: bool,
}

impl TermField {
    pub(super) fn label(&self) -> Label<'_> {
        Label {
            name: &self.name,
            bits: self.bits,
            codes: self.codes,
            is_fixed: self.is_fixed,
        }
    }
}

/// One step that a card can take.
pub struct Term {
    pub kind: Kind,
    pub name: String,
    pub fields: Vec<TermField>,
    pub failures: Option<Failures>,
    can_wait: bool,
}

impl Term {
    /// A term is read off a sample, by the code that matches real steps, so the two cannot differ.
    fn of(sample: &mut dyn Step) -> Self {
        let mut fields = Vec::new();
        sample.visit(&mut |Label {
                               name,
                               bits,
                               codes,
                               is_fixed,
                           },
                           _| {
            fields.push(TermField {
                name: name.into(),
                bits,
                codes,
                is_fixed,
            })
        });
        Self {
            kind: sample.kind(),
            name: sample.name(),
            fields,
            failures: sample.failures(),
            can_wait: sample.can_wait(),
        }
    }

    pub(super) fn allows(&self, action: &Action) -> bool {
        use Kind::*;
        let is_signal = matches!(self.kind, Created | Destroyed);
        match action {
            Action::Fail | Action::FailWith(_) => self.failures.is_some(),
            Action::Drop | Action::Set(_) => !is_signal,
            Action::Hold | Action::Delay(_) => self.can_wait,
            Action::Duplicate => matches!(
                self.kind,
                Reply | Completion | Event | Interrupt | Write | Packet
            ),
            Action::Reorder | Action::Corrupt | Action::Split => self.kind == Packet,
            Action::Overrun => self.kind == Completion,
            Action::Freeze => matches!(self.kind, Read | Write),
            Action::Emit(_) | Action::Release(_) | Action::Discard(_) | Action::Fault(_) => true,
        }
    }
}

pub struct Vocabulary {
    pub terms: Vec<Term>,
    pub faults: Vec<Fault>,
}

impl Vocabulary {
    /// `None` stands for a node that is only a link.
    pub fn of(card: Option<&dyn Card>) -> Self {
        let mut samples = Packet::samples(card.is_none_or(|card| card.hca().is_none()));
        if let Some(card) = card {
            let identity = card.identity();
            samples.extend(card.samples());
            samples.extend(card.blank_events());
            samples.extend(RegisterAccess::samples(identity.registers));
            samples.push(Box::new(Interrupt::Msix(0)));
            if identity.has_intx {
                samples.push(Box::new(Interrupt::Intx));
            }
            for kind in [Kind::Created, Kind::Destroyed] {
                for &name in card.object_types() {
                    samples.push(Box::new(Signal {
                        number: Some(0),
                        ..Signal::new(kind, name)
                    }));
                }
            }
        }
        let mut terms: Vec<_> = samples
            .iter_mut()
            .map(|sample| Term::of(&mut **sample))
            .collect();
        terms.sort_by_key(|term| term.kind);
        Self {
            terms,
            faults: Fault::all_of(card).collect(),
        }
    }
}
