//! The PCI identity, the registers of BAR 0, and the doorbell pages of BAR 2.

use std::ops::Range;

use firmware_model::contract::{Check, Id};
use firmware_model::pci::{Bar, Express, Identity, Msix, Named, RegisterMap};
use firmware_model::{Card, Context};

use crate::defs::*;
use crate::{Generation, InfiniHost};

const REGISTERS: u8 = 0;
const DOORBELLS: u8 = 2;
pub const LOG_UAR_MIB: u8 = 3;
pub const LOG_UAR_SIZE: u8 = 12;
pub const VECTORS: u16 = 32;

/// There is no BAR 4, which tells the driver that the card's own memory is hidden.
pub fn identity(generation: Generation) -> Identity {
    let express = Express {
        generation: 1,
        lanes: 8,
        has_function_reset: false,
        requests_atomics: false,
    };
    let (device, revision, express) = match generation {
        Generation::Tavor => (0x5a44, 0xa1, None),
        Generation::Arbel => (0x6282, 0x20, Some(express)),
    };
    Identity {
        vendor: 0x15b3,
        device,
        subsystem: device,
        revision,
        class: 0x0c_0600,
        bars: &[
            Bar {
                index: REGISTERS,
                size: 1 << 20,
                prefetchable: false,
            },
            Bar {
                index: DOORBELLS,
                size: 1 << (20 + LOG_UAR_MIB),
                prefetchable: true,
            },
        ],
        msix: Msix {
            vectors: VECTORS,
            bar: REGISTERS,
            table_offset: 0x8_2000,
            pending_offset: 0x8_2200,
        },
        has_intx: true,
        registers: &NAMES,
        express,
        vendor_registers: &[],
    }
}

// The driver knows these (`mthca_config_reg.h`).
const HCR: Range<u64> = 0x8_0680..0x8_0680 + Hcr::SIZE as u64;
const ECR: u64 = 0x8_0704;
const ECR_CLEAR: u64 = 0x8_070c;
const RESET: u64 = 0xf_0010;
pub const CLEAR_INTERRUPT: Range<u64> = 0xf_00d8..0xf_00e0;

// It learns these from QUERY_FW.
pub const ERROR_BUFFER: Range<u64> = 0x1_f050..0x1_f090;
pub const ARBEL_EQ_ARM: u64 = 0x8_1000;
pub const ARBEL_EQ_SET_CI: Range<u64> = 0x8_1100..0x8_1200;

/// In the first UAR, which is reserved. It has the HCR's dwords, and one more that ends the command.
pub const COMMAND_DOORBELL: Range<u64> = 0x100..0x120;

// A UAR page.
const SEND_DOORBELL: u64 = 0x10;
const RECEIVE_DOORBELL: u64 = 0x18;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELL: u64 = 0x28;

const NAMES: RegisterMap = RegisterMap {
    is_big_endian: true,
    named: &[
        Named::at("HCR", REGISTERS, HCR.start, Hcr::SIZE as u64),
        Named::at("ECR", REGISTERS, ECR - 4, 8),
        Named::at("ECR_CLR", REGISTERS, ECR_CLEAR - 4, 8),
        Named::at("RESET", REGISTERS, RESET, 4),
        Named::at("CLR_INT", REGISTERS, CLEAR_INTERRUPT.start, 8),
        Named::at(
            "CATAS_ERR",
            REGISTERS,
            ERROR_BUFFER.start,
            ERROR_BUFFER.end - ERROR_BUFFER.start,
        ),
        Named::at("EQ_ARM", REGISTERS, ARBEL_EQ_ARM, 8),
        Named::at(
            "EQ_SET_CI",
            REGISTERS,
            ARBEL_EQ_SET_CI.start,
            ARBEL_EQ_SET_CI.end - ARBEL_EQ_SET_CI.start,
        ),
        Named::at(
            "CMD_DOORBELL",
            DOORBELLS,
            COMMAND_DOORBELL.start,
            COMMAND_DOORBELL.end - COMMAND_DOORBELL.start,
        ),
        Named::at("SEND_DOORBELL", DOORBELLS, SEND_DOORBELL, 8).in_each_page(),
        Named::at("RECEIVE_DOORBELL", DOORBELLS, RECEIVE_DOORBELL, 8).in_each_page(),
        Named::at("CQ_DOORBELL", DOORBELLS, CQ_DOORBELL, 8).in_each_page(),
        Named::at("EQ_DOORBELL", DOORBELLS, EQ_DOORBELL, 8).in_each_page(),
    ],
};

