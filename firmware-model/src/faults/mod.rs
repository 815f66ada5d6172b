//! Fault injection: rules that match steps, and change, drop or hold them or set off something else.

mod agenda;
mod check;
mod gate;
mod live;
mod packet;
mod rule;
mod timeline;
mod vocabulary;

pub(crate) use agenda::Effect;
pub use agenda::MOST_PENDING;
pub use check::{BadRule, check_rule, unknown};
pub(crate) use gate::Gate;
pub use gate::{HeldStep, Holding, MOST_HELD};
pub use live::RuleStatus;
pub(crate) use live::set;
pub(crate) use packet::Packet;
pub use rule::*;
pub use timeline::Moment;
pub use vocabulary::{Fault, Term, TermField, Vocabulary};
