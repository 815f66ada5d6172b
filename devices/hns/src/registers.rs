//! The PCI identity, the registers of BAR 2 and HIP09's doorbell pages in BAR 4.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::layout::zero_extended;
use firmware_model::pci::{Bar, Express, Identity, Msix, Named, RegisterMap};

use crate::command::limits::{LOG_QPS, VECTORS};
use crate::command::{Channel, RING_REGISTERS};
use crate::defs::*;
use crate::{Hns, Revision};

const DOORBELL: u64 = 0x230;
const EQ_DOORBELL: u64 = 0x238;
const ROCE_COMMANDS: u64 = 0x7000;
const ABNORMAL_CONFIG: u64 = 0x13000;
const ABNORMAL_STATUS: u64 = 0x13004;
const ABNORMAL_ENABLE: u64 = 0x13008;
const EQ_ENABLES: u64 = 0x1300c;
const EQ_ENABLES_END: u64 = 0x13100;
const QUEUE_VECTOR_ENABLE: u64 = 0x20000;
/// The gaps, rates and modes of interrupt moderation.
const MODERATION: [u64; 5] = [0x20100, 0x20200, 0x20300, 0x20900, 0x20d00];
pub const MISC_VECTOR_ENABLE: u64 = 0x20400;
pub const OTHER_INTERRUPTS: u64 = 0x20600;
pub const RESET_CAUSE_CLEAR: u64 = 0x20700;
pub const MISC_STATUS: u64 = 0x20800;
pub const GLOBAL_RESET: u64 = 0x20a00;
pub const RAS_STATUS: u64 = 0x20b00;
pub const FUNCTION_RESETTING: u64 = 0x20c00;
const NIC_COMMANDS: u64 = 0x27000;
const NIC_MESSAGES: u64 = NIC_COMMANDS + RING_REGISTERS;
const NIC_MESSAGES_END: u64 = 0x2702c;
pub const MESSAGE_CAUSE: u64 = 0x27100;
const QUEUE: u64 = 0x80000;
const QUEUE_END: u64 = 0x80200;
const ROCE_COMMANDS_END: u64 = ROCE_COMMANDS + RING_REGISTERS;

/// Each QP has this much of BAR 4.
const QP_PAGE_SHIFT: u8 = 16;
const QP_PAGES_SIZE: u64 = 1 << (LOG_QPS + QP_PAGE_SHIFT);

const NAMES: RegisterMap = RegisterMap {
    is_big_endian: false,
    named: &[
        Named::at("DOORBELL", 2, DOORBELL, 8),
        Named::at("EQ_DOORBELL", 2, EQ_DOORBELL, 8),
        Named::at("ROCEE_TX_CMQ", 2, ROCE_COMMANDS, RING_REGISTERS),
        Named::at("ABN_INT", 2, ABNORMAL_CONFIG, EQ_ENABLES - ABNORMAL_CONFIG),
        Named::at("EVENT_INT_EN", 2, EQ_ENABLES, EQ_ENABLES_END - EQ_ENABLES),
        Named::at("TQP_INTR_CTRL", 2, QUEUE_VECTOR_ENABLE, 4),
        Named::at("MISC_VECTOR", 2, MISC_VECTOR_ENABLE, 4),
        Named::at("PF_OTHER_INT", 2, OTHER_INTERRUPTS, 4),
        Named::at("MISC_RESET_STS", 2, RESET_CAUSE_CLEAR, 4),
        Named::at("MISC_VECTOR_INT_STS", 2, MISC_STATUS, 4),
        Named::at("GLOBAL_RESET", 2, GLOBAL_RESET, 4),
        Named::at("RAS_PF_OTHER_INT_STS", 2, RAS_STATUS, 4),
        Named::at("FUN_RST_ING", 2, FUNCTION_RESETTING, 4),
        Named::at("NIC_CSQ", 2, NIC_COMMANDS, RING_REGISTERS),
        Named::at("NIC_CRQ", 2, NIC_MESSAGES, NIC_MESSAGES_END - NIC_MESSAGES),
        Named::at("VECTOR0_CMDQ_SRC", 2, MESSAGE_CAUSE, 4),
        Named::at("TQP", 2, QUEUE, QUEUE_END - QUEUE),
        Named::at("QP_DOORBELL", 4, 0, QP_PAGES_SIZE),
    ],
};

pub fn identity(revision: Revision) -> Identity {
    const fn bar(index: u8, size: u64) -> Bar {
        Bar {
            index,
            size,
            prefetchable: true,
        }
    }
    const BARS: &[Bar] = &[bar(0, 0x10000), bar(2, 1 << 20), bar(4, QP_PAGES_SIZE)];
    let (revision, bars) = match revision {
        Revision::Hip08 => (0x21, &BARS[..2]),
        Revision::Hip09 => (0x30, BARS),
    };
    Identity {
        vendor: 0x19e5,
        device: 0xa222,
        subsystem: 0,
        revision,
        class: 0x02_0000,
        bars,
        msix: Msix {
            vectors: VECTORS,
            bar: 0,
            table_offset: 0,
            pending_offset: 0x8000,
        },
        has_intx: false,
        express: Some(Express {
            generation: 4,
            lanes: 8,
            has_function_reset: true,
            requests_atomics: false,
        }),
        vendor_registers: &[],
        registers: &NAMES,
    }
}

