//! The firmware's health, as the driver polls it, and the faults that change it.

use firmware_model::Context;
use firmware_model::clock::Time;
use firmware_model::faults::Fault;

use crate::ConnectX;
use crate::command::Stage;

const STALL: Fault = Fault::new("stall", "The health counter stops");
const ASSERT: Fault = Fault::new(
    "assert",
    "The health buffer shows a firmware error that needs no reset",
);
const FATAL: Fault = Fault::new(
    "fatal",
    "The firmware crashes: all work stops, and the health buffer asks for a reset",
);
const FOREIGN_RESET: Fault = Fault::new(
    "foreign-reset",
    "Somebody else has started a reset, which lasts until `heal`",
);
const SLOW_BOOT: Fault = Fault::new("slow-boot", "The firmware says that it is still starting");
const HEAL: Fault = Fault::new("heal", "Ends stall, assert, foreign-reset and slow-boot");
pub const FAULTS: &[Fault] = &[STALL, ASSERT, FATAL, FOREIGN_RESET, SLOW_BOOT, HEAL];

const FW_INTERNAL_ERR: u32 = 1;
const RESET_REQUESTED: u32 = 1 << 7;
// The severities are syslog's.
const CRITICAL: u32 = 2;
const ERROR: u32 = 3;

#[derive(Default)]
pub struct Health {
    stalled_at: Option<Time>,
    has_asserted: bool,
    pub has_crashed: bool,
    pub is_resetting: bool,
    is_booting: bool,
}

impl Health {
    /// The driver takes zero and all ones for a dead card.
    pub fn counter(&self, now: Time) -> u32 {
        (self.stalled_at.unwrap_or(now).as_millis() % 0xff_fffe) as u32 + 1
    }

    pub fn initializing(&self) -> u32 {
        const RESET_SUPPORTED: u32 = 1 << 30;
        u32::from(self.is_booting) << 31 | RESET_SUPPORTED
    }

    pub fn rfr_severity(&self) -> u32 {
        const SEVERITY_VALID: u32 = 1 << 3;
        match (self.has_crashed, self.has_asserted) {
            (true, _) => (RESET_REQUESTED | SEVERITY_VALID | CRITICAL) << 24,
            (_, true) => (SEVERITY_VALID | ERROR) << 24,
            _ => 0,
        }
    }

    pub fn syndrome(&self) -> u32 {
        if self.has_crashed || self.has_asserted {
            FW_INTERNAL_ERR << 16
        } else {
            0
        }
    }
}

impl ConnectX {
    pub(crate) fn fall_ill(&mut self, cx: &mut Context, fault: Fault) {
        if [FATAL, FOREIGN_RESET].contains(&fault) {
            self.restart(cx, Stage::Disabled);
            cx.objects_lost();
        }
        let health = &mut self.segment.health;
        match fault {
            STALL => health.stalled_at = health.stalled_at.or(Some(cx.now())),
            ASSERT => health.has_asserted = true,
            FATAL => (health.has_crashed, health.stalled_at) = (true, Some(cx.now())),
            FOREIGN_RESET => health.is_resetting = true,
            SLOW_BOOT => health.is_booting = true,
            _ if health.is_resetting => self.reset_itself(cx),
            _ if health.has_crashed => {}
            _ => *health = Health::default(),
        }
    }
}
