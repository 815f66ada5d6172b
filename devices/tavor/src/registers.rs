//! The PCI identity, the registers of BAR 0, and the doorbell pages of BAR 2.

use std::ops::Range;

use firmware_model::pci::{Bar, Express, Identity, Msix};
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

// A UAR page.
const SEND_DOORBELL: u64 = 0x10;
const RECEIVE_DOORBELL: u64 = 0x18;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELL: u64 = 0x28;

impl InfiniHost {
    pub(crate) fn read_register(&self, bar: u8, offset: u64) -> u32 {
        match (bar, offset) {
            (REGISTERS, ECR) => self.hca.eqs.causes,
            (REGISTERS, _) if HCR.contains(&offset) => {
                u32::from_be_bytes(self.hcr.0.as_chunks().0[(offset - HCR.start) as usize / 4])
            }
            _ => 0,
        }
    }

    pub(crate) fn write_register(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        let is_heard = match (bar, data.try_into()) {
            (REGISTERS, Ok(dword)) if offset.is_multiple_of(4) => {
                self.write_dword(cx, offset, dword)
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
                self.hcr.0.as_chunks_mut().0[(offset - HCR.start) as usize / 4] = dword;
                if offset + 4 == HCR.end && self.hcr.go() {
                    self.take_command(cx);
                }
            }
            RESET if value == 1 => {
                self.reset();
                cx.reset_ib_port();
                cx.clear_intx();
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

    /// Returns whether the doorbell names a queue of its UAR, which keeps one process from ringing
    /// another's.
    #[inline]
    fn ring(&mut self, cx: &mut Context, offset: u64, doorbell: [u8; 8]) -> bool {
        let uar = (offset >> LOG_UAR_SIZE) as u32;
        match (offset % (1 << LOG_UAR_SIZE), self.hca.generation) {
            (SEND_DOORBELL, _) => self.ring_send(cx, uar, SendDoorbell(doorbell)),
            (CQ_DOORBELL, _) => self.hca.ring_cq(cx, uar, QueueDoorbell(doorbell)),
            (RECEIVE_DOORBELL, Generation::Tavor) => {
                self.ring_receive(cx, uar, ReceiveDoorbell(doorbell))
            }
            (EQ_DOORBELL, Generation::Tavor) => self.hca.ring_eq(cx, uar, QueueDoorbell(doorbell)),
            _ => false,
        }
    }
}
