//! The card's formats, named as `hns_roce_hw_v2.h`, `hclge_cmd.h` and `hns3_enet.h` name them.

mod commands;
mod contexts;
mod entries;

pub use commands::*;
pub use contexts::*;
pub use entries::*;
pub use firmware_model::command::*;
