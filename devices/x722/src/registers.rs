//! The PCI identity, and the registers and doorbells of BAR 0.

use firmware_model::Context;
use firmware_model::contract::{Check, Id};
use firmware_model::pci::{Bar, Express, Identity, Msix, Named, RegisterMap};

use crate::defs::*;
use crate::ethernet::QUEUES;
use crate::health::ChipReset;
use crate::interrupts::{Route, VECTORS};
use crate::{X722, statistics};

const PFPE_CQPDB: u64 = 0x8000;
const PFPE_CQPTAIL: u64 = 0x8080;
const PFPE_CCQPSTATUS: u64 = 0x8100;
const PFPE_CCQPLOW: u64 = 0x8180;
const PFPE_CCQPHIGH: u64 = 0x8200;
const PFPE_CQPERRCODES: u64 = 0x8880;
const GLPE_CPUSTATUS: u64 = 0xd040;
const PFINT_DYN_CTLN: u64 = 0x3_4800;
const PFINT_LNKLSTN: u64 = 0x3_5000;
const PFINT_CEQCTL: u64 = 0x3_6800;
const PFINT_DYN_CTL0: u64 = 0x3_8480;
const PFINT_AEQCTL: u64 = 0x3_8700;
const PFINT_ICR0: u64 = 0x3_8780;
const PFINT_ICR0_ENA: u64 = 0x3_8800;
const QINT_RQCTL: u64 = 0x3_a000;
const QINT_TQCTL: u64 = 0x3_c000;
const QINT_CTL_END: u64 = 0x3_e000;
const PF_ATQ: u64 = 0x8_0000;
const PF_ATQH: u64 = 0x8_0300;
const PF_ATQT: u64 = 0x8_0400;
const PF_ATQ_END: u64 = 0x8_0500;
const GL_FWSTS: u64 = 0x8_3048;
const PFGEN_CTRL: u64 = 0x9_2400;
const GLGEN_RSTAT: u64 = 0xb_8188;
const GLGEN_RTRIG: u64 = 0xb_8190;
const PFHMC_SDCMD: u64 = 0xc_0000;
const PFHMC_SDDATALOW: u64 = 0xc_0100;
const PFHMC_SDDATAHIGH: u64 = 0xc_0200;
pub const PFHMC_ERRORINFO: u64 = 0xc_0400;
pub const GLHMC_LANTXBASE: u64 = 0xc_6200;
pub const GLHMC_LANRXBASE: u64 = 0xc_6400;
pub const GL_MDET_TX: u64 = 0xe_6480;
const QTX_ENA: u64 = 0x10_0000;
const QTX_TAIL: u64 = 0x10_8000;
const QRX_ENA: u64 = 0x12_0000;
const QRX_TAIL: u64 = 0x12_8000;
const PFPE_CQARM: u64 = 0x13_1080;
const PFPE_CQACK: u64 = 0x13_1100;
const PFPE_AEQALLOC: u64 = 0x13_1180;
const PFPE_WQEALLOC: u64 = 0x13_8c00;
const USER_WQEALLOC: u64 = 0x3f_0000;
const USER_CQARM: u64 = 0x3f_0040;

const PER_QUEUE: u64 = 4 * QUEUES as u64;
const PER_VECTOR: u64 = 4 * VECTORS as u64;

const NAMES: RegisterMap = RegisterMap {
    is_big_endian: false,
    named: &[
        Named::at("PFPE_CQPDB", 0, PFPE_CQPDB, 4),
        Named::at("PFPE_CQPTAIL", 0, PFPE_CQPTAIL, 4),
        Named::at("PFPE_CCQPSTATUS", 0, PFPE_CCQPSTATUS, 4),
        Named::at("GLPE_CPUSTATUS", 0, GLPE_CPUSTATUS, 12),
        Named::at("PFINT_DYN_CTLN", 0, PFINT_DYN_CTLN, PER_VECTOR),
        Named::at("PFINT_DYN_CTL0", 0, PFINT_DYN_CTL0, 4),
        Named::at("PFINT_ICR0", 0, PFINT_ICR0, 4),
        Named::at("PF_ATQH", 0, PF_ATQH, 4),
        Named::at("PF_ATQT", 0, PF_ATQT, 4),
        Named::at("GL_FWSTS", 0, GL_FWSTS, 4),
        Named::at("PFGEN_CTRL", 0, PFGEN_CTRL, 4),
        Named::at("GLGEN_RSTAT", 0, GLGEN_RSTAT, 4),
        Named::at("GLGEN_RTRIG", 0, GLGEN_RTRIG, 4),
        Named::at("QTX_ENA", 0, QTX_ENA, PER_QUEUE),
        Named::at("QTX_TAIL", 0, QTX_TAIL, PER_QUEUE),
        Named::at("QRX_ENA", 0, QRX_ENA, PER_QUEUE),
        Named::at("QRX_TAIL", 0, QRX_TAIL, PER_QUEUE),
        Named::at("PFPE_CQARM", 0, PFPE_CQARM, 4),
        Named::at("PFPE_CQACK", 0, PFPE_CQACK, 4),
        Named::at("PFPE_AEQALLOC", 0, PFPE_AEQALLOC, 4),
        Named::at("PFPE_WQEALLOC", 0, PFPE_WQEALLOC, 4),
        Named::at("USER_WQEALLOC", 0, USER_WQEALLOC, 4),
        Named::at("USER_CQARM", 0, USER_CQARM, 4),
    ],
};