impl InfiniHost {
    pub(crate) fn read_register(&self, bar: u8, offset: u64) -> u32 {
        match (bar, offset) {
            (REGISTERS, ECR) => self.hca.eqs.causes,
            (REGISTERS, _) if offset == ERROR_BUFFER.start => self.catastrophe,
            (REGISTERS, _) if HCR.contains(&offset) => u32::from_be_bytes(
                self.register.hcr.0.as_chunks().0[(offset - HCR.start) as usize / 4],
            ),
            _ => 0,
        }
    }

    pub(crate) fn write_register(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        let is_heard = match (bar, data.try_into()) {
            (REGISTERS, Ok(dword)) if offset.is_multiple_of(4) => {
                self.write_dword(cx, offset, dword)
            }
            (DOORBELLS, Ok(dword)) if COMMAND_DOORBELL.contains(&offset) => {
                let index = (offset - COMMAND_DOORBELL.start) as usize / 4;
                if index < Hcr::SIZE / 4
                    && let Some(hcr) = self.doorbell_register.write(cx, index, dword)
                {
                    self.take_command(cx, hcr);
                }
                true
            }
            (DOORBELLS, _) => self
                .latch
                .write(offset, data)
                .is_none_or(|(offset, doorbell)| self.ring(cx, offset, doorbell)),
            _ => false,
        };
        if !is_heard {
            cx.misuse(format_args!(
                "nothing takes the write {data:02x?} to BAR {bar} at {offset:#x}"
            ));
        }
    }

    fn write_dword(&mut self, cx: &mut Context, offset: u64, dword: [u8; 4]) -> bool {
        let (value, is_arbel) = (
            u32::from_be_bytes(dword),
            self.hca.generation == Generation::Arbel,
        );
        match offset {
            _ if HCR.contains(&offset) => {
                if let Some(hcr) = self
                    .register
                    .write(cx, (offset - HCR.start) as usize / 4, dword)
                {
                    self.take_command(cx, hcr);
                }
            }
            RESET if value == 1 => {
                self.reset();
                cx.reset_ib_port();
                cx.clear_intx();
                cx.driver_started();
            }
            ECR_CLEAR => self.hca.eqs.causes &= !value,
            _ if CLEAR_INTERRUPT.contains(&offset) => cx.clear_intx(),
            _ if is_arbel && offset == ARBEL_EQ_ARM + 4 => {
                return (0..32)
                    .filter(|eqn| value >> eqn & 1 == 1)
                    .all(|eqn| self.hca.update_eq(cx, eqn, None));
            }
            _ if is_arbel && ARBEL_EQ_SET_CI.contains(&offset) => {
                return self.hca.update_eq(
                    cx,
                    (offset - ARBEL_EQ_SET_CI.start) as u32 / 8,
                    Some(value),
                );
            }
            _ => return false,
        }
        true
    }

    /// Returns whether there is such a doorbell. A queue listens only to its own UAR, which keeps one
    /// process from ringing another's.
    #[inline]
    fn ring(&mut self, cx: &mut Context, offset: u64, doorbell: [u8; 8]) -> bool {
        let uar = (offset >> LOG_UAR_SIZE) as u32;
        let (send, receive, other) = (
            SendDoorbell(doorbell),
            ReceiveDoorbell(doorbell),
            QueueDoorbell(doorbell),
        );
        let (is_heard, queue) = match (offset % (1 << LOG_UAR_SIZE), self.hca.generation) {
            (SEND_DOORBELL, _) => (self.ring_send(cx, uar, send), Id::new("QP", send.qpn())),
            (CQ_DOORBELL, _) => (
                self.hca.ring_cq(cx, uar, other),
                Id::new("CQ", other.number()),
            ),
            (RECEIVE_DOORBELL, Generation::Tavor) => {
                (self.ring_receive(cx, uar, receive), receive.queue())
            }
            (EQ_DOORBELL, Generation::Tavor) => (
                self.hca.ring_eq(cx, uar, other),
                Id::new("EQ", other.number()),
            ),
            _ => return false,
        };
        if !is_heard {
            cx.violation(
                Check::DeadDoorbell,
                queue,
                format_args!("it is rung on UAR {uar:#x}, which has no such queue"),
            );
        }
        true
    }
}
