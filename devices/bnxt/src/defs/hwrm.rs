//! The commands of the Ethernet firmware. Inputs start with a [`Request`], outputs with a [`Response`].

use firmware_model::command::Reason;
use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

/// Stands for no ring, where a command could name one.
pub const NO_RING: u16 = 0xffff;

codes! {
    pub enum HwrmStatus: u16 {
        SUCCESS = 0x0,
        FAIL = 0x1,
        INVALID_PARAMS = 0x2,
        RESOURCE_ACCESS_DENIED = 0x3,
        RESOURCE_ALLOC_ERROR = 0x4,
        INVALID_FLAGS = 0x5,
        INVALID_ENABLES = 0x6,
        NO_BUFFER = 0x8,
        HOT_RESET_PROGRESS = 0xa,
        HOT_RESET_FAIL = 0xb,
        HWRM_ERROR = 0xf,
        BUSY = 0x10,
        RESOURCE_LOCKED = 0x11,
        CMD_NOT_SUPPORTED = 0xffff,
    }

    pub enum RingType: u8 {
        L2_CMPL = 0,
        TX = 1,
        RX = 2,
        ROCE_CMPL = 3,
        RX_AGG = 4,
        NQ = 5,
        RX_RING_GRP = 6,
    }

    pub enum TunnelType: u8 {
        VXLAN = 1,
        GENEVE = 5,
    }
}

impl From<Reason> for HwrmStatus {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::UnknownCommand => Self::CMD_NOT_SUPPORTED,
            Reason::BadParameter | Reason::NoSuchObject | Reason::BadQpState => {
                Self::INVALID_PARAMS
            }
            Reason::Exhausted => Self::RESOURCE_ALLOC_ERROR,
            Reason::Status(code) => Self(code),
        }
    }
}