pub const IDENTITY: Identity = Identity {
    vendor: 0x8086,
    // perftest keeps to the card's 48 inline bytes only for this one of the X722's.
    device: 0x37d1,
    subsystem: 0,
    revision: 4,
    class: 0x02_0000,
    bars: &[
        Bar {
            index: 0,
            size: 4 << 20,
            prefetchable: true,
        },
        Bar {
            index: 3,
            size: 32 << 10,
            prefetchable: true,
        },
    ],
    msix: Msix {
        vectors: VECTORS as u16,
        bar: 3,
        table_offset: 0,
        pending_offset: 0x1000,
    },
    has_intx: false,
    express: Some(Express {
        generation: 3,
        lanes: 8,
        has_function_reset: true,
        requests_atomics: false,
    }),
    vendor_registers: &[],
    registers: &NAMES,
};

/// Those of the registers that only read back.
fn power_on_value(register: u64) -> u32 {
    const END_OF_LIST: u32 = 0x7ff;
    match register {
        // Each vector has a list of its queues, which the driver walks even after a reset.
        PFINT_LNKLSTN..PFINT_CEQCTL => END_OF_LIST,
        QINT_RQCTL..QINT_CTL_END => END_OF_LIST << 16,
        // The RDMA engine's three processors are up.
        0xd040 | 0xd044 | 0xd048 => 0x80,
        // GLNVM_ULD: the NVM is loaded. GLNVM_GENS: it has 4 KiB. GLNVM_FLA: it is not blank.
        0xb_6008 => 0x18,
        0xb_6100 => 2 << 5,
        0xb_6108 => 1 << 6,
        // PRTGEN_CNF: the other ports are disabled.
        0xb_8124 | 0xb_8128 | 0xb_812c => 1,
        // GLGEN_RSTCTL, which scales the driver's wait for a reset.
        0xb_8180 => 8,
        // GLPCI_LBARCTRL: the user doorbells end the first 4 MiB.
        0xb_e484 => 1 << 4,
        // GLPCI_CNF2: the vectors of this function and of a virtual one. Linux 5.10 takes 2 from each.
        0xb_e494 => (VECTORS as u32) << 2 | 5 << 13,
        // The sizes of the LAN contexts, the most of them, and the most FCoE filters.
        0xc_2004 => TxContext::SIZE.ilog2(),
        0xc_200c => RxContext::SIZE.ilog2(),
        0xc_2008 | 0xc_20d0 => 1536,
        // PRTGL_SAH has the longest frame.
        0x1e_2140 => u32::from(crate::LONGEST_FRAME) << 16,
        // PRTTSYN_CTL0: the PTP clock is another function's.
        0x1e_4200 => 1 << 8,
        // GLQF_FDEVICTENA, as the driver expects it.
        0x27_0388 => 0xc03,
        _ => 0,
    }
}

/// The index of a register in the array at `first`.
#[inline]
fn index(register: u64, first: u64, size: u64) -> Option<usize> {
    (first..first + size)
        .contains(&register)
        .then(|| (register - first) as usize / 4)
}

impl X722 {
    pub(crate) fn setting(&self, register: u64) -> u32 {
        self.settings
            .get(&register)
            .copied()
            .unwrap_or_else(|| power_on_value(register))
    }

    fn wide_setting(&self, high: u64, low: u64) -> u64 {
        u64::from(self.setting(high)) << 32 | u64::from(self.setting(low))
    }

