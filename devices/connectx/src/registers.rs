//! The PCI identity and BAR 0: the initialisation segment, a page of doorbells for each UAR, and device memory.

use std::ops::Range;

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::layout::zero_extended;
use firmware_model::pci::{Bar, Express, Identity, Msix, Named, Register, RegisterMap};

use crate::defs::{CqDoorbell, CtrlSeg, DoorbellLatch, EqDoorbell, read_dwords};
use crate::health::Health;
use crate::{ConnectX, memic, ticks};

pub const BAR_SIZE: u64 = 32 << 20;
const LOG_UAR_SIZE: u8 = 12;
pub const UARS: Range<u32> = 16..(memic::WINDOW.start >> LOG_UAR_SIZE) as u32;
pub const VECTORS: u16 = 32;

pub const VENDOR: u16 = 0x15b3;
pub const DEVICE: u16 = 0x1017;
pub const INFINIBAND_CLASS: u32 = 0x02_0700;

pub const IDENTITY: Identity = Identity {
    vendor: VENDOR,
    device: DEVICE,
    subsystem: 0x0007,
    revision: 0,
    class: 0x02_0000,
    bars: &[
        Bar {
            index: 0,
            size: BAR_SIZE,
            prefetchable: true,
        },
        Bar {
            index: 2,
            size: 0x2000,
            prefetchable: false,
        },
    ],
    msix: Msix {
        vectors: VECTORS,
        bar: 2,
        table_offset: 0,
        pending_offset: 0x1000,
    },
    has_intx: false,
    registers: &NAMES,
    express: Some(Express {
        generation: 3,
        lanes: 16,
        has_function_reset: true,
        requests_atomics: false,
    }),
    // The gateway: control, counter, semaphore, address and data. Its lock can be taken, and its
    // status bits stay zero, which says that no address space lies behind it.
    vendor_registers: &[
        Register {
            value: 0,
            writable: 0xffff,
        },
        Register {
            value: 1,
            writable: 0,
        },
        Register {
            value: 0,
            writable: !0,
        },
        Register {
            value: 0,
            writable: 0x3fff_ffff,
        },
        Register {
            value: 0,
            writable: !0,
        },
    ],
};

// The initialisation segment (`struct mlx5_init_seg`).
const FW_REV: u64 = 0x0;
const CMDIF_REV_FW_SUB: u64 = 0x4;
const CMDQ_ADDR_H: u64 = 0x10;
const CMDQ_ADDR_L_SZ: u64 = 0x14;
const CMD_DBELL: u64 = 0x18;
const INITIALIZING: u64 = 0x1fc;
const HEALTH_BUFFER: u64 = 0x200;
const HEALTH_FW_VER: u64 = 0x230;
const HEALTH_RFR_SEVERITY: u64 = 0x238;
const HEALTH_SYNDROME: u64 = 0x23c;
const CMD_EXEC_TO: u64 = 0xff8;
const CMD_Q_INIT_TO: u64 = 0xffc;
const INTERNAL_TIMER_H: u64 = 0x1000;
const INTERNAL_TIMER_L: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;

// A UAR page.
const CQ_ARM: u64 = 0x20;
const EQ_ARM: u64 = 0x40;
const EQ_UPDATE: u64 = 0x48;
const SEND_DOORBELLS: u64 = 0x800;
/// A send doorbell is the start of one half of a BlueFlame register.
const BLUEFLAME_HALF: u64 = 0x100;

