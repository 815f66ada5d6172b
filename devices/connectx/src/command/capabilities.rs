//! The card's limits, and the capability pages that advertise them and nothing that does not work.

use std::ops::Range;

use firmware_model::ib::roce;
use firmware_model::keys::Keys;

use super::with_data;
use crate::LinkLayer;
use crate::defs::*;
use crate::memic;

pub const LOG_QPS: u8 = 18;
pub const LOG_MKEYS: u8 = 20;
pub const LOG_EQS: u8 = 6;
/// For CQs, SRQs, domains and the Ethernet objects.
pub const LOG_OBJECTS: u8 = 16;
pub const LOG_WQ_SIZE: u8 = 15;
pub const LOG_CQ_SIZE: u8 = 22;
pub const LOG_EQ_SIZE: u8 = 22;
pub const LOG_RQT_SIZE: u8 = 11;
pub const LOG_KLM_LIST: u8 = 16;
pub const LOG_KSM_LIST: u8 = 20;
pub const LOG_MESSAGE: u8 = 30;
pub const LOG_READS: u8 = 4;
pub const LOG_LSO: u8 = 18;
pub const LOG_GROUPS: u8 = 14;
pub const LOG_TAGS: u8 = 7;
pub const GROUP_MEMBERS: u32 = 240;
pub const COUNTER_SETS: u32 = 256;
pub const LONGEST_SEND_WQE: usize = 1024;
pub const LONGEST_RECEIVE_WQE: usize = 512;
pub const FLOW_TABLE_LEVELS: u8 = 255;
pub const LOG_FLOW_TABLE_SIZE: u8 = 16;
pub const LOG_FLOW_TABLES: u8 = 10;
pub const LOG_FLOW_DESTINATIONS: u8 = 6;
pub const RATE_LIMITS: u16 = 64;
pub const CLOCK_KHZ: u32 = 156_250;

/// The numbers of 2^`log_count` objects. The lowest are reserved, as on the real card: QP 1 is
/// special, and key index 1 would make the key that ends a scatter list.
pub fn numbers(log_count: u8) -> Range<u32> {
    0x40..1 << log_count
}

/// The pages that a driver can change.
pub struct Capabilities {
    link_layer: LinkLayer,
    general: HcaCap,
    atomic: AtomicCap,
}

impl Capabilities {
    pub fn new(link_layer: LinkLayer) -> Self {
        Self {
            link_layer,
            general: general(link_layer),
            atomic: atomic(),
        }
    }

    pub fn query(&self, input: HcaCapIn, has_blueflame: bool) -> Outcome {
        let maximum = Self::new(self.link_layer);
        let pages = if input.current() { self } else { &maximum };
        match input.cap_type() {
            CapType::GENERAL => with_data(&pages.general.with_bf(has_blueflame).0),
            CapType::ATOMIC => with_data(&pages.atomic.0),
            CapType::ODP => with_data(&odp().0),
            CapType::QOS => with_data(&qos().0),
            CapType::DEV_MEM => with_data(&device_memory().0),
            CapType::ETHERNET_OFFLOADS => with_data(&ethernet().0),
            CapType::ROCE => with_data(&roce().0),
            CapType::FLOW_TABLE => with_data(&flow_table().0),
            // The card has nothing of this page, which UCX reads all the same.
            CapType::GENERAL_2 => done(),
            other => Err(Refusal::gap(format!("QUERY_HCA_CAP page {other:?}"))),
        }
    }

    pub fn set(&mut self, input: HcaCapIn, page: &[u8]) -> Outcome {
        match input.cap_type() {
            CapType::GENERAL => {
                let (wanted, most) = (HcaCap::read(page), general(self.link_layer));
                let excesses = [
                    ("log_max_qp", wanted.log_max_qp() > most.log_max_qp()),
                    (
                        "log_max_current_uc_list",
                        wanted.log_max_current_uc_list() > most.log_max_current_uc_list(),
                    ),
                ];
                if let Some((name, _)) = excesses.iter().find(|(_, is_excessive)| *is_excessive) {
                    return Err(Refusal::unadvertised(name));
                }
                require(wanted.log_uar_page_sz() == 0)?;
                self.general.set_log_max_qp(wanted.log_max_qp());
                self.general
                    .set_log_max_current_uc_list(wanted.log_max_current_uc_list());
            }
            CapType::ATOMIC => {
                let mode = AtomicCap::read(page).atomic_req_8b_endianness_mode();
                if mode != HOST_ENDIANNESS {
                    return Err(Refusal::gap("big-endian atomics"));
                }
                self.atomic.set_atomic_req_8b_endianness_mode(mode);
            }
            // All that it could turn on is on.
            CapType::ODP => require(OdpCap::read(page) == odp())?,
            other => {
                return Err(Refusal::gap(format!("SET_HCA_CAP page {other:?}")));
            }
        }
        done()
    }
}

