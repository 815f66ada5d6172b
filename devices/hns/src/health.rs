//! Vector 0, the errors that it reports, and the resets.

use firmware_model::faults::Fault;
use firmware_model::pci::Interrupt;
use firmware_model::{Card, Context};

use crate::Hns;
use crate::defs::*;
use crate::registers::*;

const GLOBAL: Fault = Fault::new(
    "global-reset",
    "The chip announces a reset, and waits for the driver to stop",
);
const IMP: Fault = Fault::new(
    "imp-reset",
    "The same, for a restart of the firmware's processor",
);
const ROCE_BUS: Fault = Fault::new(
    "roce-axi-error",
    "The RoCE engine has had a bad answer to a read",
);
const ROCE_ECC: Fault = Fault::new(
    "roce-ecc-error",
    "The RoCE engine's memory has an uncorrectable error",
);
const ROCE_OVERFLOW: Fault = Fault::new(
    "roce-overflow",
    "A queue inside the RoCE engine has overflowed",
);
const NIC_RAS: Fault = Fault::new(
    "nic-ras-error",
    "The firmware's memory has an error that needs no reset",
);
const NIC_MSIX: Fault = Fault::new(
    "nic-msix-error",
    "The MAC's buffer has an uncorrectable error",
);
const NCSI: Fault = Fault::new(
    "ncsi-error",
    "The firmware reports an error of its management port",
);
const AEQ_OVERFLOW: Fault = Fault::new(
    "aeq-overflow",
    "The card says that asynchronous events were lost",
);
pub const FAULTS: &[Fault] = &[
    GLOBAL,
    IMP,
    ROCE_BUS,
    ROCE_ECC,
    ROCE_OVERFLOW,
    NIC_RAS,
    NIC_MSIX,
    NCSI,
    AEQ_OVERFLOW,
];

const LINK_MESSAGE: u8 = 201;
const NCSI_MESSAGE: u8 = 202;
/// In the words of [`ErrorSources`].
const UNCORRECTABLE: u32 = 1 << 1;

/// A reset of the whole chip: its bit in [`GLOBAL_RESET`], and in [`MISC_STATUS`].
struct ChipReset(u32, u32);
const GLOBAL_BITS: ChipReset = ChipReset(1 << 0, 1 << 5);
const IMP_BITS: ChipReset = ChipReset(1 << 2, 1 << 7);

#[derive(Default)]
pub struct Health {
    is_vector_enabled: bool,
    /// The resets that wait for the driver.
    chip_resets: u32,
    is_function_resetting: bool,
    reset_causes: u32,
    has_message: bool,
    pub reports: Compatibility,
    pub roce_errors: RoceErrors,
    pub ras_errors: ErrorSources,
    pub msix_errors: ErrorSources,
}

impl Health {
    #[inline]
    pub fn read(&self, register: u64) -> u32 {
        let bit = |number: u32, is_set: bool| u32::from(is_set) << number;
        match register {
            GLOBAL_RESET => self.chip_resets,
            FUNCTION_RESETTING => self.is_function_resetting.into(),
            MISC_VECTOR_ENABLE => self.is_vector_enabled.into(),
            MISC_STATUS => self.reset_causes | bit(8, self.msix_errors != ErrorSources::default()),
            RAS_STATUS => {
                bit(8, self.ras_errors != ErrorSources::default())
                    | bit(24, self.roce_errors != RoceErrors::default())
            }
            MESSAGE_CAUSE => bit(1, self.has_message),
            _ => 0,
        }
    }

    fn interrupt_if_due(&self, cx: &mut Context) {
        let causes = [MISC_STATUS, RAS_STATUS, MESSAGE_CAUSE];
        if self.is_vector_enabled && causes.iter().any(|&it| self.read(it) != 0) {
            cx.interrupt(Interrupt::Msix(0));
        }
    }
}

