//! The card's formats, named as `bnxt_hsi.h` and `roce_hsi.h` name them.

mod entries;
mod hwrm;
mod rcfw;

pub use entries::*;
pub use firmware_model::command::*;
pub use hwrm::*;
pub use rcfw::*;