const HOST_ENDIANNESS: u8 = 1;

/// An InfiniBand port leaves `ib_virt` and `vport_counters` clear, so that the driver asks the
/// port's agents for everything.
fn general(link_layer: LinkLayer) -> HcaCap {
    let is_ethernet = link_layer == LinkLayer::Ethernet;
    HcaCap::default()
        .with_port_type(is_ethernet.into())
        .with_pkv(!is_ethernet)
        .with_qkv(!is_ethernet)
        .with_num_ports(1)
        .with_port_module_event(true)
        .with_temp_warn_event(true)
        .with_device_frequency_khz(CLOCK_KHZ)
        .with_device_frequency_mhz(CLOCK_KHZ / 1000)
        // UARs fill 2^5 MiB. The register size places doorbells even with BlueFlame off.
        .with_uar_sz(5)
        .with_log_bf_reg_size(9)
        .with_log_pg_sz(12)
        // Transports.
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_xrc(true)
        .with_dct(true)
        .with_log_max_ra_req_dc(LOG_READS)
        .with_log_max_ra_res_dc(LOG_READS)
        .with_max_wqe_sz_sq_dc(LONGEST_SEND_WQE as u16)
        .with_apm(!is_ethernet)
        .with_rts2rts_qp_udp_sport(is_ethernet)
        .with_roce(is_ethernet)
        .with_atomic(true)
        .with_block_lb_mc(true)
        .with_log_max_qp(LOG_QPS)
        .with_log_max_qp_sz(LOG_WQ_SIZE)
        .with_log_max_msg(LOG_MESSAGE)
        .with_log_max_ra_req_qp(LOG_READS)
        .with_log_max_ra_res_qp(LOG_READS)
        .with_local_ca_ack_delay(16)
        .with_stat_rate_support(1)
        .with_max_wqe_sz_sq(LONGEST_SEND_WQE as u16)
        .with_max_wqe_sz_rq(LONGEST_RECEIVE_WQE as u16)
        .with_log_max_srq(LOG_OBJECTS)
        .with_log_max_rmp(LOG_OBJECTS)
        .with_log_max_srq_sz(LOG_WQ_SIZE)
        .with_log_max_mcg(LOG_GROUPS)
        .with_max_qp_mcg(GROUP_MEMBERS)
        .with_log_max_pd(LOG_OBJECTS)
        .with_log_max_xrcd(LOG_OBJECTS)
        // rdma-core makes a list of tags only on InfiniBand: it connects a QP by LID for it.
        .with_tag_matching(!is_ethernet)
        .with_rndv_offload_rc(!is_ethernet)
        .with_log_tag_matching_list_sz(LOG_TAGS)
        .with_log_max_xrq(LOG_OBJECTS)
        // Completions and events.
        .with_log_max_cq(LOG_OBJECTS)
        .with_log_max_cq_sz(LOG_CQ_SIZE)
        .with_cqe_version(1)
        .with_cq_oi(true)
        .with_cq_resize(true)
        .with_cq_moderation(true)
        .with_sctr_data_cqe(true)
        .with_cqe_128_always(true)
        .with_cqe_compression(true)
        .with_cqe_compression_128(true)
        .with_cqe_compression_max_num(64)
        .with_log_max_eq(LOG_EQS)
        .with_log_max_eq_sz(LOG_EQ_SIZE)
        // Keys.
        .with_log_max_mkey(LOG_MKEYS)
        .with_log_max_mrw_sz(64)
        .with_log_max_klm_list_size(LOG_KLM_LIST)
        .with_max_indirection(Keys::MOST_INDIRECTION)
        .with_umr_extended_translation_offset(true)
        .with_imaicl(true)
        .with_pg(true)
        .with_fixed_buffer_size(true)
        .with_null_mkey(true)
        .with_sho(true)
        .with_log_max_bsf_list_size(2)
        .with_sigerr_cqe(true)
        .with_sigerr_domain_and_sig_type(true)
        .with_drain_sigerr(true)
        .with_device_memory(true)
        // DEVX.
        .with_log_max_uctx(LOG_OBJECTS - 1)
        .with_log_max_umem(LOG_OBJECTS)
        // Counters.
        .with_vport_counters(is_ethernet)
        .with_cc_query_allowed(is_ethernet)
        .with_out_of_seq_cnt(true)
        .with_retransmission_q_counters(true)
        .with_modify_rq_counter_set_id(true)
        .with_max_qp_cnt(COUNTER_SETS as u16 - 1)
        // Ethernet.
        .with_eth_net_offloads(is_ethernet)
        .with_nic_flow_table(is_ethernet)
        .with_qos(is_ethernet)
        .with_max_flow_counter_15_0(if is_ethernet { u16::MAX } else { 0 })
        .with_max_tc(1)
        .with_log_max_transport_domain(LOG_OBJECTS)
        .with_log_max_sq(LOG_OBJECTS)
        .with_log_max_rq(LOG_OBJECTS)
        .with_log_max_tir(LOG_OBJECTS)
        .with_log_max_tis(LOG_OBJECTS)
        .with_log_max_rqt(LOG_OBJECTS)
        .with_log_max_rqt_size(LOG_RQT_SIZE)
        .with_log_max_wq_sz(LOG_WQ_SIZE)
        .with_log_max_vlan_list(12)
        .with_log_max_current_uc_list(7)
        .with_log_max_current_mc_list(11)
}

