//! A PCI function: config space, with MSI-X, the INTx pin and function-level reset.

use std::ops::Range;

use crate::hook::{Kind, Step, Visitor, expose, show};
use crate::{Card, Context};

const CONFIG_SIZE: usize = 4096;
const CONVENTIONAL_CONFIG_SIZE: usize = 256;

/// A 64-bit memory BAR, which also takes the slot after `index`.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: u8,
    pub size: u64,
    pub prefetchable: bool,
}

/// QEMU keeps the MSI-X table and its masks, so the card only says where they lie.
#[derive(Clone, Copy, Debug)]
pub struct Msix {
    pub vectors: u16,
    pub bar: u8,
    pub table_offset: u32,
    pub pending_offset: u32,
}

/// A dword of config space: its value at reset, and the bits that software can change.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub value: u32,
    pub writable: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Express {
    pub generation: u8,
    pub lanes: u8,
    pub has_function_reset: bool,
    /// Linux never enables this, since QEMU's root ports complete no atomics.
    pub requests_atomics: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub subsystem: u16,
    pub revision: u8,
    pub class: u32,
    pub bars: &'static [Bar],
    pub msix: Msix,
    pub has_intx: bool,
    /// `None` for conventional PCI.
    pub express: Option<Express>,
    /// The dwords after the header of a vendor-specific capability; empty for none.
    pub vendor_registers: &'static [Register],
    pub registers: &'static RegisterMap,
}

/// What rules and the trace call the parts of the BARs. The first entry that fits counts.
#[derive(Debug)]
pub struct RegisterMap {
    pub is_big_endian: bool,
    pub named: &'static [Named],
}

#[derive(Debug)]
pub struct Named {
    name: &'static str,
    pub bar: u8,
    pub offsets: Range<u64>,
    /// It comes again after this many bytes.
    period: u64,
}

impl Named {
    pub const fn at(name: &'static str, bar: u8, offset: u64, size: u64) -> Self {
        Self {
            name,
            bar,
            offsets: offset..offset + size,
            period: u64::MAX,
        }
    }

    /// For the doorbells that each page of a BAR has.
    pub const fn in_each_page(self) -> Self {
        Self {
            period: 4096,
            ..self
        }
    }
}

impl Identity {
    pub fn config_size(&self) -> usize {
        if self.express.is_some() {
            CONFIG_SIZE
        } else {
            CONVENTIONAL_CONFIG_SIZE
        }
    }
}

const COMMAND: usize = 0x04;
/// The command register's high byte, and its bit that disables INTx.
const INTX_DISABLE: (usize, u8) = (0x05, 1 << 2);
/// The status register's low byte, and its bit that shows a pending INTx.
const INTX_STATUS: (usize, u8) = (0x06, 1 << 3);
const BUS_MASTER: u8 = 1 << 2;
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
const VENDOR: usize = 0xc0;
/// The byte of Device Control whose top bit starts a function-level reset.
const RESET_BYTE: usize = EXPRESS + 9;

pub(crate) struct ConfigSpace {
    has_function_reset: bool,
    bytes: Box<[u8; CONFIG_SIZE]>,
    writable: Box<[u8; CONFIG_SIZE]>,
}

