//! Files of what drivers gave a lab, for the bench and the fuzzer to play. docs/testing.md has more.

use std::path::PathBuf;
use std::{env, fs, io};

use firmware_model::Lab;
use firmware_model::lab::{Input, Settings};
use firmware_model::memory::{Mapping, Ram};
use serde::{Deserialize, Serialize};

use super::{MacAddress, Node};
use crate::models::Model;

pub const VARIABLE: &str = "VRNIC_TAPE";
/// It holds the RAM of a guest of the usual size, on either architecture.
const BUS: u64 = 4 << 30;

#[derive(Serialize, Deserialize)]
pub struct Tape {
    /// Each one's model and address.
    cards: Vec<(String, [u8; 6])>,
    pub inputs: Vec<Input>,
}

pub(super) fn wanted_at() -> Option<PathBuf> {
    env::var_os(VARIABLE).map(PathBuf::from)
}

impl Tape {
    pub(super) fn new(nodes: &[Node], inputs: Vec<Input>) -> Self {
        let card = |node: &Node| (node.model.name().into(), node.mac.0);
        Self {
            cards: nodes.iter().map(card).collect(),
            inputs,
        }
    }

    pub(super) fn save(&self, path: PathBuf) -> io::Result<()> {
        fs::write(path, postcard::to_vec(self).map_err(io::Error::other)?)
    }

    pub fn of_bytes(bytes: &[u8]) -> anyhow::Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    /// A lab as it was at the start, with blank memory in place of the guests.
    pub fn lab(&self, settings: Settings) -> anyhow::Result<Lab> {
        let mut lab = Lab::new(settings);
        for (name, mac) in &self.cards {
            let model = name.parse().ok();
            let card = model.and_then(|model: Model| model.card(MacAddress(*mac)));
            let node = lab.add_card(card.ok_or(anyhow::anyhow!("{name} is no card"))?, 0);
            lab.memory(node).map(Mapping {
                address: 0,
                size: BUS,
                backing: Some((Ram::anonymous(BUS as usize)?, 0)),
                writable: true,
            })?;
        }
        Ok(lab)
    }
}