const NAMES: RegisterMap = RegisterMap {
    is_big_endian: true,
    named: &[
        Named::at("FW_REV", 0, FW_REV, 4),
        Named::at("CMDIF_REV_FW_SUB", 0, CMDIF_REV_FW_SUB, 4),
        Named::at("CMDQ_ADDR_H", 0, CMDQ_ADDR_H, 4),
        Named::at("CMDQ_ADDR_L_SZ", 0, CMDQ_ADDR_L_SZ, 4),
        Named::at("CMD_DBELL", 0, CMD_DBELL, 4),
        Named::at("INITIALIZING", 0, INITIALIZING, 4),
        Named::at("HEALTH", 0, HEALTH_BUFFER, 0x40),
        Named::at("CMD_EXEC_TO", 0, CMD_EXEC_TO, 4),
        Named::at("CMD_Q_INIT_TO", 0, CMD_Q_INIT_TO, 4),
        Named::at("INTERNAL_TIMER", 0, INTERNAL_TIMER_H, 8),
        Named::at("HEALTH_COUNTER", 0, HEALTH_COUNTER, 4),
        Named::at(
            "MEMIC",
            0,
            memic::WINDOW.start,
            BAR_SIZE - memic::WINDOW.start,
        ),
        Named::at("CQ_DOORBELL", 0, CQ_ARM, 8).in_each_page(),
        Named::at("EQ_ARM", 0, EQ_ARM, 4).in_each_page(),
        Named::at("EQ_UPDATE", 0, EQ_UPDATE, 4).in_each_page(),
        Named::at("SEND_DOORBELL", 0, SEND_DOORBELLS, 0x800).in_each_page(),
    ],
};

const FIRMWARE_VERSION: (u32, u32, u32) = (16, 35, 1000);
const COMMAND_INTERFACE_REVISION: u32 = 5;
/// 2^5 slots of 2^6 bytes.
const COMMAND_QUEUE_SHAPE: u32 = 0x56;
const NIC_DISABLED: u32 = 1;
const NIC_SOFTWARE_RESET: u32 = 7;

pub struct InitSegment {
    pub command_queue: u64,
    /// A bit for each slot whose command has not ended.
    pub busy_slots: u32,
    pub health: Health,
    nic_state: u32,
    latch: DoorbellLatch,
    /// The start of a BlueFlame copy, if more follows.
    last_doorbell: [u8; 8],
}

impl Default for InitSegment {
    /// A driver that is still bound after a reset learns of it from this state, and recovers.
    fn default() -> Self {
        Self {
            command_queue: 0,
            busy_slots: 0,
            health: Health::default(),
            nic_state: NIC_DISABLED,
            latch: DoorbellLatch::default(),
            last_doorbell: [0; 8],
        }
    }
}

impl ConnectX {
    pub(crate) fn read_register(&self, cx: &Context, bar: u8, offset: u64, size: usize) -> u64 {
        if bar == 0 && memic::WINDOW.contains(&offset) {
            let mut bytes = [0; 8];
            let read = cx.memory.read(memic::address(offset), &mut bytes[..size]);
            read.map_or(u64::MAX, |()| u64::from_le_bytes(bytes))
        } else if bar == 0 {
            read_dwords(offset, size, |offset| self.dword(cx, offset))
        } else {
            0
        }
    }

    fn dword(&self, cx: &Context, offset: u64) -> u32 {
        let (major, minor, subminor) = FIRMWARE_VERSION;
        let InitSegment {
            command_queue,
            nic_state,
            ref health,
            ..
        } = self.segment;
        let nic_state = if health.is_resetting {
            NIC_SOFTWARE_RESET
        } else {
            nic_state
        };
        let timeout = cx.settings().command_timeout;
        match offset {
            FW_REV => minor << 16 | major,
            CMDIF_REV_FW_SUB => COMMAND_INTERFACE_REVISION << 16 | subminor,
            CMDQ_ADDR_H => (command_queue >> 32) as u32,
            CMDQ_ADDR_L_SZ => command_queue as u32 | nic_state << 8 | COMMAND_QUEUE_SHAPE,
            HEALTH_FW_VER => major << 28 | minor << 16 | subminor,
            INTERNAL_TIMER_H => (ticks(cx.now()) >> 32) as u32,
            INTERNAL_TIMER_L => ticks(cx.now()) as u32,
            HEALTH_COUNTER => health.counter(cx.now()),
            INITIALIZING => health.initializing(),
            HEALTH_RFR_SEVERITY => health.rfr_severity(),
            HEALTH_SYNDROME => health.syndrome(),
            // Both are in milliseconds. Unless the second is set, the driver keeps its defaults.
            CMD_EXEC_TO => {
                timeout.map_or(0, |timeout| timeout.as_millis().clamp(1, 0xf_ffff) as u32)
            }
            CMD_Q_INIT_TO => timeout.map_or(0, |_| 2000),
            _ => 0,
        }
    }

