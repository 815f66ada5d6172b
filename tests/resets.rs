//! A card comes back from whatever its guest does to it.

pub mod common;

use common::Run;

#[test]
fn a_card_works_after_reloads_resets_and_a_reboot() {
    let outcome = Run::in_matrix().guests(2).checks("resets.sh");
    assert_eq!(outcome.report["guests"][0]["boots"], 2);
}