impl ConfigSpace {
    pub fn new(identity: &Identity) -> Self {
        let mut space = Self {
            has_function_reset: identity
                .express
                .is_some_and(|express| express.has_function_reset),
            bytes: Box::new([0; CONFIG_SIZE]),
            writable: Box::new([0; CONFIG_SIZE]),
        };
        space.define_header(identity);
        if let Some(express) = identity.express {
            space.define_express(express);
        }
        space.define_msix(identity);
        space.define_vendor(identity.vendor_registers);
        space
    }

    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
    }

    fn define_header(&mut self, identity: &Identity) {
        const HAS_CAPABILITIES: u32 = 1 << 20;
        let vendor = u32::from(identity.vendor);
        self.define(0x00, u32::from(identity.device) << 16 | vendor, 0);
        // Memory, bus master, parity, SERR and INTx disable.
        self.define(COMMAND, HAS_CAPABILITIES, 0x0546);
        self.define(0x08, identity.class << 8 | u32::from(identity.revision), 0);
        self.define(0x0c, 0, 0xff); // Cache line size.
        for bar in identity.bars {
            let (offset, mask) = (0x10 + 4 * usize::from(bar.index), !(bar.size - 1));
            self.define(
                offset,
                0b100 | u32::from(bar.prefetchable) << 3,
                mask as u32,
            );
            self.define(offset + 4, 0, (mask >> 32) as u32);
        }
        self.define(0x2c, u32::from(identity.subsystem) << 16 | vendor, 0);
        self.define(0x34, identity.express.map_or(MSIX, |_| EXPRESS) as u32, 0);
        self.define(0x3c, u32::from(identity.has_intx) << 8, 0xff); // Interrupt pin and line.
    }

    fn define_express(
        &mut self,
        Express {
            generation,
            lanes,
            has_function_reset,
            requests_atomics,
        }: Express,
    ) {
        const ENDPOINT_VERSION_2: u32 = 2 << 16;

        const ROLE_BASED_ERRORS: u32 = 1 << 15;
        const PAYLOAD_512: u32 = 2;
        let link = u32::from(lanes) << 4 | u32::from(generation);
        self.define(EXPRESS, ENDPOINT_VERSION_2 | (MSIX as u32) << 8 | 0x10, 0);
        self.define(
            EXPRESS + 0x04,
            u32::from(has_function_reset) << 28 | ROLE_BASED_ERRORS | PAYLOAD_512,
            0,
        );
        self.define(EXPRESS + 0x08, 0x2810, 0x7fff); // Device Control, as the standard resets it.
        self.define(EXPRESS + 0x0c, link, 0);
        self.define(EXPRESS + 0x10, link << 16, 0xcb); // Link Status and Control.
        self.define(EXPRESS + 0x28, u32::from(requests_atomics) << 6, 0); // Device Control 2.
        self.define(EXPRESS + 0x2c, ((1 << generation) - 1) << 1, 0); // Supported speeds.
        self.define(EXPRESS + 0x30, generation.into(), 0xf); // Target speed.
    }

    fn define_msix(&mut self, identity: &Identity) {
        let Msix {
            vectors,
            bar,
            table_offset,
            pending_offset,
        } = identity.msix;
        let next = if identity.vendor_registers.is_empty() {
            0
        } else {
            VENDOR as u32
        };
        self.define(
            MSIX,
            u32::from(vectors - 1) << 16 | next << 8 | 0x11,
            0xc000_0000,
        );
        self.define(MSIX + 4, table_offset | u32::from(bar), 0);
        self.define(MSIX + 8, pending_offset | u32::from(bar), 0);
    }

    fn define_vendor(&mut self, registers: &[Register]) {
        if !registers.is_empty() {
            self.define(VENDOR, (4 + 4 * registers.len() as u32) << 16 | 0x09, 0);
        }
        for (register, offset) in registers.iter().zip((VENDOR + 4..).step_by(4)) {
            self.define(offset, register.value, register.writable);
        }
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0xff);
        let stored = self.bytes.iter().skip(offset as usize);
        data.iter_mut()
            .zip(stored)
            .for_each(|(byte, stored)| *byte = *stored);
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: u64, data: &[u8]) -> bool {
        let mut resets = false;
        for (at, &byte) in (offset as usize..CONFIG_SIZE).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            resets |= at == RESET_BYTE && byte & 0x80 != 0;
        }
        resets && self.has_function_reset
    }

    pub fn set_intx_pending(&mut self, is_pending: bool) {
        let (byte, bit) = INTX_STATUS;
        self.bytes[byte] = self.bytes[byte] & !bit | if is_pending { bit } else { 0 };
    }

    pub fn asserts_intx(&self) -> bool {
        let [is_pending, is_disabled] =
            [INTX_STATUS, INTX_DISABLE].map(|(byte, bit)| self.bytes[byte] & bit != 0);
        is_pending && !is_disabled
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}

/// One access to a BAR, as the hook sees it.
#[derive(Clone, Copy)]
pub(crate) struct RegisterAccess {
    pub map: &'static RegisterMap,
    pub write: bool,
    pub bar: u8,
    pub offset: u64,
    pub size: usize,
    pub value: u64,
}

impl RegisterAccess {
    pub fn samples(map: &'static RegisterMap) -> impl Iterator<Item = Box<dyn Step>> {
        // Each at its end, which no narrower entry before it covers.
        let places = map.named.iter().map(|named| {
            (
                named.bar,
                named.offsets.end - 1 + named.period % u64::MAX * 16,
            )
        });
        places.flat_map(move |(bar, offset)| {
            [false, true].map(|write| {
                Box::new(Self {
                    map,
                    write,
                    bar,
                    offset,
                    size: 8,
                    value: 0,
                }) as _
            })
        })
    }

    pub fn apply(&self, card: &mut dyn Card, cx: &mut Context) {
        card.write(
            cx,
            self.bar,
            self.offset,
            &self.value.to_le_bytes()[..self.size],
        );
    }
}

impl Step for RegisterAccess {
    fn kind(&self) -> Kind {
        if self.write { Kind::Write } else { Kind::Read }
    }

    fn name(&self) -> String {
        let fits = |named: &&Named| {
            named.bar == self.bar && named.offsets.contains(&(self.offset % named.period))
        };
        self.map
            .named
            .iter()
            .find(fits)
            .map_or("UNNAMED", |named| named.name)
            .into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "bar", self.bar.into());
        show(visitor, "offset", self.offset);
        // Rules see the number that the driver means.
        let swap = |value: u64| match self.map.is_big_endian {
            true => value.swap_bytes() >> (64 - 8 * self.size),
            false => value,
        };
        let mut value = swap(self.value);
        expose(visitor, "value", &mut value);
        self.value = swap(value);
    }

    fn can_wait(&self) -> bool {
        self.write
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Interrupt {
    Msix(u16),
    /// Asserts the pin, until [`Context::clear_intx`].
    Intx,
}

impl Step for Interrupt {
    fn kind(&self) -> Kind {
        Kind::Interrupt
    }

    fn name(&self) -> String {
        if matches!(self, Self::Intx) {
            "INTX"
        } else {
            "MSIX"
        }
        .into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        if let Self::Msix(vector) = self {
            expose(visitor, "vector", vector);
        }
    }
}
