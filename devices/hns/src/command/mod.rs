//! Three sets of commands: the NIC's and RoCE's, each on a ring, and the mailboxes that a RoCE
//! command posts.

mod channels;
pub mod limits;
mod mailbox;
mod nic;
mod ring;
mod roce;
mod statistics;

pub use channels::{Channel, Channels, Message, samples};
pub use ring::RING_REGISTERS;
