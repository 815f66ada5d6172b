//! The admin commands: which there are, and what the firmware says of the card.

use firmware_model::{Context, commands};

use crate::defs::*;
use crate::ethernet::{QUEUES, RSS_TABLE_SIZE};
use crate::interrupts::VECTORS;
use crate::{LONGEST_FRAME, X722};

const VSI_SEID: u16 = 0x200;
/// 10GBASE-SR.
const PHY_TYPE: u8 = 0x14;
const SPEED_10G: u8 = 0x08;

commands! {
    |card: &mut X722, cx: &mut Context; buffer|
    GET_VERSION = 0x0001 (_: Plain) -> Version => Ok(Version::default().with_fw_major(4).with_fw_minor(1).with_api_major(1).with_api_minor(9).into()),
    // The time that it gives is that for which the lock may be held.
    REQUEST_RESOURCE = 0x0008 (input: Resource) -> Resource => Ok(input.with_timeout(3000).into()),
    LIST_FUNC_CAPABILITIES = 0x000a (_: Plain) -> Capabilities => capabilities(),
    LIST_DEV_CAPABILITIES = 0x000b (_: Plain) -> Capabilities => capabilities(),
    MAC_ADDRESS_READ = 0x0107 (_: Plain) -> MacAddresses => card.mac_addresses(),
    NVM_READ = 0x0701 (input: NvmRead) => read_nvm(input),
    DEBUG_READ_REG = 0xff03 (input: RegisterValue) -> RegisterValue => Ok(input.with_value_low(card.setting(input.address().into())).into()),
    // No neighbour has spoken LLDP.
    LLDP_GET_MIB = 0x0a00 (_: Plain) => Err(Reason::NoSuchObject.into()),

    GET_LINK_STATUS = 0x0607 (input: LinkStatus) -> LinkStatus => card.get_link_status(cx, input),
    GET_PHY_ABILITIES = 0x0600 (_: Plain) -> PhyAbilities => Ok(PhyAbilities::default().with_phy_type(1 << PHY_TYPE).with_link_speed(SPEED_10G).into()),

    GET_SWITCH_CONFIG = 0x0200 (_: Plain) -> SwitchConfig => switch_config(),
    GET_VSI_PARAMETERS = 0x0212 (input: Vsi) -> Vsi => card.vsi(input.with_vlan_valid(false)),
    UPDATE_VSI_PARAMETERS = 0x0211 (input: Vsi) -> Vsi => card.vsi(input),
    QUERY_VSI_BW_CONFIG = 0x0408 (_: Plain) -> VsiBandwidth => one_traffic_class(),
    QUERY_VSI_ETS_SLA_CONFIG = 0x040a (_: Plain) -> VsiBandwidth => one_traffic_class(),
    CONFIGURE_VSI_TC_BW = 0x0407 (_: Plain) -> VsiBandwidth => one_traffic_class(),
    CONFIGURE_VSI_BW_LIMIT = 0x0400 (input: RateLimit) => if input.credit() == 0 { done() } else { Err(Refusal::gap("rate limits")) },

    ADD_MACVLAN = 0x0250 (input: FilterCount) => card.ethernet.filters.add(input, buffer),
    REMOVE_MACVLAN = 0x0251 (input: FilterCount) => card.ethernet.filters.remove(input, buffer),
    SET_VSI_PROMISCUOUS_MODES = 0x0254 (input: PromiscuousModes) => card.ethernet.filters.set_promiscuity(input),
    SET_RSS_KEY = 0x0b02 (_: Plain) => set(&mut card.ethernet.rss_key, buffer),
    SET_RSS_LUT = 0x0b03 (_: Plain) => set(&mut card.ethernet.rss_table, buffer),
    GET_RSS_KEY = 0x0b04 (_: Plain) => with_buffer(&card.ethernet.rss_key),
    GET_RSS_LUT = 0x0b05 (_: Plain) => with_buffer(&card.ethernet.rss_table),

    // These have no effect that the guest could see.
    DRIVER_VERSION = 0x0002 (_: Plain) => done(),
    QUEUE_SHUTDOWN = 0x0003 (_: Plain) => done(),
    RELEASE_RESOURCE = 0x0009 (_: Resource) => done(),
    MAC_ADDRESS_WRITE = 0x0108 (_: Plain) => done(),
    CLEAR_PXE_MODE = 0x0110 (_: Plain) => done(),
    SET_SWITCH_CONFIG = 0x0205 (_: Plain) => done(),
    DELETE_ELEMENT = 0x0243 (_: Plain) => done(),
    ADD_CONTROL_PACKET_FILTER = 0x025a (_: Plain) => done(),
    SET_DCB_PARAMETERS = 0x0303 (_: Plain) => done(),
    SET_MAC_CONFIG = 0x0603 (_: Plain) => done(),
    SET_PHY_INT_MASK = 0x0613 (_: Plain) => done(),
    ADD_UDP_TUNNEL = 0x0b00 (_: Plain) => done(),
    DEL_UDP_TUNNEL = 0x0b01 (_: Plain) => done(),
}