    pub(crate) fn write_register(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        let uar = (offset >> LOG_UAR_SIZE) as u32;
        match (bar, <[u8; 4]>::try_from(data)) {
            (0, _) if memic::WINDOW.contains(&offset) => {
                if let Err(error) = cx.memory.write(memic::address(offset), data) {
                    cx.misuse(format_args!("a write to device memory is lost: {error}"));
                }
            }
            (0, Ok(dword)) if uar == 0 => self.write_segment(cx, offset, u32::from_be_bytes(dword)),
            (0, Ok(_)) if matches!(offset & 0xfff, EQ_ARM | EQ_UPDATE) => {
                self.ring(cx, uar, offset & 0xfff, data)
            }
            (0, _) if data.len() >= 4 => {
                if let Some((offset, doorbell)) = self.segment.latch.write(offset, data) {
                    self.ring(cx, uar, offset & 0xfff, &doorbell);
                }
            }
            _ => cx.misuse(format_args!(
                "a write of {} bytes to BAR {bar} at {offset:#x}",
                data.len()
            )),
        }
    }

    fn write_segment(&mut self, cx: &mut Context, offset: u64, value: u32) {
        let queue = &mut self.segment.command_queue;
        match offset {
            CMDQ_ADDR_H => *queue = u64::from(value) << 32 | *queue & 0xffff_ffff,
            CMDQ_ADDR_L_SZ if value >> 8 & 7 == NIC_SOFTWARE_RESET => {
                self.reset_itself(cx);
                cx.objects_lost();
            }
            CMDQ_ADDR_L_SZ => {
                *queue = *queue & !0xffff_ffff | u64::from(value & !0xfff);
                (self.segment.nic_state, self.segment.busy_slots) = (value >> 8 & 7, 0);
            }
            CMD_DBELL if self.segment.health.has_crashed || self.segment.health.is_resetting => {}
            CMD_DBELL => (0..32)
                .filter(|slot| value >> slot & 1 == 1)
                .for_each(|slot| self.take_command(cx, slot)),
            _ => cx.misuse(format_args!(
                "a write to the read-only register {offset:#x}"
            )),
        }
    }

    /// A queue listens only to its own UAR, which keeps one process from ringing another's.
    #[inline]
    fn ring(&mut self, cx: &mut Context, uar: u32, offset: u64, data: &[u8]) {
        let hca = &mut self.hca;
        let is_heard = match offset {
            CQ_ARM => hca.cqs.arm(cx, &mut hca.eqs, uar, CqDoorbell::read(data)),
            EQ_ARM | EQ_UPDATE => hca
                .eqs
                .update(cx, uar, EqDoorbell::read(data), offset == EQ_ARM),
            SEND_DOORBELLS.. if offset.is_multiple_of(BLUEFLAME_HALF) => {
                self.segment.last_doorbell = zero_extended(data);
                let number = CtrlSeg::read(data).qpn();
                if hca
                    .qps
                    .get(&number)
                    .is_some_and(|qp| qp.context.uar_page() == uar)
                {
                    return self.engine.ring(cx, hca, number);
                }
                hca.ring_sq(cx, uar, number)
            }
            SEND_DOORBELLS.. if offset % BLUEFLAME_HALF == 8 => {
                let ctrl =
                    CtrlSeg::read([self.segment.last_doorbell, zero_extended(data)].as_flattened());
                hca.take_blueflame(cx, uar, ctrl);
                true
            }
            // The rest of a BlueFlame copy, which is in the ring too.
            SEND_DOORBELLS.. => true,
            _ => false,
        };
        if !is_heard {
            let queue = match offset {
                CQ_ARM => Id::new("CQ", CqDoorbell::read(data).cqn()),
                EQ_ARM | EQ_UPDATE => Id::new("EQ", EqDoorbell::read(data).eqn()),
                SEND_DOORBELLS.. => Id::new("QP", CtrlSeg::read(data).qpn()),
                _ => {
                    return cx.misuse(format_args!(
                        "nothing takes a write at {offset:#x} of UAR {uar}"
                    ));
                }
            };
            cx.violation(
                Check::DeadDoorbell,
                queue,
                format_args!("it is rung on UAR {uar:#x}, which has no such queue"),
            );
        }
    }
}