fn atomic() -> AtomicCap {
    const PLAIN_AND_MASKED: u16 = 0b1111;
    /// A bit for each size in bytes.
    const SIZES: u16 = 4 | 8;
    AtomicCap::default()
        .with_supported_atomic_req_8b_endianness_mode_1(true)
        .with_atomic_operations(PLAIN_AND_MASKED)
        .with_atomic_size_qp(SIZES)
        .with_atomic_size_dc(SIZES)
}

fn odp() -> OdpCap {
    let sends = OdpOperations::default().with_send(true);
    let shared = (sends.with_rdma_write(true).with_rdma_read(true))
        .with_atomic(true)
        .with_srq_receive(true);
    OdpCap::default()
        .with_rc_odp_caps(shared.with_receive(true))
        .with_ud_odp_caps(sends)
        .with_xrc_odp_caps(shared)
        .with_dc_odp_caps(shared)
}

fn qos() -> QosCap {
    const LINE_RATE_KBPS: u32 = 100_000_000;
    QosCap::default()
        .with_packet_pacing(true)
        .with_packet_pacing_uid(true)
        // There are no meters, but rdma-core's tests read their register before they ask.
        .with_flow_meter_reg_id(1 << 2)
        .with_packet_pacing_min_rate(1)
        .with_packet_pacing_max_rate(LINE_RATE_KBPS)
        .with_packet_pacing_rate_table_size(RATE_LIMITS)
}

fn device_memory() -> DeviceMemCap {
    DeviceMemCap::default()
        .with_memic(true)
        .with_log_min_memic_alloc_size(6)
        // Above 64 bytes: each allocation starts a page.
        .with_log_max_memic_addr_alignment(6)
        .with_memic_bar_start_addr(memic::WINDOW.start)
        .with_memic_bar_size(memic::WINDOW_SIZE as u32)
        .with_max_memic_size(memic::SIZE)
}

fn ethernet() -> EthernetCap {
    const NO_INLINE_HEADER_NEEDED: u8 = 2;
    EthernetCap::default()
        .with_csum_cap(true)
        .with_vlan_cap(true)
        .with_wqe_vlan_insert(true)
        .with_self_lb_en_modifiable(true)
        .with_max_lso_cap(LOG_LSO)
        .with_wqe_inline_mode(NO_INLINE_HEADER_NEEDED)
        .with_rss_ind_tbl_cap(LOG_RQT_SIZE)
}

fn roce() -> RoceCap {
    const IPV4_AND_IPV6: u8 = 0b110;
    const V1_AND_V2: u8 = 0b101;
    RoceCap::default()
        .with_l3_type(IPV4_AND_IPV6)
        .with_roce_version(V1_AND_V2)
        .with_sw_r_roce_src_udp_port(true)
        .with_r_roce_dest_udp_port(roce::UDP_PORT)
        .with_r_roce_min_src_udp_port(0xc000)
        .with_r_roce_max_src_udp_port(0xffff)
        .with_roce_address_table_size(256)
}

fn flow_table() -> FlowTableCap {
    let properties = FlowTableProperties::default()
        .with_ft_support(true)
        .with_flow_counter(true)
        .with_flow_modify_en(true)
        .with_modify_root(true)
        .with_identified_miss_table_mode(true)
        .with_flow_table_modify(true)
        .with_outer_ip_version(true)
        .with_max_ft_level(FLOW_TABLE_LEVELS - 1)
        .with_log_max_ft_size(LOG_FLOW_TABLE_SIZE)
        .with_log_max_ft_num(LOG_FLOW_TABLES)
        .with_log_max_destination(LOG_FLOW_DESTINATIONS)
        .with_log_max_flow(LOG_FLOW_TABLE_SIZE);
    FlowTableCap::default().with_nic_receive(properties)
}
