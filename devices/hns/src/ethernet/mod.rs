//! The NIC's one queue: a ring for each direction, their registers and their vector.

mod filters;
mod receive;
mod send;

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::backlog::Backlog;
use firmware_model::contract::Check;
use firmware_model::ethernet::Pace;
use firmware_model::pci::Interrupt;

pub use filters::Filters;
pub use send::request_sample;

use crate::Job;
use crate::command::limits::QUEUE_VECTOR;
use crate::defs::*;

const DESCRIPTOR_SIZE: u64 = 32;

// Each ring's registers.
const RX_RING: u64 = 0x00;
const TX_RING: u64 = 0x40;
const RING_END: u64 = 0x0c;
const TX_RING_END: u64 = TX_RING + RING_END;
const RX_BUFFER_SIZE: u64 = 0x0c;
const RX_RETURN: u64 = 0x1c;
const TX_TRAFFIC_CLASS: u64 = 0x50;
const TX_POST: u64 = 0x58;
const TX_HEAD: u64 = 0x5c;
const TX_UNSENT: u64 = 0x60;
const ENABLE: u64 = 0x90;

#[derive(Default)]
struct DescriptorRing {
    /// The base's two halves, and the size in units of 8, less one.
    registers: [u32; 3],
    next: u32,
}

impl DescriptorRing {
    fn entries(&self) -> u32 {
        (self.registers[2] % 0x1000 + 1) * 8
    }

    /// That of the descriptor which is `ahead` of the next.
    fn address(&self, ahead: u32) -> u64 {
        let [low, high, _] = self.registers.map(u64::from);
        let index = (self.next + ahead) % self.entries();
        (high << 32 | low).wrapping_add(u64::from(index) * DESCRIPTOR_SIZE)
    }

    fn advance(&mut self) {
        self.next = (self.next + 1) % self.entries();
    }
}

/// It masks itself when it fires.
#[derive(Default)]
pub struct Vector {
    pub is_enabled: bool,
    is_pending: bool,
}

impl Vector {
    pub fn enable(&mut self, cx: &mut Context, is_enabled: bool) {
        self.is_enabled = is_enabled;
        if self.is_pending {
            self.raise(cx);
        }
    }

    fn raise(&mut self, cx: &mut Context) {
        self.is_pending = !std::mem::take(&mut self.is_enabled);
        if !self.is_pending {
            cx.interrupt(Interrupt::Msix(QUEUE_VECTOR));
        }
    }
}

#[derive(Default)]
pub struct Ethernet {
    is_enabled: bool,
    pub vector: Vector,
    tx: DescriptorRing,
    /// Descriptors that the driver has posted.
    unsent: u32,
    pace: Pace,
    rx: DescriptorRing,
    /// Buffers that the driver has not given back. All the others are the card's.
    filled: u32,
    buffer_size_code: u32,
    pub strips_tags: bool,
    /// Frames, each with what its descriptors will say of it.
    backlog: Backlog<(Bytes, RxResult)>,
    /// Frames since the driver last asked.
    pub sent: u32,
    pub received: u32,
}

impl Ethernet {
    pub fn read(&self, offset: u64) -> u32 {
        match offset {
            RX_RING..RING_END => self.rx.registers[offset as usize / 4],
            TX_RING..TX_RING_END => self.tx.registers[(offset - TX_RING) as usize / 4],
            RX_BUFFER_SIZE => self.buffer_size_code,
            TX_POST => (self.tx.next + self.unsent) % self.tx.entries(),
            TX_HEAD => self.tx.next,
            TX_UNSENT => self.unsent,
            ENABLE => self.is_enabled.into(),
            _ => 0,
        }
    }

    pub fn write(&mut self, cx: &mut Context, offset: u64, value: u32) {
        match offset {
            RX_RING..RING_END => self.rx.registers[offset as usize / 4] = value,
            TX_RING..TX_RING_END => self.tx.registers[(offset - TX_RING) as usize / 4] = value,
            RX_BUFFER_SIZE => self.buffer_size_code = value % 4,
            RX_RETURN => {
                self.filled = self.filled.saturating_sub(value);
                self.drain_backlog(cx);
            }
            TX_POST if value > self.tx.entries().saturating_sub(self.unsent) => {
                cx.violation(
                    Check::QueueOverflow,
                    "the transmit ring",
                    "more is posted than it holds",
                );
            }
            TX_POST => {
                self.unsent += value;
                self.pace.wake(cx, Job::Send.on(0));
            }
            ENABLE => self.enable(cx, value & 1 == 1),
            TX_TRAFFIC_CLASS => {}
            _ => cx.misuse(format_args!("a write to the queue's register {offset:#x}")),
        }
    }

    pub fn configure_queue(&mut self, cx: &mut Context, input: QueueEnable) -> Outcome {
        require(input.tqp_id() == 0)?;
        self.enable(cx, input.enable());
        done()
    }

    fn enable(&mut self, cx: &mut Context, is_enabled: bool) {
        self.is_enabled = is_enabled;
        if is_enabled {
            self.pace.wake(cx, Job::Send.on(0));
        } else {
            self.backlog.clear();
        }
    }

    pub fn rewind(&mut self) {
        (self.tx.next, self.unsent, self.rx.next, self.filled) = (0, 0, 0, 0);
    }
}
