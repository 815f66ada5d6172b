//! No guest, packet or file may panic or hang vrnic. docs/testing.md says how to fuzz for longer.

#[path = "../common/mod.rs"]
pub mod common;

/// Makes a test of each card, which calls `fuzz` with its model.
macro_rules! for_each_card {
    () => {
        for_each_card!(connectx5 connectx5_ib tavor arbel x722 bcm57414 bcm57508 hip08 hip09);
    };
    ($($test:ident)+) => {$(
        #[test]
        fn $test() {
            fuzz(stringify!($test).replace('_', "-").parse().unwrap());
        }
    )+};
}

mod cards;
mod files;
mod limits;
mod packets;
mod rules;
mod tapes;
