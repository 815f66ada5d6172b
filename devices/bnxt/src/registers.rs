//! The PCI identity, the registers of BAR 0 and the doorbells of BAR 2.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::pci::{Bar, Express, Identity, Msix, Named, RegisterMap};

use crate::command::limits::VECTORS;
use crate::defs::*;
use crate::events::Arm;
use crate::pages::PAGE_SHIFT;
use crate::{Chip, NetXtreme};

// BAR 0.
pub const HWRM_WINDOW_SIZE: u64 = 0x80;
const HWRM_TRIGGER: u64 = 0x100;
const WINDOW_BASES: u64 = 0x400;
const WINDOW_BASES_END: u64 = 0x440;
pub const HEALTH_STATUS: u64 = 0x520;
pub const HEARTBEAT: u64 = 0x524;
pub const RESET_COUNT: u64 = 0x528;
pub const RESET_IN_PROGRESS: u64 = 0x52c;
pub const RESET_TRIGGER: u64 = 0x530;
const CMDQ_INIT: u64 = 0x600;
const CMDQ_PRODUCER: u64 = 0x60c;
const CMDQ_TRIGGER: u64 = 0x700;
/// Where the third window shows `hcomm_status`, which points to the health status.
pub const HCOMM_SIGNATURE: u64 = 0x31f0;
pub const HCOMM_STATUS_LOCATION: u64 = 0x31f4;

// BAR 2: a slot for each ring's narrow doorbell, then a page for each context.
const SLOT_SIZE: u64 = 0x80;
pub const FIRST_PAGE: u64 = 0x10000;
pub const DOORBELL_BAR_SIZE: u64 = 8 << 20;

const NAMES: RegisterMap = RegisterMap {
    is_big_endian: false,
    named: &[
        Named::at("HWRM_REQUEST", 0, 0, HWRM_WINDOW_SIZE),
        Named::at("HWRM_TRIGGER", 0, HWRM_TRIGGER, 4),
        Named::at(
            "WINDOW_BASE",
            0,
            WINDOW_BASES,
            WINDOW_BASES_END - WINDOW_BASES,
        ),
        Named::at("FW_HEALTH", 0, HEALTH_STATUS, 4),
        Named::at("FW_HEARTBEAT", 0, HEARTBEAT, 4),
        Named::at("FW_RESET_CNT", 0, RESET_COUNT, 4),
        Named::at("FW_RESET_INPROG", 0, RESET_IN_PROGRESS, 4),
        Named::at("FW_RESET", 0, RESET_TRIGGER, 4),
        Named::at("CMDQ_INIT", 0, CMDQ_INIT, CMDQ_PRODUCER - CMDQ_INIT),
        Named::at("CMDQ_PROD", 0, CMDQ_PRODUCER, 4),
        Named::at("CMDQ_TRIGGER", 0, CMDQ_TRIGGER, 4),
        Named::at("HCOMM_STATUS", 0, HCOMM_SIGNATURE, 8),
        Named::at("RING_DOORBELL", 2, 0, FIRST_PAGE),
        Named::at("DOORBELL", 2, FIRST_PAGE, DOORBELL_BAR_SIZE - FIRST_PAGE),
    ],
};

pub fn identity(chip: Chip) -> Identity {
    const fn bar(index: u8, size: u64) -> Bar {
        Bar {
            index,
            size,
            prefetchable: true,
        }
    }
    let (device, generation, lanes) = match chip {
        Chip::Bcm57414 => (0x16d7, 3, 8),
        Chip::Bcm57508 => (0x1750, 4, 16),
    };
    Identity {
        vendor: 0x14e4,
        device,
        subsystem: device,
        revision: 1,
        class: 0x02_0000,
        bars: const { &[bar(0, 0x10000), bar(2, DOORBELL_BAR_SIZE), bar(4, 0x10000)] },
        msix: Msix {
            vectors: VECTORS,
            bar: 4,
            table_offset: 0,
            pending_offset: 0x1000,
        },
        has_intx: false,
        express: Some(Express {
            generation,
            lanes,
            has_function_reset: true,
            requests_atomics: chip == Chip::Bcm57508,
        }),
        vendor_registers: &[],
        registers: &NAMES,
    }
}

