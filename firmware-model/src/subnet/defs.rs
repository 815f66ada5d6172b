//! Layouts and codes of management datagrams (MADs), with no behaviour.

use crate::{codes, layout};

/// Addresses whichever port is at the other end of the link.
pub const PERMISSIVE_LID: u16 = 0xffff;
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
pub const DEFAULT_PKEY: u16 = 0xffff;
pub const FULL_MEMBER: u16 = 0x8000;
pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
pub const QP1_QKEY: u32 = 0x8001_0000;

/// Bits of a port's capability mask.
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const TRAPS: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const CONNECTION_MANAGER: u32 = 1 << 16;
    pub const SNMP_TUNNEL: u32 = 1 << 17;
    pub const DEVICE_MANAGEMENT: u32 = 1 << 19;
    pub const VENDOR_CLASS: u32 = 1 << 20;
    pub const MASK_NOTICE: u32 = 1 << 22;
    pub const BOOT_MANAGEMENT: u32 = 1 << 23;
    pub const CLIENT_REREGISTER: u32 = 1 << 25;
    /// The bits that announce the host's software, which are the driver's to change.
    pub const SOFTWARE: u32 = IS_SM
        | CONNECTION_MANAGER
        | SNMP_TUNNEL
        | DEVICE_MANAGEMENT
        | VENDOR_CLASS
        | BOOT_MANAGEMENT;
}

codes! {
    pub enum Class: u8 {
        LID_ROUTED = 0x01,
        ADMINISTRATION = 0x03,
        PERFORMANCE = 0x04,
        DIRECTED_ROUTE = 0x81,
    }
    pub enum Method: u8 {
        GET = 0x01,
        SET = 0x02,
        TRAP = 0x05,
        TRAP_REPRESS = 0x07,
        DELETE = 0x15,
    }
    pub enum Status: u16 {
        OK = 0,
        BAD_VERSION = 0x04,
        UNSUPPORTED_METHOD = 0x08,
        UNSUPPORTED_ATTRIBUTE = 0x0c,
        BAD_VALUE = 0x1c,
        NO_RESOURCES = 0x100,
        INVALID_REQUEST = 0x200,
        NO_RECORDS = 0x300,
        INVALID_GID = 0x500,
        INSUFFICIENT_COMPONENTS = 0x600,
    }
    /// Each class numbers its own attributes.
    pub enum SmpAttribute: u16 {
        NOTICE = 0x02,
        NODE_DESCRIPTION = 0x10,
        NODE_INFO = 0x11,
        SWITCH_INFO = 0x12,
        GUID_INFO = 0x14,
        PORT_INFO = 0x15,
        PKEY_TABLE = 0x16,
        SL_TO_VL_TABLE = 0x17,
        VL_ARBITRATION_TABLE = 0x18,
        LINEAR_TABLE = 0x19,
        MULTICAST_TABLE = 0x1b,
        SM_INFO = 0x20,
        MELLANOX_PORT_INFO = 0xff90,
    }
    pub enum PmaAttribute: u16 {
        CLASS_PORT_INFO = 0x01,
        PORT_COUNTERS = 0x12,
        PORT_COUNTERS_EXTENDED = 0x1d,
    }
    pub enum SaAttribute: u16 {
        CLASS_PORT_INFO = 0x01,
        PATH_RECORD = 0x35,
        MEMBER_RECORD = 0x38,
    }
    pub enum NodeType: u8 {
        CHANNEL_ADAPTER = 1,
        SWITCH = 2,
    }
    pub enum State: u8 {
        UNCHANGED = 0,
        DOWN = 1,
        INIT = 2,
        ARMED = 3,
        ACTIVE = 4,
    }
    pub enum PhysicalState: u8 {
        UNCHANGED = 0,
        SLEEP = 1,
        POLLING = 2,
        DISABLED = 3,
        LINK_UP = 5,
    }
    /// How a record's MTU, rate or lifetime bounds the one that is asked for.
    pub enum Selector: u8 {
        GREATER = 0,
        LESS = 1,
        EXACTLY = 2,
        BEST = 3,
    }
}

