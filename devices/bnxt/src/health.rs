//! The firmware's health, as the driver polls it, and the ways in which it restarts.

use std::time::Duration;

use firmware_model::Context;
use firmware_model::clock::{Time, Timer};
use firmware_model::faults::Fault;

use crate::defs::*;
use crate::registers::{
    HCOMM_SIGNATURE, HCOMM_STATUS_LOCATION, HEALTH_STATUS, HEARTBEAT, RESET_COUNT,
    RESET_IN_PROGRESS, RESET_TRIGGER,
};
use crate::{Job, NetXtreme};

pub const PLANNED_RESET: Fault = Fault::new(
    "planned-reset",
    "The firmware announces a reset, and waits for the driver to leave",
);
const FATAL: Fault = Fault::new(
    "fatal",
    "The firmware crashes: all work stops, and it says so and restarts",
);
const STALL: Fault = Fault::new(
    "stall",
    "The firmware hangs: its heartbeat and its answers stop until the driver resets it",
);
pub const FAULTS: &[Fault] = &[PLANNED_RESET, FATAL, STALL];

const REBOOT_TIME: Duration = Duration::from_millis(500);
// How long the driver should wait for a reset, in tenths of a second.
const SHORTEST_WAIT: u8 = 10;
const LONGEST_WAIT: u16 = 100;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum Condition {
    #[default]
    Running,
    AwaitingDriver,
    Stalled(Time),
    Crashed(Time),
}

#[derive(Default)]
pub struct Health {
    condition: Condition,
    reboots: u32,
    /// The driver has not started afresh since the last reboot.
    pub has_rebooted: bool,
    reboot: Timer,
}

impl Health {
    pub fn after_reboot(&self) -> Self {
        Self {
            reboots: self.reboots.wrapping_add(1),
            has_rebooted: true,
            ..Self::default()
        }
    }

    pub fn answers(&self) -> bool {
        matches!(
            self.condition,
            Condition::Running | Condition::AwaitingDriver
        )
    }

    pub fn read(&self, now: Time, register: u64) -> u32 {
        const HEALTHY: u32 = 0x8000;
        match (register, self.condition) {
            (HEALTH_STATUS, Condition::Crashed(_)) => HEALTHY + 1,
            (HEALTH_STATUS, _) => HEALTHY,
            (HEARTBEAT, Condition::Stalled(at) | Condition::Crashed(at)) => at.as_millis() as u32,
            (HEARTBEAT, _) => now.as_millis() as u32,
            (HCOMM_SIGNATURE, _) => u32::from_be_bytes(*b"HCS\x01"),
            (HCOMM_STATUS_LOCATION, _) => location(HEALTH_STATUS),
            (RESET_COUNT, _) => self.reboots,
            (RESET_IN_PROGRESS, Condition::Crashed(_)) => 1,
            _ => 0,
        }
    }
}

/// How the firmware names a register of BAR 0.
fn location(offset: u64) -> u32 {
    offset as u32 | 2
}

/// Tells the driver's watchdog where the registers are, and how to reset the firmware.
pub fn describe_recovery() -> Outcome {
    Ok(ErrorRecoveryQcfgOut::default()
        .with_host(true)
        .with_driver_polling_freq(10)
        .with_master_func_wait_period(1)
        .with_normal_func_wait_period(SHORTEST_WAIT.into())
        .with_master_func_wait_period_after_reset(SHORTEST_WAIT.into())
        .with_max_bailout_time_after_reset(LONGEST_WAIT.into())
        .with_fw_health_status_reg(location(HEALTH_STATUS))
        .with_fw_heartbeat_reg(location(HEARTBEAT))
        .with_fw_reset_cnt_reg(location(RESET_COUNT))
        .with_reset_inprogress_reg(location(RESET_IN_PROGRESS))
        .with_reset_inprogress_reg_mask(1)
        .with_reg_array_cnt(1)
        .with_reset_reg(location(RESET_TRIGGER))
        .with_reset_reg_val(1)
        .into())
}

impl NetXtreme {
    pub(crate) fn fall_ill(&mut self, cx: &mut Context, fault: Fault) {
        const MANAGEMENT_REQUEST: u32 = 1 << 8;
        const FATAL_EXCEPTION: u32 = 2 << 8;
        let notice = AsyncEvent::default()
            .with_event_id(EventId::RESET_NOTIFY)
            .with_timestamp_lo(SHORTEST_WAIT)
            .with_timestamp_hi(LONGEST_WAIT);
        match fault {
            _ if !self.health.answers() => {}
            STALL => self.health.condition = Condition::Stalled(cx.now()),
            FATAL => {
                // The notice rings live a little longer, so that the driver hears of it.
                let notices = std::mem::take(&mut self.hca.notices);
                self.clear();
                cx.objects_lost();
                self.hca.notices = notices;
                self.hca
                    .notices
                    .raise(cx, notice.with_event_data1(FATAL_EXCEPTION));
                self.health.condition = Condition::Crashed(cx.now());
                self.health.reboot.start(cx, REBOOT_TIME, Job::Reboot.on(0));
            }
            _ if self.hca.notices.for_events == NO_RING => self.reboot(cx),
            _ => {
                self.health.condition = Condition::AwaitingDriver;
                self.hca
                    .notices
                    .raise(cx, notice.with_event_data1(MANAGEMENT_REQUEST));
            }
        }
    }

    pub(crate) fn unregister_driver(&mut self, cx: &mut Context) -> Outcome {
        cx.collect_leaks(|_| true);
        if self.health.condition == Condition::AwaitingDriver {
            self.reboot(cx);
        }
        done()
    }

    pub(crate) fn reboot_if_due(&mut self, cx: &mut Context) {
        if self.health.reboot.expired(cx, Job::Reboot.on(0)) {
            self.reboot(cx);
        }
    }

    pub(crate) fn reboot(&mut self, cx: &mut Context) {
        firmware_model::Card::reset(self);
        cx.objects_lost();
    }
}
