//! The LAN queues, whose contexts lie in the host memory cache.

mod filters;
mod receive;
mod send;

use firmware_model::Context;

pub use send::request_sample;

use crate::X722;
use crate::defs::*;
use crate::hmc::{BASE_UNIT, Segments};
use crate::interrupts::Route;
use crate::registers::{GLHMC_LANRXBASE, GLHMC_LANTXBASE};
use crate::ring::{Place, Ring};

pub const QUEUES: usize = 16;
pub const RSS_TABLE_SIZE: usize = 512;
/// The unit of a ring's base and of a buffer's size.
const UNIT: u64 = 128;

#[derive(Default)]
pub struct Ethernet {
    pub segments: Segments,
    /// Those that are enabled.
    pub senders: [Option<send::Sender>; QUEUES],
    pub receivers: [Option<receive::Receiver>; QUEUES],
    /// The driver gives its first buffers before it enables the queue.
    receive_tails: [u32; QUEUES],
    pub send_routes: [Route; QUEUES],
    pub receive_routes: [Route; QUEUES],
    pub filters: filters::Filters,
    pub keeps_tags: bool,
    pub rss_key: Vec<u8>,
    pub rss_table: Vec<u8>,
    /// Frames that found no buffer.
    pub discarded: u64,
}

fn ring(base: u64, entries: u32, stride: usize) -> Option<Ring> {
    Ring::new(Place::Contiguous(base * UNIT), entries, stride).ok()
}

impl X722 {
    fn context<const SIZE: usize>(
        &self,
        cx: &mut Context,
        base: u64,
        queue: usize,
    ) -> Option<[u8; SIZE]> {
        let address = u64::from(self.setting(base)) * BASE_UNIT + (queue * SIZE) as u64;
        let mut context = [0; SIZE];
        let read = self
            .ethernet
            .segments
            .read(cx.memory, address, &mut context);
        read.map_err(|error| {
            cx.misuse(format_args!(
                "cannot read the context of queue {queue}: {error}"
            ))
        })
        .ok()?;
        Some(context)
    }

    pub(crate) fn enable_sender(&mut self, cx: &mut Context, queue: usize, is_wanted: bool) {
        if is_wanted != self.ethernet.senders[queue].is_some() {
            let context = is_wanted.then(|| self.context(cx, GLHMC_LANTXBASE, queue));
            self.ethernet.senders[queue] =
                context.flatten().map(TxContext).and_then(send::Sender::new);
        }
    }

    pub(crate) fn enable_receiver(&mut self, cx: &mut Context, queue: usize, is_wanted: bool) {
        if is_wanted != self.ethernet.receivers[queue].is_some() {
            let context = is_wanted.then(|| self.context(cx, GLHMC_LANRXBASE, queue));
            self.ethernet.receivers[queue] = context
                .flatten()
                .map(RxContext)
                .and_then(receive::Receiver::new);
        }
    }
}
