//! The card's layouts and codes, named as the driver names them. There is no behaviour here.

mod capabilities;
mod commands;
mod contexts;
mod entries;
mod ports;
mod tags;

pub use capabilities::*;
pub use commands::*;
pub use contexts::*;
pub use entries::*;
pub use firmware_model::mellanox::*;
pub use ports::*;
pub use tags::*;