impl Hns {
    #[inline]
    pub(crate) fn read_register(&self, bar: u8, offset: u64) -> u32 {
        let channels = &self.channels;
        match offset {
            _ if bar != 2 => 0,
            ROCE_COMMANDS..ROCE_COMMANDS_END => channels.roce.read(offset - ROCE_COMMANDS),
            NIC_COMMANDS..NIC_MESSAGES => channels.nic.read(offset - NIC_COMMANDS),
            NIC_MESSAGES..NIC_MESSAGES_END => channels.messages.read(offset - NIC_MESSAGES),
            ABNORMAL_STATUS => self.hca.events.has_overflowed.into(),
            ABNORMAL_ENABLE => self.hca.events.reports_overflow.into(),
            QUEUE_VECTOR_ENABLE => self.ethernet.vector.is_enabled.into(),
            QUEUE..QUEUE_END => self.ethernet.read(offset - QUEUE),
            _ => self.health.read(offset),
        }
    }

    #[inline]
    pub(crate) fn write_register(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        match (bar, offset, data.len()) {
            (2, DOORBELL, 8) => self.ring(cx, Doorbell::read(data)),
            (2, EQ_DOORBELL, 8) => self.hca.events.ring(cx, EqDoorbell::read(data)),
            (2, _, 4) => self.write_word(cx, offset, u32::from_le_bytes(zero_extended(data))),
            (4, _, 8) if offset.is_multiple_of(1 << QP_PAGE_SHIFT) => {
                self.ring_qp_page(cx, (offset >> QP_PAGE_SHIFT) as u32, Doorbell::read(data))
            }
            // The rest of a direct WQE, which the driver has put in its queue as well.
            (4, _, 8) if offset % (1 << QP_PAGE_SHIFT) < Wqe::SIZE as u64 => {}
            (_, _, len) => cx.misuse(format_args!(
                "a write of {len} bytes to BAR {bar} at {offset:#x}"
            )),
        }
    }

    fn write_word(&mut self, cx: &mut Context, offset: u64, value: u32) {
        let (events, is_set) = (&mut self.hca.events, value & 1 == 1);
        match offset {
            ROCE_COMMANDS..ROCE_COMMANDS_END => {
                self.write_ring(cx, Channel::ROCE, offset - ROCE_COMMANDS, value)
            }
            NIC_COMMANDS..NIC_MESSAGES => {
                self.write_ring(cx, Channel::NIC, offset - NIC_COMMANDS, value);
                self.reset_if_ready(cx);
            }
            NIC_MESSAGES..NIC_MESSAGES_END => {
                self.channels.messages.write(offset - NIC_MESSAGES, value)
            }
            ABNORMAL_STATUS => events.has_overflowed &= !is_set,
            ABNORMAL_ENABLE => events.reports_overflow = is_set,
            EQ_ENABLES..EQ_ENABLES_END => {
                events.enable(cx, (offset - EQ_ENABLES) as u32 / 4, is_set)
            }
            QUEUE_VECTOR_ENABLE => self.ethernet.vector.enable(cx, is_set),
            QUEUE..QUEUE_END => self.ethernet.write(cx, offset - QUEUE, value),
            _ if offset == ABNORMAL_CONFIG || MODERATION.contains(&offset) => {}
            _ => self.write_health(cx, offset, value),
        }
    }

    fn ring_qp_page(&mut self, cx: &mut Context, qpn: u32, doorbell: Doorbell) {
        if !doorbell.is_direct_wqe() {
            return self.ring(cx, doorbell);
        }
        if !cx.settings().direct_wqe {
            let detail = "a request is written to its doorbell";
            cx.violation(Check::UnadvertisedCapability, Id::new("QP", qpn), detail);
        }
        self.ring(
            cx,
            Doorbell::default()
                .with_tag(qpn)
                .with_pi(doorbell.wqe_index()),
        );
    }

    /// All contexts share one page, so any of them can ring any queue.
    #[inline]
    fn ring(&mut self, cx: &mut Context, doorbell: Doorbell) {
        let (kind, exists) = match doorbell.cmd() {
            DoorbellCommand::SQ | DoorbellCommand::RQ => ("QP", self.ring_qp(cx, doorbell)),
            DoorbellCommand::SRQ => ("SRQ", self.hca.ring_srq(cx, doorbell)),
            DoorbellCommand::CQ | DoorbellCommand::CQ_NOTIFY => {
                ("CQ", self.hca.ring_cq(cx, doorbell))
            }
            other => return cx.misuse(format_args!("a doorbell has the command {other:?}")),
        };
        if !exists {
            let id = Id::new(kind, doorbell.tag());
            cx.violation(Check::DeadDoorbell, id, "it is rung, and does not exist");
        }
    }
}