impl NetXtreme {
    #[inline]
    pub(crate) fn write_register(&mut self, cx: &mut Context, bar: u8, offset: u64, data: &[u8]) {
        match (bar, offset, data.len()) {
            (2, FIRST_PAGE.., 8) => self.ring(
                cx,
                ((offset - FIRST_PAGE) >> PAGE_SHIFT) as u32,
                Doorbell::read(data),
            ),
            (2, ..FIRST_PAGE, 4) => {
                self.ring_slot(cx, (offset / SLOT_SIZE) as u16, NarrowDoorbell::read(data))
            }
            (0, ..HWRM_WINDOW_SIZE, 4) if offset.is_multiple_of(4) => {
                self.mailboxes.window[offset as usize..][..4].copy_from_slice(data)
            }
            (0, CMDQ_INIT..=CMDQ_PRODUCER, 4) => self
                .mailboxes
                .write_cmdq((offset - CMDQ_INIT) as usize, data),
            (0, HWRM_TRIGGER | CMDQ_TRIGGER, 4) if !self.health.answers() => {}
            (0, HWRM_TRIGGER, 4) => self.take_hwrm_command(cx),
            (0, CMDQ_TRIGGER, 4) => self.take_rcfw_commands(cx),
            (0, RESET_TRIGGER, 4) => self.reboot(cx),
            // The driver has only one use for a window, so they need not move.
            (0, WINDOW_BASES..WINDOW_BASES_END, 4) => {}
            (_, _, len) => cx.misuse(format_args!(
                "a write of {len} bytes to BAR {bar} at {offset:#x}"
            )),
        }
    }

    /// `bnxt_en` masks rings that it has freed, so a doorbell that nothing hears is no offence.
    fn ring_slot(&mut self, cx: &mut Context, slot: u16, doorbell: NarrowDoorbell) {
        let hca = &mut self.hca;
        if doorbell.key() != DoorbellKey::CP {
            if let Some(ring) = hca.ethernet.in_slot(doorbell.key(), slot) {
                hca.ring_descriptors(cx, ring, doorbell.index());
            }
        } else if let Some((ring, arm)) = hca.notices.in_slot(slot) {
            let consumer = doorbell.idx_valid().then(|| doorbell.index());
            hca.notices.update(
                cx,
                ring,
                consumer,
                if doorbell.irq_dis() { Arm::Mask } else { arm },
            );
        }
    }

    /// A queue listens only to its own page and the kernel's, which is page 0.
    #[inline]
    fn ring(&mut self, cx: &mut Context, page: u32, doorbell: Doorbell) {
        use DoorbellType as Type;
        let (hca, xid, index) = (&mut self.hca, doorbell.xid(), doorbell.index());
        let (kind, is_heard) = match doorbell.kind() {
            Type::NULL => return,
            Type::NQ | Type::NQ_ARM | Type::NQ_MASK => {
                return self.ring_privileged(cx, page, doorbell);
            }
            _ if doorbell.is_l2() => return self.ring_privileged(cx, page, doorbell),
            Type::SQ | Type::RQ => ("QP", self.ring_qp(cx, page, doorbell)),
            Type::SRQ | Type::SRQ_ARM | Type::SRQ_ARMENA => {
                ("SRQ", hca.ring_srq(cx, page, doorbell))
            }
            _ => ("CQ", hca.ring_cq(cx, page, doorbell)),
        };
        // The kernel answers each notification so, even one for a queue that is being destroyed.
        if !is_heard && !matches!(doorbell.kind(), Type::CQ_ARMENA | Type::SRQ_ARMENA) {
            let detail =
                format_args!("it is rung with {index:#x} on page {page}, which has no such queue");
            cx.violation(Check::DeadDoorbell, Id::new(kind, xid), detail);
        }
    }

    /// The doorbells of Ethernet's rings and of notification queues.
    fn ring_privileged(&mut self, cx: &mut Context, page: u32, doorbell: Doorbell) {
        let (hca, xid, index) = (&mut self.hca, doorbell.xid(), doorbell.index());
        let arm = match doorbell.kind() {
            _ if page != 0 => {
                return cx.misuse(format_args!("page {page} may not ring ring {xid}"));
            }
            DoorbellType::SQ | DoorbellType::SRQ => return hca.ring_descriptors(cx, xid, index),
            DoorbellType::NQ | DoorbellType::NQ_MASK => Arm::Mask,
            DoorbellType::NQ_ARM if !doorbell.is_l2() => Arm::Always,
            DoorbellType::NQ_ARM | DoorbellType::CQ_ARMALL => Arm::Once,
            _ => Arm::Keep,
        };
        hca.notices.update(cx, xid, Some(index), arm);
    }
}
