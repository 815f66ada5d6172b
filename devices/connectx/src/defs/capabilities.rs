//! The pages of QUERY_HCA_CAP (`mlx5_ifc.h`).

use firmware_model::{codes, layout};

codes! {
    pub enum CapType: u16 {
        GENERAL = 0,
        ETHERNET_OFFLOADS = 1,
        ODP = 2,
        ATOMIC = 3,
        ROCE = 4,
        FLOW_TABLE = 7,
        QOS = 0xc,
        DEV_MEM = 0xf,
        GENERAL_2 = 0x20,
    }
}

layout! {
    pub struct HcaCap[0x800] {
        log_max_srq_sz: u8 = 0x80;
        log_max_qp_sz: u8 = 0x88;
        log_max_qp: u8 = 0x9b, 5;
        log_max_srq: u8 = 0xab, 5;
        log_max_cq_sz: u8 = 0xc8;
        log_max_cq: u8 = 0xdb, 5;
        log_max_eq_sz: u8 = 0xe0;
        log_max_mkey: u8 = 0xea, 6;
        log_max_eq: u8 = 0xfc, 4;
        max_indirection: u8 = 0x100;
        fixed_buffer_size: bool = 0x108;
        log_max_mrw_sz: u8 = 0x109, 7;
        log_max_bsf_list_size: u8 = 0x112, 6;
        umr_extended_translation_offset: bool = 0x118;
        null_mkey: bool = 0x119;
        log_max_klm_list_size: u8 = 0x11a, 6;
        log_max_ra_req_dc: u8 = 0x12a, 6;
        log_max_ra_res_dc: u8 = 0x13a, 6;
        log_max_ra_req_qp: u8 = 0x14a, 6;
        rts2rts_qp_udp_sport: bool = 0x151;
        log_max_ra_res_qp: u8 = 0x15a, 6;
        cc_query_allowed: bool = 0x161;
        out_of_seq_cnt: bool = 0x180;
        vport_counters: bool = 0x181;
        retransmission_q_counters: bool = 0x182;
        modify_rq_counter_set_id: bool = 0x184;
        max_qp_cnt: u16 = 0x186, 10;
        pkey_table_size: u16 = 0x190;
        nic_flow_table: bool = 0x1a6;
        device_memory: bool = 0x1a8;
        local_ca_ack_delay: u8 = 0x1ab, 5;
        port_module_event: bool = 0x1b0;
        port_type: u8 = 0x1b6, 2;
        num_ports: u8 = 0x1b8;
        log_max_msg: u8 = 0x1c3, 5;
        max_tc: u8 = 0x1cc, 4;
        temp_warn_event: bool = 0x1d0;
        stat_rate_support: u16 = 0x1e0;
        cqe_version: u8 = 0x1fc, 4;
        drain_sigerr: bool = 0x20f;
        sigerr_cqe: bool = 0x212;
        sctr_data_cqe: bool = 0x215;
        sho: bool = 0x217;
        dct: bool = 0x21a;
        qos: bool = 0x21b;
        eth_net_offloads: bool = 0x21c;
        roce: bool = 0x21d;
        atomic: bool = 0x21e;
        cq_oi: bool = 0x220;
        cq_resize: bool = 0x221;
        cq_moderation: bool = 0x222;
        pg: bool = 0x227;
        block_lb_mc: bool = 0x228;
        apm: bool = 0x22e;
        imaicl: bool = 0x231;
        qkv: bool = 0x236;
        pkv: bool = 0x237;
        xrc: bool = 0x23c;
        ud: bool = 0x23d;
        uc: bool = 0x23e;
        rc: bool = 0x23f;
        uar_sz: u8 = 0x24a, 6;
        log_pg_sz: u8 = 0x258;
        bf: bool = 0x260;
        log_bf_reg_size: u8 = 0x26b, 5;
        max_wqe_sz_sq: u16 = 0x290;
        max_wqe_sz_rq: u16 = 0x2b0;
        max_wqe_sz_sq_dc: u16 = 0x2d0;
        max_qp_mcg: u32 = 0x2e7, 25;
        log_max_mcg: u8 = 0x318;
        log_max_transport_domain: u8 = 0x323, 5;
        log_max_pd: u8 = 0x32b, 5;
        log_max_xrcd: u8 = 0x33b, 5;
        max_flow_counter_15_0: u16 = 0x350;
        log_max_rq: u8 = 0x363, 5;
        log_max_sq: u8 = 0x36b, 5;
        tag_matching: bool = 0x5f0;
        rndv_offload_rc: bool = 0x5f1;
        log_tag_matching_list_sz: u8 = 0x5f3, 5;
        log_max_xrq: u8 = 0x5fb, 5;
        log_max_tir: u8 = 0x373, 5;
        log_max_tis: u8 = 0x37b, 5;
        log_max_rmp: u8 = 0x383, 5;
        log_max_rqt: u8 = 0x38b, 5;
        log_max_rqt_size: u8 = 0x393, 5;
        log_max_wq_sz: u8 = 0x3db, 5;
        log_max_vlan_list: u8 = 0x3eb, 5;
        log_max_current_mc_list: u8 = 0x3f3, 5;
        log_max_current_uc_list: u8 = 0x3fb, 5;
        log_max_uctx: u8 = 0x463, 5;
        log_max_umem: u8 = 0x46b, 5;
        sigerr_domain_and_sig_type: bool = 0x480;
        log_uar_page_sz: u16 = 0x490;
        device_frequency_mhz: u32 = 0x4c0;
        device_frequency_khz: u32 = 0x4e0;
        cqe_128_always: bool = 0x5bd;
        cqe_compression_128: bool = 0x5be;
        cqe_compression: bool = 0x5bf;
        cqe_compression_max_num: u16 = 0x5d0;
    }

    pub struct EthernetCap[0x40] {
        csum_cap: bool = 0x0;
        vlan_cap: bool = 0x1;
        wqe_vlan_insert: bool = 0x7;
        self_lb_en_modifiable: bool = 0x8;
        max_lso_cap: u8 = 0xb, 5;
        wqe_inline_mode: u8 = 0x12, 2;
        rss_ind_tbl_cap: u8 = 0x14, 4;
    }

    pub struct AtomicCap[0x100] {
        atomic_req_8b_endianness_mode: u8 = 0x40, 2;
        supported_atomic_req_8b_endianness_mode_1: bool = 0x46;
        atomic_operations: u16 = 0x90;
        atomic_size_qp: u16 = 0xb0;
        atomic_size_dc: u16 = 0xd0;
    }

    /// What may meet an absent page, on one transport.
    pub struct OdpOperations[0x20] {
        send: bool = 0x0;
        receive: bool = 0x1;
        rdma_write: bool = 0x2;
        rdma_read: bool = 0x3;
        atomic: bool = 0x4;
        srq_receive: bool = 0x5;
    }

    pub struct OdpCap[0x200] {
        rc_odp_caps: OdpOperations = 0x80;
        ud_odp_caps: OdpOperations = 0xc0;
        xrc_odp_caps: OdpOperations = 0xe0;
        dc_odp_caps: OdpOperations = 0x100;
    }

    pub struct QosCap[0x100] {
        packet_pacing: bool = 0x0;
        packet_pacing_uid: bool = 0xb;
        flow_meter_reg_id: u8 = 0x18;
        packet_pacing_max_rate: u32 = 0x40;
        packet_pacing_min_rate: u32 = 0x60;
        packet_pacing_rate_table_size: u16 = 0x90;
    }

    pub struct DeviceMemCap[0x100] {
        memic: bool = 0x0;
        log_min_memic_alloc_size: u8 = 0x2b, 5;
        log_max_memic_addr_alignment: u8 = 0x38;
        memic_bar_start_addr: u64 = 0x40;
        memic_bar_size: u32 = 0x80;
        max_memic_size: u32 = 0xa0;
    }

    pub struct RoceCap[0x100] {
        sw_r_roce_src_udp_port: bool = 0x4;
        l3_type: u8 = 0x8c, 4;
        roce_version: u8 = 0x98;
        r_roce_dest_udp_port: u16 = 0xb0;
        r_roce_max_src_udp_port: u16 = 0xc0;
        r_roce_min_src_udp_port: u16 = 0xd0;
        roce_address_table_size: u16 = 0xf0;
    }

    pub struct FlowTableProperties[0x200] {
        ft_support: bool = 0x0;
        flow_counter: bool = 0x2;
        flow_modify_en: bool = 0x3;
        modify_root: bool = 0x4;
        identified_miss_table_mode: bool = 0x5;
        flow_table_modify: bool = 0x6;
        log_max_ft_size: u8 = 0x22, 6;
        max_ft_level: u8 = 0x38;
        log_max_ft_num: u8 = 0x78;
        log_max_flow_counter: u8 = 0x90;
        log_max_destination: u8 = 0x98;
        log_max_flow: u8 = 0xb8;
        outer_ip_version: bool = 0x103;
    }

    pub struct FlowTableCap[0x400] {
        nic_receive: FlowTableProperties = 0x200;
    }
}
