//! A card comes back from whatever its guest does to it.

mod common;

use common::{Run, matrix};

#[test]
fn a_card_works_after_reloads_resets_and_a_reboot() {
    let mut run = Run::in_matrix().guests(2);
    if matrix::model().starts_with("bcm") {
        // A command that the reset leaves unanswered would hold up the driver's recovery for minutes.
        run = run.faults("command_timeout: 1");
    }
    let outcome = run.checks("resets.sh");
    assert_eq!(outcome.report["guests"][0]["boots"], 2);
}
