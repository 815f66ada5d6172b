//! The card's own faults.

use firmware_model::faults::Fault;

use crate::InfiniHost;

/// The catastrophic errors. The card goes on working, so that the driver can take it down in order.
pub const FAULTS: &[Fault] = &[
    Fault::new("fatal", "The error buffer shows an internal error"),
    Fault::new("fatal-uplink", "It shows an uplink bus error"),
    Fault::new("fatal-ddr", "It shows a DDR data error"),
    Fault::new("fatal-parity", "It shows an internal parity error"),
];
/// For each of those: its type in the top byte, and a bit so that the dword is not zero.
const CATASTROPHES: [u32; FAULTS.len()] = [0x0000_0001, 0x0300_0001, 0x0400_0001, 0x0500_0001];

impl InfiniHost {
    pub(crate) fn fall_ill(&mut self, fault: Fault) {
        let index = FAULTS.iter().position(|&known| known == fault);
        self.catastrophe = index.map_or(0, |index| CATASTROPHES[index]);
    }
}
