//! What emulated RDMA cards share: PCI, DMA, keys, transports, the wire and the clock.
//!
//! Everything here is a state machine without I/O. A [`Lab`] takes register accesses, frames and
//! the time; it gives DMA, interrupts and frames. A family of cards implements [`Card`].

pub mod backlog;
mod card;
pub mod clock;
pub mod command;
mod context;
pub mod contract;
pub mod copy;
pub mod ethernet;
pub mod faults;
pub mod hook;
pub mod ib;
pub mod iwarp;
pub mod keys;
pub mod lab;
pub mod layout;
pub mod mellanox;
pub mod memory;
pub mod message;
pub mod notify;
pub mod page_table;
pub mod payload;
pub mod pci;
mod posted;
pub mod ring;
pub mod subnet;
pub mod table;
pub mod timing;
pub mod trace;
pub mod windows;
pub mod wire;

pub use card::Card;
pub use context::Context;
pub use lab::Lab;