layout! {
    /// A whole MAD: the common header, and then the overlapping bodies of the classes.
    pub struct Message[2048] {
        base_version: u8 = 0;
        class: Class = 8;
        class_version: u8 = 16;
        is_response: bool = 24;
        method: Method = 25, 7;
        is_returning: bool = 32;
        status: Status = 33, 15;
        hop_pointer: u8 = 48;
        hop_count: u8 = 56;
        transaction: u64 = 64;
        attribute: u16 = 128;
        modifier: u32 = 160;

        dr_slid: u16 = 256;
        dr_dlid: u16 = 272;
        smp_data: [u8; 64] = 512;
        initial_path: [u8; 64] = 1024;
        return_path: [u8; 64] = 1536;

        pma_data: [u8; 192] = 512;

        rmpp_header: [u8; 12] = 192;
        component_mask: u64 = 384;
        sa_data: [u8; 200] = 448;
    }

    pub struct NodeInfo[512] {
        base_version: u8 = 0;
        class_version: u8 = 8;
        node_type: NodeType = 16;
        ports: u8 = 24;
        system_guid: u64 = 32;
        node_guid: u64 = 96;
        port_guid: u64 = 160;
        partition_cap: u16 = 224;
        device_id: u16 = 240;
        revision: u32 = 256;
        local_port: u8 = 288;
        vendor_id: u32 = 296, 24;
    }

    pub struct PortInfo[512] {
        m_key: u64 = 0;
        gid_prefix: u64 = 64;
        lid: u16 = 128;
        sm_lid: u16 = 144;
        capabilities: u32 = 160;
        m_key_lease: u16 = 208;
        local_port: u8 = 224;
        width_enabled: u8 = 232;
        width_supported: u8 = 240;
        width_active: u8 = 248;
        speed_supported: u8 = 256, 4;
        state: State = 260, 4;
        physical_state: PhysicalState = 264, 4;
        link_down_default: PhysicalState = 268, 4;
        m_key_protection: u8 = 272, 2;
        lmc: u8 = 277, 3;
        speed_active: u8 = 280, 4;
        speed_enabled: u8 = 284, 4;
        neighbor_mtu: u8 = 288, 4;
        sm_sl: u8 = 292, 4;
        vl_cap: u8 = 296, 4;
        vl_high_limit: u8 = 304;
        vl_arbitration_high_cap: u8 = 312;
        vl_arbitration_low_cap: u8 = 320;
        mtu_cap: u8 = 332, 4;
        stall_count_and_queue_life: u8 = 336;
        operational_vls: u8 = 344, 4;
        pkey_violations: u16 = 368;
        qkey_violations: u16 = 384;
        guid_cap: u8 = 400;
        client_reregister: bool = 408;
        subnet_timeout: u8 = 411, 5;
        response_time: u8 = 419, 5;
        error_thresholds: u8 = 424;
        extended_speed_active: u8 = 496, 4;
        extended_speed_supported: u8 = 500, 4;
        extended_speed_enabled: u8 = 507, 5;
    }

    pub struct SwitchInfo[512] {
        linear_cap: u16 = 0;
        multicast_cap: u16 = 32;
        linear_top: u16 = 48;
        default_ports: u32 = 64, 24;
        lifetime: u8 = 88, 5;
        port_state_change: bool = 93;
    }

    pub struct SmInfo[512] {
        guid: u64 = 0;
        activity: u32 = 128;
        state: u8 = 164, 4;
    }

    pub struct Notice[512] {
        is_generic: bool = 0;
        severity: u8 = 1, 7;
        producer: NodeType = 24;
        trap: u16 = 32;
        issuer_lid: u16 = 48;
        /// Trap 128.
        switch_lid: u16 = 80;
        /// Trap 144.
        port_lid: u16 = 96;
        capabilities: u32 = 128;
    }

    pub struct ClassPortInfo[576] {
        base_version: u8 = 0;
        class_version: u8 = 8;
        capabilities: u16 = 16;
        capabilities2: u32 = 32, 27;
        response_time: u8 = 59, 5;
    }

    pub struct PortCounters[352] {
        port_select: u8 = 8;
        counter_select: u16 = 16;
        link_downed: u8 = 56;
        relay_errors: u16 = 96;
        xmit_discards: u16 = 112;
        xmit_data: u32 = 192;
        rcv_data: u32 = 224;
        xmit_packets: u32 = 256;
        rcv_packets: u32 = 288;
    }

    pub struct PortCountersExtended[576] {
        port_select: u8 = 8;
        counter_select: u16 = 16;
        xmit_data: u64 = 64;
        rcv_data: u64 = 128;
        xmit_packets: u64 = 192;
        rcv_packets: u64 = 256;
        unicast_xmit_packets: u64 = 320;
        unicast_rcv_packets: u64 = 384;
        multicast_xmit_packets: u64 = 448;
        multicast_rcv_packets: u64 = 512;
    }

    pub struct PathRecord[512] {
        service_id: u64 = 0;
        dgid: [u8; 16] = 64;
        sgid: [u8; 16] = 192;
        dlid: u16 = 320;
        slid: u16 = 336;
        traffic_class: u8 = 384;
        is_reversible: bool = 392;
        pkey: u16 = 400;
        sl: u8 = 428, 4;
        mtu_selector: Selector = 432, 2;
        mtu: u8 = 434, 6;
        rate_selector: Selector = 440, 2;
        rate: u8 = 442, 6;
        lifetime_selector: Selector = 448, 2;
        lifetime: u8 = 450, 6;
    }

    pub struct MemberRecord[448] {
        mgid: [u8; 16] = 0;
        port_gid: [u8; 16] = 128;
        qkey: u32 = 256;
        mlid: u16 = 288;
        mtu_selector: Selector = 304, 2;
        mtu: u8 = 306, 6;
        traffic_class: u8 = 312;
        pkey: u16 = 320;
        rate_selector: Selector = 336, 2;
        rate: u8 = 338, 6;
        lifetime_selector: Selector = 344, 2;
        lifetime: u8 = 346, 6;
        sl: u8 = 352, 4;
        flow_label: u32 = 356, 20;
        hop_limit: u8 = 376;
        scope: u8 = 384, 4;
        join_state: u8 = 388, 4;
    }
}

