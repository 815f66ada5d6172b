//! A card's Ethernet port: its link state, its MTU and its counters.

use super::{FCS_SIZE, MacAddress};
use crate::Context;
use crate::wire::{Frame, Tally};

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Received,
    Transmitted,
}

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Ethernet,
    Rdma,
}

#[derive(Clone, Copy, Debug)]
pub enum Cast {
    Unicast,
    Multicast,
    Broadcast,
}

pub struct Port {
    pub up: bool,
    /// The longest frame, with its FCS.
    pub mtu: u16,
    /// Received frames that were longer than that.
    pub too_long: u64,
    tallies: [[[Tally; 3]; 2]; 2],
}

impl Port {
    pub fn new(mtu: u16) -> Self {
        Self {
            up: true,
            mtu,
            too_long: 0,
            tallies: Default::default(),
        }
    }

    pub fn tally(&self, direction: Direction, protocol: Protocol, cast: Cast) -> Tally {
        self.tallies[direction as usize][protocol as usize][cast as usize]
    }

    /// Sends a frame, unless the link is down or the frame is too long.
    #[inline]
    pub fn transmit(&mut self, cx: &mut Context, frame: Frame) {
        if self.up && self.fits(&frame) {
            self.count(Direction::Transmitted, &frame);
            cx.transmit(frame);
        }
    }

    /// Whether the port takes a frame from the wire.
    #[inline]
    pub fn receive(&mut self, frame: &Frame) -> bool {
        let fits = self.fits(frame);
        if self.up && fits {
            self.count(Direction::Received, frame);
        } else if self.up {
            self.too_long += frame.packets();
        }
        self.up && fits
    }

    #[inline]
    fn fits(&self, frame: &Frame) -> bool {
        let longest = match frame {
            Frame::Train(train) => train.first_packet_size(),
            Frame::Burst(burst) => burst.first_packet_size(),
            single => single.wire_size(),
        };
        longest + FCS_SIZE <= self.mtu.into()
    }

    #[inline]
    fn count(&mut self, direction: Direction, frame: &Frame) {
        let protocol = match frame {
            Frame::Ethernet(_) => Protocol::Ethernet,
            _ => Protocol::Rdma,
        };
        let cast = match frame.addresses().unwrap_or_default().0 {
            MacAddress::BROADCAST => Cast::Broadcast,
            address if address.is_multicast() => Cast::Multicast,
            _ => Cast::Unicast,
        };
        let tally = &mut self.tallies[direction as usize][protocol as usize][cast as usize];
        tally.add(
            frame.packets(),
            frame.wire_size() + frame.packets() as usize * FCS_SIZE,
        );
    }
}
