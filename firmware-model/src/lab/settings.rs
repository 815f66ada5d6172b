//! What is fixed when a lab is made.

use std::time::Duration;

use crate::subnet::Topology;
use crate::timing;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A reliable connection gives up only after this long without progress, since a slow guest
    /// must not look like loss.
    pub give_up_after: Duration,
    /// Whether every frame on the switch comes out as [`Output::Captured`](super::Output::Captured).
    pub capture: bool,
    pub topology: Topology,
    /// Whether every step comes out as [`Output::Traced`](super::Output::Traced).
    pub trace: bool,
    /// For the rules' random choices.
    pub seed: u64,
    /// What a card tells a driver that asks how long to wait for a command.
    pub command_timeout: Option<Duration>,
    /// Whether a card that can take a whole request through its doorbell offers that.
    pub direct_wqe: bool,
    /// `None` if steps cost no time.
    pub timing: Option<timing::Settings>,
    /// Whether a rule that fires comes out as [`Output::Stop`](super::Output::Stop).
    pub stops_at_rules: bool,
    /// Whether it keeps its inputs for [`Lab::take_tape`](super::Lab::take_tape).
    pub tape: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            give_up_after: Duration::from_secs(3),
            capture: false,
            topology: Topology::default(),
            trace: false,
            seed: 0,
            command_timeout: None,
            direct_wqe: false,
            timing: None,
            stops_at_rules: false,
            tape: false,
        }
    }
}