/// Bits of the component mask, which say what a `PathRecord` query has filled in.
pub mod path {
    pub const DGID: u64 = 1 << 2;
    pub const SGID: u64 = 1 << 3;
    pub const DLID: u64 = 1 << 4;
    pub const SLID: u64 = 1 << 5;
    pub const TRAFFIC_CLASS: u64 = 1 << 10;
    pub const PKEY: u64 = 1 << 13;
    pub const SL: u64 = 1 << 15;
    pub const MTU_SELECTOR: u64 = 1 << 16;
    pub const MTU: u64 = 1 << 17;
}

/// The same for a `MemberRecord`.
pub mod member {
    pub const MGID: u64 = 1 << 0;
    pub const PORT_GID: u64 = 1 << 1;
    pub const QKEY: u64 = 1 << 2;
    pub const MTU_SELECTOR: u64 = 1 << 4;
    pub const MTU: u64 = 1 << 5;
    pub const TRAFFIC_CLASS: u64 = 1 << 6;
    pub const PKEY: u64 = 1 << 7;
    pub const SL: u64 = 1 << 12;
    pub const FLOW_LABEL: u64 = 1 << 13;
    pub const HOP_LIMIT: u64 = 1 << 14;
    pub const JOIN_STATE: u64 = 1 << 16;
}

/// Bits of a `MemberRecord`'s join state.
pub mod join {
    pub const FULL: u8 = 1;
    pub const NON_MEMBER: u8 = 2;
    pub const SEND_ONLY_FULL: u8 = 8;
}