    pub(crate) fn read_register(&mut self, cx: &Context, register: u64) -> u64 {
        const REQUESTED_AND_ENABLED: u32 = 0b101;
        let status = |is_enabled| u32::from(is_enabled) * REQUESTED_AND_ENABLED;
        u64::from(match register {
            _ if statistics::RDMA.contains(&register) => return self.rdma_counter(register),
            _ if statistics::LAN.contains(&register) => return self.lan_counter(register),
            _ if let Some(queue) = index(register, QTX_ENA, PER_QUEUE) => {
                status(self.ethernet.senders[queue].is_some())
            }
            _ if let Some(queue) = index(register, QRX_ENA, PER_QUEUE) => {
                status(self.ethernet.receivers[queue].is_some())
            }
            PF_ATQ..PF_ATQ_END => self.admin.read(register - PF_ATQ),
            PFPE_CQPTAIL => self.cqp.tail,
            PFPE_CQPERRCODES => self.cqp.error_codes,
            PFPE_CCQPSTATUS => self.cqp.status,
            PFINT_ICR0 => self.hca.interrupts.take_causes(),
            PFINT_ICR0_ENA => self.hca.interrupts.enabled_causes,
            GLGEN_RSTAT => self.reset_status(cx.now()),
            _ => self.setting(register),
        })
    }

    #[inline]
    pub(crate) fn write_register(&mut self, cx: &mut Context, register: u64, value: u32) {
        let hca = &mut self.hca;
        let (kind, exists) = match register {
            USER_WQEALLOC | PFPE_WQEALLOC => ("QP", self.ring_qp(cx, value)),
            USER_CQARM | PFPE_CQARM => ("CQ", hca.ring_cq(cx, value)),
            // The driver answers each event so, even one of a CQ that it has destroyed.
            PFPE_CQACK => return hca.acknowledge_cq(cx, value),
            _ => return self.write_other(cx, register, value),
        };
        if !exists {
            cx.violation(
                Check::DeadDoorbell,
                Id::new(kind, value),
                "it is rung, and does not exist",
            );
        }
    }

    fn write_other(&mut self, cx: &mut Context, register: u64, value: u32) {
        self.settings.insert(register, value);
        let (interrupts, events, is_set) = (
            &mut self.hca.interrupts,
            &mut self.hca.events,
            value & 1 == 1,
        );
        match register {
            _ if let Some(queue) = index(register, QTX_TAIL, PER_QUEUE) => {
                self.ethernet.post_frames(cx, queue, value)
            }
            _ if let Some(queue) = index(register, QRX_TAIL, PER_QUEUE) => {
                self.post_buffers(cx, queue, value)
            }
            _ if let Some(queue) = index(register, QTX_ENA, PER_QUEUE) => {
                self.enable_sender(cx, queue, is_set)
            }
            _ if let Some(queue) = index(register, QRX_ENA, PER_QUEUE) => {
                self.enable_receiver(cx, queue, is_set)
            }
            _ if let Some(queue) = index(register, QINT_TQCTL, PER_QUEUE) => {
                self.ethernet.send_routes[queue] = Route(value)
            }
            _ if let Some(queue) = index(register, QINT_RQCTL, PER_QUEUE) => {
                self.ethernet.receive_routes[queue] = Route(value)
            }
            _ if let Some(ceq) = index(register, PFINT_CEQCTL, PER_VECTOR) => {
                events.ceq_routes[ceq] = Route(value)
            }
            _ if let Some(before) = index(register, PFINT_DYN_CTLN, PER_VECTOR - 4) => {
                interrupts.control(cx, before + 1, value)
            }
            PFINT_DYN_CTL0 => interrupts.control(cx, 0, value),
            PFINT_ICR0_ENA => {
                interrupts.enabled_causes = value;
                interrupts.add_causes(cx, 0);
            }
            PFINT_AEQCTL => events.aeq_route = Route(value),
            PFPE_AEQALLOC => events.return_aeq_entries(value),
            PF_ATQ..PF_ATQ_END => {
                self.admin.write(register - PF_ATQ, value);
                if register == PF_ATQT {
                    self.take_admin_commands(cx);
                }
            }
            PFPE_CQPDB => self.ring_cqp(cx, value),
            PFPE_CCQPLOW => self.set_cqp(cx, self.wide_setting(PFPE_CCQPHIGH, PFPE_CCQPLOW)),
            PFHMC_SDCMD => {
                let data = self.wide_setting(PFHMC_SDDATAHIGH, PFHMC_SDDATALOW);
                self.ethernet.segments.set(
                    SegmentEntry::default()
                        .with_index(value as u16)
                        .with_data(data),
                );
            }
            PFGEN_CTRL if is_set => self.reset_function(cx),
            GLGEN_RTRIG if value & 2 != 0 => self.reset_chip(cx, ChipReset::Global),
            GLGEN_RTRIG if is_set => self.reset_chip(cx, ChipReset::Core),
            GL_MDET_TX => _ = self.settings.remove(&register),
            _ => {}
        }
    }
}
