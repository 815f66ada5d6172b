//! The firmware's life cycle, and what it says of itself.

use firmware_model::{Card, Context};

use super::limits::{DDR, ICM_SIZE};
use crate::defs::*;
use crate::registers::{
    self, ARBEL_EQ_ARM, ARBEL_EQ_SET_CI, CLEAR_INTERRUPT, COMMAND_DOORBELL, ERROR_BUFFER,
};
use crate::{Generation, InfiniHost};

/// The top of Tavor's memory, where its firmware lies.
const TAVOR_FIRMWARE_SIZE: u64 = 4 << 20;
/// The model keeps its state in its own memory. It asks for a few pages all the same, so that the
/// driver's mapping and unmapping run as on the real card.
const ARBEL_FIRMWARE_PAGES: u16 = 64;
const ARBEL_AUXILIARY_PAGES: u64 = 16;

#[derive(Default)]
pub struct Firmware {
    is_running: bool,
    mapped_pages: u64,
}

impl Firmware {
    pub fn enable(&mut self) -> Outcome {
        self.is_running = true;
        done()
    }

    pub fn map_area(&mut self, entries: Vec<MapEntry>) -> Outcome {
        let pages: u64 = entries.iter().map(|entry| 1 << entry.log_pages()).sum();
        self.mapped_pages = self.mapped_pages.saturating_add(pages);
        done()
    }

    pub fn run(&mut self) -> Outcome {
        if self.mapped_pages < ARBEL_FIRMWARE_PAGES.into() {
            return Err(Status::BAD_SYS_STATE_ERR.into());
        }
        self.enable()
    }

    pub fn stop(&mut self) -> Outcome {
        *self = Self::default();
        done()
    }
}

impl InfiniHost {
    pub(super) fn init(&mut self, input: &InitHcaIn) -> Outcome {
        if !self.firmware.is_running {
            return Err(Status::BAD_SYS_STATE_ERR.into());
        } else if input.big_endian_host() {
            return Err(Refusal::gap("a big-endian host"));
        }
        self.hca.multicast.configure(input)?;
        self.hca.memory.configure(input);
        done()
    }

    /// Forgets every object. The firmware runs on.
    pub(super) fn close(&mut self, cx: &mut Context) -> Outcome {
        let (firmware, error) = (std::mem::take(&mut self.firmware), self.catastrophe);
        self.reset();
        cx.reset_ib_port();
        (self.firmware, self.catastrophe) = (firmware, error);
        done()
    }
}

pub fn auxiliary_pages(icm_size: u64) -> Outcome {
    require(icm_size <= ICM_SIZE).map(|()| ARBEL_AUXILIARY_PAGES.to_be_bytes().into())
}

/// The versions are the newest that the driver knows of.
pub fn describe(generation: Generation) -> QueryFwOut {
    let output = QueryFwOut::default()
        .with_log_max_cmds(4)
        .with_cmd_db_en(true)
        .with_cmd_db_base(COMMAND_DOORBELL.start)
        .with_cmd_db_offsets(std::array::from_fn(|byte| {
            byte as u8 % 2 * (byte as u8 / 2) * 4
        }))
        .with_err_start(ERROR_BUFFER.start)
        .with_err_size((ERROR_BUFFER.end - ERROR_BUFFER.start) as u32 / 4);
    match generation {
        Generation::Tavor => (output.with_major(3).with_minor(5))
            .with_tavor_fw_start(DDR.end - TAVOR_FIRMWARE_SIZE)
            .with_tavor_fw_end(DDR.end - 1),
        Generation::Arbel => (output.with_major(5).with_minor(3))
            .with_arbel_fw_pages(ARBEL_FIRMWARE_PAGES)
            .with_arbel_clr_int_base(CLEAR_INTERRUPT.start)
            .with_arbel_eq_arm_base(ARBEL_EQ_ARM)
            .with_arbel_eq_set_ci_base(ARBEL_EQ_SET_CI.start),
    }
}

pub fn describe_ddr() -> QueryDdrOut {
    QueryDdrOut::default()
        .with_start(DDR.start)
        .with_end(DDR.end - 1)
        .with_hidden(true)
}

pub fn describe_adapter(generation: Generation) -> QueryAdapterOut {
    let mut board_id = if generation == Generation::Tavor {
        *b"VRNIC_TAVOR\0\0\0\0\0"
    } else {
        *b"VRNIC_ARBEL\0\0\0\0\0"
    };
    board_id.chunks_mut(4).for_each(<[u8]>::reverse);
    let identity = registers::identity(generation);
    QueryAdapterOut::default()
        .with_vendor_id(identity.vendor.into())
        .with_device_id(identity.device.into())
        .with_revision_id(identity.revision.into())
        .with_board_id(board_id)
}
