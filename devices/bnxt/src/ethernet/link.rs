//! The port's link: a backplane with one speed, which nothing negotiates.

use firmware_model::Context;

use crate::defs::*;
use crate::{Chip, Hca};

impl Hca {
    /// In units of 100 Mb/s, and as a bit of a mask of speeds.
    fn speed(&self) -> (u16, u16) {
        match self.chip {
            Chip::Bcm57414 => (250, 1 << 8),
            Chip::Bcm57508 => (1000, 1 << 11),
        }
    }

    pub(crate) fn phy_capabilities(&self) -> Outcome {
        Ok(PhyQcapsOut::default()
            .with_port_cnt(1)
            .with_supported_speeds_force_mode(self.speed().1)
            .into())
    }

    pub(crate) fn query_phy(&self, cx: &Context) -> Outcome {
        const LINK: u8 = 2;
        const FULL_DUPLEX: u8 = 1;
        const BACKPLANE: u8 = 4;
        const NO_MODULE_SLOT: u8 = 0xff;
        let (speed, mask) = self.speed();
        let down = PhyQcfgOut::default()
            .with_support_speeds(mask)
            .with_force_link_speed(speed)
            .with_duplex_cfg(FULL_DUPLEX)
            .with_force_pause(self.ethernet.pause)
            .with_media_type(BACKPLANE)
            .with_module_status(NO_MODULE_SLOT);
        let up = (down.with_link(LINK).with_link_speed(speed))
            .with_duplex_state(FULL_DUPLEX)
            .with_pause(self.ethernet.pause);
        Ok(if self.port.link.up && cx.has_cable() {
            up
        } else {
            down
        }
        .into())
    }

    pub(crate) fn configure_phy(&mut self, cx: &mut Context, input: PhyCfgIn) -> Outcome {
        if input.enables_force_pause() {
            self.ethernet.pause = input.force_pause();
        }
        let up = !input.force_link_dwn() && (input.reset_phy() || self.port.link.up);
        if std::mem::replace(&mut self.port.link.up, up) != up {
            self.announce_link(cx);
        }
        done()
    }

    pub(crate) fn announce_link(&mut self, cx: &mut Context) {
        let event = AsyncEvent::default().with_event_id(EventId::LINK_STATUS_CHANGE);
        let is_up = self.port.link.up && cx.has_cable();
        self.notices.raise(cx, event.with_event_data1(is_up.into()));
    }
}
