//! Ethernet: addresses, the parsing of frames, stateless offloads and a card's port.

mod headers;
pub mod offload;
mod pace;
mod port;
mod send;
pub mod tunnel;

use std::fmt;

pub use headers::{Headers, Ip, Transport};
pub use pace::Pace;
pub use port::{Cast, Direction, Port, Protocol};
pub use send::Offloads;

use crate::layout;
use crate::layout::{Place, Value};

pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;
pub const ETHERTYPE_CUSTOMER_VLAN: u16 = 0x8100;
pub const ETHERTYPE_SERVICE_VLAN: u16 = 0x88a8;
/// The shortest frame, without its FCS.
pub const SHORTEST_FRAME: usize = 60;
pub const FCS_SIZE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Broadcast counts as multicast.
    #[inline]
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl Value for MacAddress {
    const BITS: usize = 48;

    #[inline]
    fn load(bytes: &[u8], place: Place) -> Self {
        Self(Value::load(bytes, place))
    }

    #[inline]
    fn store(self, bytes: &mut [u8], place: Place) {
        self.0.store(bytes, place);
    }
}

layout! {
    pub struct EthernetHeader[0x70] {
        destination: MacAddress = 0x00;
        source: MacAddress = 0x30;
        ethertype: u16 = 0x60;
    }

    /// What a VLAN tag puts between the source address and the frame's own type.
    pub struct VlanTag[0x20] {
        ethertype: u16 = 0x00;
        control: u16 = 0x10;
        priority: u8 = 0x10, 3;
        id: u16 = 0x14, 12;
    }
}

impl VlanTag {
    /// Where the outer tag lies in a frame.
    pub const OFFSET: usize = 12;
}
