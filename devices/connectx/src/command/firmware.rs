//! The firmware's life cycle, and the host pages that it borrows.

use firmware_model::Context;
use firmware_model::contract::Id;

use crate::defs::*;
use crate::{ConnectX, LinkLayer};

/// The model keeps its state in its own memory. It asks for a few pages all the same, so that the
/// driver's giving and reclaiming run as on the real card.
const BOOT_PAGES: u32 = 6;
const INIT_PAGES: u32 = 128;
const MOST_PAGES: usize = 1 << 20;
const ISSI: u16 = 1;
const MELLANOX_OUI: u32 = 0x0002c9;

#[derive(Clone, Copy, PartialEq, PartialOrd, Default)]
pub enum Stage {
    #[default]
    Disabled,
    Enabled,
    Initialised,
}

#[derive(Default)]
pub struct Firmware {
    stage: Stage,
    pages: Vec<u64>,
}

impl Firmware {
    pub fn allow(&self, opcode: u16) -> Result<(), Refusal> {
        const ENABLE_HCA: u16 = 0x104;
        let is_allowed = self.stage >= Stage::Enabled || opcode == ENABLE_HCA;
        Ok(is_allowed.then_some(()).ok_or(Status::BAD_SYS_STATE_ERR)?)
    }

    fn init(&mut self) -> Result<(), Refusal> {
        if self.stage != Stage::Enabled {
            return Err(Status::BAD_SYS_STATE_ERR.into());
        } else if self.pages.len() < (BOOT_PAGES + INIT_PAGES) as usize {
            return Err(Status::NO_RES_ERR.into());
        }
        self.stage = Stage::Initialised;
        Ok(())
    }

    pub fn query_pages(&self, input: HeaderIn) -> Outcome {
        const FOR_BOOT: u16 = 1;
        let needed = if input.op_mod() == FOR_BOOT {
            BOOT_PAGES
        } else {
            BOOT_PAGES + INIT_PAGES
        };
        Ok(QueryPagesOut::default()
            .with_num_pages(needed.saturating_sub(self.pages.len() as u32))
            .into())
    }

    pub fn manage_pages(&mut self, cx: &mut Context, input: ManagePagesIn, list: &[u8]) -> Outcome {
        const CANNOT_GIVE: u16 = 0;
        const GIVE: u16 = 1;
        const TAKE: u16 = 2;
        let count = input.input_num_entries() as usize;
        match input.op_mod() {
            CANNOT_GIVE => done(),
            GIVE => {
                require(count <= addresses(list).len() && self.pages.len() + count <= MOST_PAGES)?;
                for page in addresses(list).take(count) {
                    self.pages.push(page);
                    cx.created(Id::new(Id::PAGE, page), "MANAGE_PAGES", &[], [page]);
                }
                done()
            }
            TAKE => {
                let returned = self.pages.split_off(self.pages.len().saturating_sub(count));
                returned
                    .iter()
                    .for_each(|&page| cx.destroyed(Id::new(Id::PAGE, page)));
                let header =
                    ManagePagesOut::default().with_output_num_entries(returned.len() as u32);
                Ok(header
                    .0
                    .into_iter()
                    .chain(returned.into_iter().flat_map(u64::to_be_bytes))
                    .collect())
            }
            _ => Err(Status::BAD_PARAM_ERR.into()),
        }
    }
}

impl ConnectX {
    pub(super) fn init(&mut self, cx: &mut Context) -> Outcome {
        self.firmware.init()?;
        if self.hca.link_layer == LinkLayer::InfiniBand {
            cx.set_ib_link(true);
        }
        done()
    }

    /// Forgets every object, page and setting, but not its registers.
    pub(crate) fn restart(&mut self, cx: &mut Context, stage: Stage) {
        let segment = std::mem::take(&mut self.segment);
        self.reset_itself(cx);
        (self.segment, self.firmware.stage) = (segment, stage);
    }

    pub(super) fn enable(&mut self, cx: &mut Context) -> Outcome {
        cx.driver_started();
        self.restart(cx, Stage::Enabled);
        done()
    }

    pub(super) fn disable(&mut self, cx: &mut Context) -> Outcome {
        cx.collect_leaks(|_| true);
        self.restart(cx, Stage::Disabled);
        done()
    }

    /// Forgets every object. The pages stay until the driver takes them back.
    pub(super) fn tear_down(&mut self, cx: &mut Context) -> Outcome {
        cx.collect_leaks(|id| !id.is_page());
        let pages = std::mem::take(&mut self.firmware.pages);
        self.restart(cx, Stage::Enabled);
        self.firmware.pages = pages;
        done()
    }
}

pub fn query_issi() -> Outcome {
    Ok(Issi::default()
        .with_current_issi(ISSI)
        .with_supported_issi_dw0(1 << ISSI)
        .into())
}

pub fn set_issi(input: Issi) -> Outcome {
    require(input.current_issi() == ISSI).and_then(|()| done())
}

pub fn query_adapter() -> Outcome {
    let output = QueryAdapterOut::default().with_ieee_vendor_id(MELLANOX_OUI);
    let vendor = crate::registers::VENDOR;
    Ok(output
        .with_vsd_vendor_id(vendor)
        .with_psid(*b"VRNIC_CONNECTX5\0")
        .into())
}