fn with_buffer(contents: &[u8]) -> Outcome {
    Ok([&Plain::default().0, contents].concat())
}

fn set(setting: &mut Vec<u8>, contents: &[u8]) -> Outcome {
    *setting = contents.into();
    done()
}

fn capabilities() -> Outcome {
    let capability = |id, number| Capability::default().with_id(id).with_number(number as u32);
    let (functions, vsis, rss, rx_queues, tx_queues, msix, iwarp) =
        (0x05, 0x17, 0x40, 0x41, 0x42, 0x43, 0x51);
    let list = [
        capability(functions, 1),
        capability(vsis, 1),
        capability(rss, RSS_TABLE_SIZE).with_logical_id(QUEUES.ilog2()),
        capability(rx_queues, QUEUES),
        capability(tx_queues, QUEUES),
        capability(msix, VECTORS),
        capability(iwarp, 1),
    ];
    let header = Capabilities::default().with_count(list.len() as u32);
    Ok([&header.0, list.map(|it| it.0).as_flattened()].concat())
}

/// The checksum leaves out the first kilobyte, where the pointer of 0 puts the product data.
fn read_nvm(input: NvmRead) -> Outcome {
    let mut words = [0u16; 2048];
    let (control, version, checksum) = (0x00, 0x18, 0x3f);
    (words[control], words[version], words[checksum]) = (0x0040, 0x4011, 0xbaba);
    let (bytes, start) = (words.map(u16::to_le_bytes), input.offset() as usize);
    let wanted = bytes
        .as_flattened()
        .get(start..start + usize::from(input.length()));
    with_buffer(wanted.ok_or(Reason::BadParameter)?)
}

fn switch_config() -> Outcome {
    const VSI: u8 = 19;
    const MAC_SEID: u16 = 2;
    let config = SwitchConfig::default()
        .with_num_reported(1)
        .with_num_total(1);
    Ok(config
        .with_element_type(VSI)
        .with_seid(VSI_SEID)
        .with_uplink_seid(MAC_SEID)
        .into())
}

fn one_traffic_class() -> Outcome {
    Ok(VsiBandwidth::default().with_tc_valid_bits(1).into())
}

impl X722 {
    fn mac_addresses(&self) -> Outcome {
        let addresses = MacAddresses::default()
            .with_pf_lan_mac(self.mac)
            .with_port_mac(self.mac);
        Ok(addresses
            .with_lan_addr_valid(true)
            .with_port_addr_valid(true)
            .into())
    }

    pub(super) fn link_status(&self, cx: &Context) -> LinkStatus {
        LinkStatus::default()
            .with_lse_is_enabled(self.admin.reports_link)
            .with_phy_type(PHY_TYPE)
            .with_link_type(1 << PHY_TYPE)
            .with_link_speed(if cx.has_cable() { SPEED_10G } else { 0 })
            .with_link_up(cx.has_cable())
            .with_media_available(true)
            .with_qualified_module(true)
            .with_max_frame_size(LONGEST_FRAME)
    }

    fn get_link_status(&mut self, cx: &Context, input: LinkStatus) -> Outcome {
        if input.lse_is_changed() {
            self.admin.reports_link = input.lse_is_enabled();
        }
        Ok(self.link_status(cx).into())
    }

    /// Of the VSI's properties, only the stripping of tags can change.
    fn vsi(&mut self, input: Vsi) -> Outcome {
        const KEEP_TAGS: u8 = 3;
        exists((input.seid() == VSI_SEID).then_some(()))?;
        if input.vlan_valid() {
            self.ethernet.keeps_tags = input.vlan_emod() == KEEP_TAGS;
        }
        let emod = if self.ethernet.keeps_tags {
            KEEP_TAGS
        } else {
            0
        };
        Ok(input.with_vsi_number(0).with_vlan_emod(emod).into())
    }
}
