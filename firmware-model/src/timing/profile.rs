//! The numbers that make one card's timing differ from another's.

use std::ops::{Index, RangeInclusive};

use serde::{Deserialize, Serialize};

macro_rules! parameters {
    ($($name:ident $range:expr, $meaning:literal;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Parameter {
            $(#[doc = $meaning] $name,)*
        }

        impl Parameter {
            pub const ALL: [Self; [$($meaning),*].len()] = [$(Self::$name),*];

            pub fn meaning(self) -> &'static str {
                [$($meaning),*][self as usize]
            }

            pub fn range(self) -> RangeInclusive<f64> {
                match self {
                    $(Self::$name => $range,)*
                }
            }
        }
    };
}

parameters! {
    ClockMhz 1.0..=1e5, "The card's clock";
    Units 1.0..=256.0, "Processing units in each direction; a QP always uses the same one";
    RequestCycles 0.0..=1e6, "A unit's time for a work request";
    PacketCycles 0.0..=1e6, "A unit's time for a packet";
    PipelineCycles 0.0..=1e6, "A packet's way through the card, which keeps no unit busy";
    WriteCheckCycles 0.0..=1e6, "What an RDMA write's data waits for its key to be checked";
    CommandCycles 0.0..=1e9, "The firmware's time for a command";
    PushBytes 0.0..=4096.0, "A lone WQE up to this size comes with its doorbell";
    CachedContexts 1.0..=1e7, "QP contexts that the card holds";
    CachedPages 1.0..=1e7, "Translations of 4 KiB pages that the card holds";
    InterruptGapNs 0.0..=1e7, "The least time between two interrupts of one vector";
    BusLanes 1.0..=64.0, "The slot's width";
    BusLaneGbps 0.01..=1e3, "What one lane leaves for transactions";
    BusDirections 1.0..=2.0, "2 for PCIe, and 1 for PCI-X, where reads and writes take turns";
    BusMaxPayload 64.0..=4096.0, "The most bytes in one transaction";
    BusRequestBytes 0.0..=4096.0, "The overhead of a write or of a request to read";
    BusCompletionBytes 0.0..=4096.0, "The overhead of each answer to a read";
    BusCrossingNs 50.0..=1e5, "A write's way between the CPU and the card";
    BusJitterNs 0.0..=1e5, "A write to memory takes up to this much longer, at random";
    BusReadNs 0.0..=1e5, "A read's way to memory and back";
    LinkGbps 0.1..=1e4, "What the link leaves for packets";
    CableNs 0.0..=1e7, "The way between the card and the middle of the switch";
}

impl std::fmt::Display for Parameter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A value for each parameter, within its range.
#[derive(Clone, Debug)]
pub struct Profile([f64; Parameter::ALL.len()]);

impl Profile {
    pub fn new(value: impl FnMut(Parameter) -> f64) -> Self {
        Self(Parameter::ALL.map(value))
    }
}

impl Index<Parameter> for Profile {
    type Output = f64;

    fn index(&self, parameter: Parameter) -> &f64 {
        &self.0[parameter as usize]
    }
}
