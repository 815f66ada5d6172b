//! The admin queue. A command's layout is its descriptor, and then any buffer.

use firmware_model::command::Reason;
use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

codes! {
    pub enum AdminStatus: u16 {
        OK = 0,
        EIO = 5,
        EPERM = 1,
        ENOENT = 2,
        ESRCH = 3,
        EAGAIN = 8,
        ENOMEM = 9,
        EBUSY = 12,
        EINVAL = 14,
        ENOSPC = 16,
    }
}

impl From<Reason> for AdminStatus {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::UnknownCommand => Self::ESRCH,
            Reason::BadParameter | Reason::BadQpState => Self::EINVAL,
            Reason::NoSuchObject => Self::ENOENT,
            Reason::Exhausted => Self::ENOSPC,
            Reason::Status(status) => Self(status),
        }
    }
}

little_endian_layout! {
    pub struct Descriptor[32] {
        dd: bool = 0:0;
        cmp: bool = 0:1;
        err: bool = 0:2;
        buf: bool = 1:4;
        opcode: u16 = 2;
        datalen: u16 = 4;
        retval: u16 = 6;
        params: [u8; 16] = 16;
        addr_high: u32 = 24;
        addr_low: u32 = 28;
    }

    pub struct Plain[32] {}

    pub struct Version[32] {
        fw_build: u32 = 20;
        fw_major: u16 = 24;
        fw_minor: u16 = 26;
        api_major: u16 = 28;
        api_minor: u16 = 30;
    }

    pub struct Resource[32] {
        resource_id: u16 = 16;
        timeout: u32 = 20;
    }

    pub struct Capabilities[32] {
        count: u32 = 20;
    }

    pub struct Capability[32] {
        id: u16 = 0;
        number: u32 = 4;
        logical_id: u32 = 8;
    }

    pub struct MacAddresses[56] {
        lan_addr_valid: bool = 16:4;
        port_addr_valid: bool = 16:6;
        pf_lan_mac: MacAddress = 32;
        port_mac: MacAddress = 44;
    }

    /// With its one element.
    pub struct SwitchConfig[64] {
        num_reported: u16 = 32;
        num_total: u16 = 34;
        element_type: u8 = 48;
        seid: u16 = 50;
        uplink_seid: u16 = 52;
    }

    pub struct Vsi[160] {
        seid: u16 = 16;
        vsi_number: u16 = 18;
        vlan_valid: bool = 32:2;
        vlan_emod: u8 = 44:3, 2;
    }

    pub struct VsiBandwidth[96] {
        tc_valid_bits: u8 = 32;
    }

    pub struct RateLimit[32] {
        credit: u16 = 20;
    }

    pub struct FilterCount[32] {
        num_addresses: u16 = 16;
    }

    /// Adding and removing each have their own bit for any VLAN.
    pub struct MacVlan[16] {
        mac_addr: MacAddress = 0;
        vlan_tag: u16 = 6, 12;
        add_ignore_vlan: bool = 8:2;
        del_ignore_vlan: bool = 8:3;
    }

    pub struct PromiscuousModes[32] {
        promiscuous_flags: u8 = 16;
        valid_flags: u8 = 18;
        vlan_tag: u16 = 22, 12;
        vlan_valid: bool = 23:7;
    }

    pub struct PhyAbilities[64] {
        phy_type: u32 = 32;
        link_speed: u8 = 36;
    }

    pub struct LinkStatus[32] {
        lse_is_enabled: bool = 16:0;
        lse_is_changed: bool = 16:1;
        phy_type: u8 = 18;
        link_speed: u8 = 19;
        link_up: bool = 20:0;
        media_available: bool = 20:6;
        qualified_module: bool = 21:7;
        max_frame_size: u16 = 24;
        link_type: u32 = 27;
    }

    pub struct NvmRead[32] {
        length: u16 = 18;
        offset: u32 = 20, 24;
    }

    pub struct RegisterValue[32] {
        address: u32 = 20;
        value_low: u32 = 28;
    }
}
