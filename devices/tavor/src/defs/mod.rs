//! The cards' layouts and codes, named as `ib_mthca` names them. There is no behaviour here.

mod commands;
mod contexts;
mod entries;

pub use commands::*;
pub use contexts::*;
pub use entries::*;
pub use firmware_model::mellanox::*;
