//! The errors that vector 0 reports, and the resets.

use std::time::Duration;

use firmware_model::clock::Time;
use firmware_model::faults::Fault;
use firmware_model::pci::Interrupt;
use firmware_model::{Card, Context};

use crate::X722;
use crate::registers::{GL_MDET_TX, PFHMC_ERRORINFO};

const CORE_RESET: Fault = Fault::new("core-reset", "The chip resets its core, and says so");
const GLOBAL_RESET: Fault = Fault::new("global-reset", "The same, with its ports");
const EMP_RESET: Fault = Fault::new("emp-reset", "The same, with the firmware's processor");
const ENGINE_ERROR: Fault = Fault::new(
    "pe-critical-error",
    "The RDMA engine reports a critical error",
);
const ECC_ERROR: Fault = Fault::new("ecc-error", "The chip's memory has an uncorrectable error");
const PCI_EXCEPTION: Fault = Fault::new("pci-exception", "A transaction on the bus has failed");
const HMC_ERROR: Fault = Fault::new("hmc-error", "The host memory cache reports an error");
const MALICIOUS: Fault = Fault::new(
    "malicious-driver",
    "The card objects to a transmit descriptor",
);
const AEQ_OVERFLOW: Fault = Fault::new(
    "aeq-overflow",
    "The next asynchronous event says that others were lost",
);
pub const FAULTS: &[Fault] = &[
    CORE_RESET,
    GLOBAL_RESET,
    EMP_RESET,
    ENGINE_ERROR,
    ECC_ERROR,
    PCI_EXCEPTION,
    HMC_ERROR,
    MALICIOUS,
    AEQ_OVERFLOW,
];

/// The bits of `PFINT_ICR0`.
pub mod cause {
    pub const ECC_ERR: u32 = 1 << 16;
    pub const MAL_DETECT: u32 = 1 << 19;
    pub const GRST: u32 = 1 << 20;
    pub const PCI_EXCEPTION: u32 = 1 << 21;
    pub const HMC_ERR: u32 = 1 << 26;
    pub const PE_CRITERR: u32 = 1 << 28;
    pub const ADMINQ: u32 = 1 << 30;
}

#[derive(Clone, Copy)]
pub enum ChipReset {
    Core = 1,
    Global = 2,
    Emp = 3,
}

impl X722 {
    pub(crate) fn fall_ill(&mut self, cx: &mut Context, fault: Fault) {
        const DETECTED: u32 = 1 << 31;
        let cause = match fault {
            CORE_RESET => return self.reset_chip(cx, ChipReset::Core),
            GLOBAL_RESET => return self.reset_chip(cx, ChipReset::Global),
            EMP_RESET => return self.reset_chip(cx, ChipReset::Emp),
            AEQ_OVERFLOW => return self.hca.events.has_overflowed = true,
            ENGINE_ERROR => cause::PE_CRITERR,
            ECC_ERROR => cause::ECC_ERR,
            PCI_EXCEPTION => cause::PCI_EXCEPTION,
            HMC_ERROR => {
                self.settings.insert(PFHMC_ERRORINFO, DETECTED);
                cause::HMC_ERR
            }
            _ => {
                self.settings.insert(GL_MDET_TX, DETECTED);
                cause::MAL_DETECT
            }
        };
        self.hca.interrupts.add_causes(cx, cause);
    }

    pub(crate) fn reset_function(&mut self, cx: &mut Context) {
        let last_reset = self.last_reset;
        self.reset();
        self.last_reset = last_reset;
        cx.objects_lost();
    }

    pub(crate) fn reset_chip(&mut self, cx: &mut Context, kind: ChipReset) {
        let is_heard = self.hca.interrupts.enabled_causes & cause::GRST != 0;
        self.last_reset = Some((kind, cx.now()));
        self.reset_function(cx);
        if is_heard {
            self.hca.interrupts.add_causes(cx, cause::GRST);
            cx.interrupt(Interrupt::Msix(0));
        }
    }

    /// The value of `GLGEN_RSTAT`.
    pub(crate) fn reset_status(&self, now: Time) -> u32 {
        const DURATION: Duration = Duration::from_millis(100);
        const IN_PROGRESS: u32 = 2;
        self.last_reset.map_or(0, |(kind, at)| {
            (kind as u32) << 2 | if now < at + DURATION { IN_PROGRESS } else { 0 }
        })
    }
}