/// A read reports the sources, and a write clears them.
pub fn query_or_clear<T: Copy + Default + Into<Vec<u8>>>(
    sources: &mut T,
    is_read: bool,
) -> Outcome {
    if is_read {
        return Ok((*sources).into());
    }
    *sources = T::default();
    done()
}

impl Hns {
    pub(crate) fn write_health(&mut self, cx: &mut Context, register: u64, value: u32) {
        const TRIGGER_IMP_RESET: u32 = 1 << 7;
        match register {
            MISC_VECTOR_ENABLE => {
                self.health.is_vector_enabled = value & 1 == 1;
                self.health.interrupt_if_due(cx);
            }
            RESET_CAUSE_CLEAR => self.health.reset_causes &= !value,
            MESSAGE_CAUSE => self.health.has_message &= value >> 1 & 1 == 1,
            GLOBAL_RESET if value & GLOBAL_BITS.0 != 0 => self.begin_chip_reset(cx, GLOBAL_BITS),
            OTHER_INTERRUPTS if value & TRIGGER_IMP_RESET != 0 => {
                self.begin_chip_reset(cx, IMP_BITS)
            }
            OTHER_INTERRUPTS => {}
            _ => cx.misuse(format_args!("a write to BAR 2 at {register:#x}")),
        }
    }

    pub(crate) fn fall_ill(&mut self, cx: &mut Context, fault: Fault) {
        let health = &mut self.health;
        match fault {
            GLOBAL => return self.begin_chip_reset(cx, GLOBAL_BITS),
            IMP => return self.begin_chip_reset(cx, IMP_BITS),
            AEQ_OVERFLOW => return self.hca.events.overflow(cx),
            NCSI if health.reports.ncsi_error_report_en() => {
                return self.tell_driver(cx, NCSI_MESSAGE);
            }
            ROCE_BUS => health.roce_errors.set_rresp(true),
            ROCE_ECC => health.roce_errors.set_ecc(true),
            ROCE_OVERFLOW => health.roce_errors.set_overflow(true),
            NIC_RAS => health.ras_errors.set_imp_tcm_ecc(UNCORRECTABLE),
            NIC_MSIX => health.msix_errors.set_mac_afifo_tnl(UNCORRECTABLE),
            _ => {}
        }
        health.interrupt_if_due(cx);
    }

    pub(crate) fn announce_link(&mut self, cx: &mut Context) {
        if self.health.reports.link_event_report_en() {
            self.tell_driver(cx, LINK_MESSAGE);
        }
    }

    fn tell_driver(&mut self, cx: &mut Context, code: u8) {
        let message = FirmwareMessage::default()
            .with_header(Header::default().with_is_valid_message(true))
            .with_code(code)
            .with_subcode(cx.has_cable().into());
        self.health.has_message |= self.channels.messages.post(cx.memory, message);
        self.health.interrupt_if_due(cx);
    }

    fn begin_chip_reset(&mut self, cx: &mut Context, ChipReset(busy, cause): ChipReset) {
        self.health.chip_resets |= busy;
        self.health.reset_causes |= cause;
        self.health.interrupt_if_due(cx);
        self.reset_if_ready(cx);
    }

    pub(crate) fn trigger_reset(&mut self, input: ResetTrigger) -> Outcome {
        self.health.is_function_resetting |= input.func_reset();
        if input.rcb_reset() {
            self.ethernet.rewind();
        }
        Ok(input
            .with_rcb_return_status(input.rcb_reset().into())
            .into())
    }

    /// A reset waits until the driver, if there is one, says that it has stopped. The driver then
    /// frees the memory of its queues without a command.
    pub(crate) fn reset_if_ready(&mut self, cx: &mut Context) {
        let Health {
            chip_resets,
            is_function_resetting,
            is_vector_enabled,
            ..
        } = self.health;
        if (chip_resets != 0 || is_function_resetting) && self.channels.nic.allows_reset() {
            self.reset();
            cx.objects_lost();
            self.health.is_vector_enabled = is_vector_enabled;
            if chip_resets != 0 {
                self.filters = Default::default();
            }
        }
    }
}
