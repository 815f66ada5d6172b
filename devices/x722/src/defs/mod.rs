//! Layouts and codes, with the drivers' names.

mod admin;
mod cqp;
mod entries;
mod lan;

pub use admin::*;
pub use cqp::*;
pub use entries::*;
pub use firmware_model::command::{Outcome, Reason, Refusal, done, exists, require};
pub use lan::*;