little_endian_layout! {
    pub struct Request[16] {
        req_type: u16 = 0;
        cmpl_ring: u16 = 2;
        seq_id: u16 = 4;
        resp_addr: u64 = 8;
    }

    /// Points to a request in host memory.
    pub struct ShortRequest[16] {
        signature: u16 = 2;
        size: u16 = 6;
        req_addr: u64 = 8;
    }

    pub struct Response[8] {
        error_code: HwrmStatus = 0;
        req_type: u16 = 2;
        seq_id: u16 = 4;
        resp_len: u16 = 6;
    }

    /// The input of a command that frees an object.
    pub struct FreeIn[24] {
        id: u16 = 16;
    }

    pub struct AllocOut[16] {
        id: u32 = 8;
    }

    pub struct FilterAllocOut[24] {
        l2_filter_id: u64 = 8;
    }

    pub struct FlagsOut[16] {
        flags: u32 = 8;
    }

    pub struct VerGetOut[176] {
        hwrm_intf: [u8; 3] = 8;
        hwrm_fw_maj_8b: u8 = 12;
        short_cmd_supported: bool = 24:2;
        short_cmd_required: bool = 24:3;
        active_pkg_name: [u8; 16] = 80;
        chip_num: u16 = 112;
        max_req_win_len: u16 = 118;
        max_resp_len: u16 = 120;
        def_req_timeout: u16 = 122;
        max_ext_req_len: u16 = 168;
        max_req_timeout: u16 = 170;
    }

    pub struct FuncQcapsOut[144] {
        fid: u16 = 8;
        roce_v1_supported: bool = 12:3;
        roce_v2_supported: bool = 12:4;
        hot_reset_capable: bool = 14:6;
        error_recovery_capable: bool = 14:7;
        mac_address: MacAddress = 16;
        max_rsscos_ctx: u16 = 22;
        max_cmpl_rings: u16 = 24;
        max_tx_rings: u16 = 26;
        max_rx_rings: u16 = 28;
        max_l2_ctxs: u16 = 30;
        max_vnics: u16 = 32;
        max_stat_ctx: u16 = 38;
        max_hw_ring_grps: u32 = 72;
    }

    pub struct FuncResourceQcapsOut[88] {
        max_msix: u16 = 10;
        max_rsscos_ctx: u16 = 16;
        max_cmpl_rings: u16 = 20;
        max_tx_rings: u16 = 24;
        max_rx_rings: u16 = 28;
        max_l2_ctxs: u16 = 32;
        max_vnics: u16 = 36;
        max_stat_ctx: u16 = 40;
        max_hw_ring_grps: u16 = 44;
    }

    pub struct FuncQcfgOut[160] {
        fid: u16 = 8;
        mac_address: MacAddress = 16;
        alloc_rsscos_ctx: u16 = 24;
        alloc_cmpl_rings: u16 = 26;
        alloc_tx_rings: u16 = 28;
        alloc_rx_rings: u16 = 30;
        alloc_vnics: u16 = 34;
        alloc_stat_ctx: u16 = 70;
        alloc_msix: u16 = 72;
    }

    pub struct FuncCfgIn[88] {
        num_msix: u16 = 18;
        /// The flags that ask only whether the numbers could be had.
        assets_test: u16 = 21:5, 11;
        enables: u32 = 24;
        num_rsscos_ctxs: u16 = 32;
        num_cmpl_rings: u16 = 34;
        num_tx_rings: u16 = 36;
        num_rx_rings: u16 = 38;
        num_vnics: u16 = 42;
        num_stat_ctxs: u16 = 44;
        async_event_cr: u16 = 80;
    }

    /// Its periods are in tenths of a second.
    pub struct ErrorRecoveryQcfgOut[208] {
        host: bool = 8:0;
        driver_polling_freq: u32 = 12;
        master_func_wait_period: u32 = 16;
        normal_func_wait_period: u32 = 20;
        master_func_wait_period_after_reset: u32 = 24;
        max_bailout_time_after_reset: u32 = 28;
        fw_health_status_reg: u32 = 32;
        fw_heartbeat_reg: u32 = 36;
        fw_reset_cnt_reg: u32 = 40;
        reset_inprogress_reg: u32 = 44;
        reset_inprogress_reg_mask: u32 = 48;
        reg_array_cnt: u8 = 55;
        reset_reg: u32 = 56;
        reset_reg_val: u32 = 120;
    }

    pub struct EchoResponseIn[24] {
        event_data1: u32 = 16;
        event_data2: u32 = 20;
    }

    pub struct QportcfgOut[168] {
        max_configurable_queues: u8 = 8;
    }

    pub struct NvmDevInfoOut[96] {}

    pub struct LedQcapsOut[48] {
        num_leds: u8 = 8;
    }

    pub struct PhyQcapsOut[40] {
        port_cnt: u8 = 9;
        supported_speeds_force_mode: u16 = 10;
    }

    pub struct PhyQcfgOut[104] {
        link: u8 = 8;
        link_speed: u16 = 10;
        duplex_cfg: u8 = 12;
        pause: u8 = 13;
        support_speeds: u16 = 14;
        force_link_speed: u16 = 16;
        force_pause: u8 = 26;
        module_status: u8 = 27;
        media_type: u8 = 36;
        duplex_state: u8 = 54;
    }

    pub struct PhyCfgIn[64] {
        reset_phy: bool = 16:0;
        force_link_dwn: bool = 17:6;
        enables_force_pause: bool = 21:0;
        force_pause: u8 = 38;
    }

    pub struct PortQstatsIn[40] {
        tx_stat_host_addr: u64 = 24;
        rx_stat_host_addr: u64 = 32;
    }

    pub struct TxPortStats[408] {
        tx_good_frames: u64 = 88;
        tx_total_frames: u64 = 96;
        tx_ucast_frames: u64 = 104;
        tx_mcast_frames: u64 = 112;
        tx_bcast_frames: u64 = 120;
        tx_bytes: u64 = 376;
    }

    pub struct RxPortStats[528] {
        rx_total_frames: u64 = 88;
        rx_ucast_frames: u64 = 96;
        rx_mcast_frames: u64 = 104;
        rx_bcast_frames: u64 = 112;
        rx_ovrsz_frames: u64 = 208;
        rx_good_frames: u64 = 272;
        rx_bytes: u64 = 488;
    }

    pub struct StatCtxAllocIn[32] {
        stats_dma_addr: u64 = 16;
        update_period_ms: u32 = 24;
        roce: bool = 28:0;
    }

    pub struct RingAllocIn[88] {
        nq_ring_id_valid: bool = 16:7;
        ring_type: RingType = 20;
        rx_sop_pad: bool = 22:0;
        page_tbl_addr: u64 = 24;
        page_tbl_depth: u8 = 37;
        length: u32 = 40;
        logical_id: u16 = 44;
        cmpl_ring_id: u16 = 46;
        rx_ring_id: u16 = 52;
        nq_ring_id: u16 = 54;
        cq_handle: u64 = 80;
    }

    pub struct RingIn[24] {
        ring_type: RingType = 16;
        ring_id: u16 = 18;
    }

    pub struct RingGrpAllocIn[24] {
        cr: u16 = 16;
        rr: u16 = 18;
        ar: u16 = 20;
    }

    pub struct VnicQcapsOut[24] {
        vlan_strip_cap: bool = 12:1;
    }

    pub struct VnicCfgIn[48] {
        vlan_strip_mode: bool = 16:1;
        enables_dflt_ring_grp: bool = 20:0;
        vnic_id: u16 = 24;
        dflt_ring_grp: u16 = 26;
        mru: u16 = 34;
        default_rx_ring_id: u16 = 36;
        default_cmpl_ring_id: u16 = 38;
    }

    pub struct FilterAllocIn[96] {
        l2_addr: MacAddress = 24;
        dst_id: u16 = 78;
    }

    pub struct SetRxMaskIn[56] {
        vnic_id: u32 = 16;
        mcast: bool = 20:1;
        all_mcast: bool = 20:2;
        bcast: bool = 20:3;
        promiscuous: bool = 20:4;
        mc_tbl_addr: u64 = 24;
        num_mc_entries: u32 = 32;
    }

    pub struct TunnelPortIn[24] {
        tunnel_type: TunnelType = 16;
        /// In network order. Freeing gives the id here instead.
        tunnel_dst_port_val: [u8; 2] = 18;
    }
}
