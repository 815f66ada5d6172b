//! The two firmwares' commands: HWRM for the function and Ethernet, and RCFW for RoCE.

mod channels;
mod firmwares;
mod hwrm;
pub mod limits;
mod rcfw;
mod statistics;

use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::table::Table;

pub use channels::Mailboxes;
pub use firmwares::{Message, samples};
pub use statistics::StatContext;

use crate::defs::*;

/// Adds an object that refers to no other, and returns its number.
pub fn create<T>(
    cx: &mut Context,
    table: &mut Table<T>,
    (kind, command): (&'static str, &'static str),
    object: T,
) -> Result<u32, Refusal> {
    let number = table.insert(object).ok_or(Reason::Exhausted)?;
    cx.created(Id::new(kind, number), command, &[], []);
    Ok(number)
}

pub fn destroy<T>(
    cx: &mut Context,
    table: &mut Table<T>,
    kind: &'static str,
    number: impl Into<u32>,
) -> Outcome {
    let number = number.into();
    exists(table.remove(number))?;
    cx.destroyed(Id::new(kind, number));
    done()
}

/// HWRM's answer for a new object.
pub fn with_id(id: u32) -> Vec<u8> {
    AllocOut::default().with_id(id).into()
}

/// RCFW's answer for a new object.
pub fn with_xid(xid: u32) -> Vec<u8> {
    Xid::default().with_xid(xid).into()
}
