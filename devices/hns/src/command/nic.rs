//! The NIC firmware's commands: which there are, and who carries each out.

use firmware_model::{Context, commands};

use super::channels::Request;
use super::{limits, statistics};
use crate::Hns;
use crate::defs::*;
use crate::health::query_or_clear;

commands! {
    |card: &mut Hns, cx: &mut Context, request: &Request; _rest|
    QUERY_FW_VER = 0x0001 (_: Data) -> Version => Ok(Version::default().with_firmware(limits::FIRMWARE_VERSION).with_pause(true).into()),
    CFG_RST_TRIGGER = 0x0020 (input: ResetTrigger) => card.trigger_reset(input),
    QUERY_FUNC_STATUS = 0x0022 (_: Data) -> FunctionStatus => Ok(FunctionStatus::default().with_pf_state(READY_AND_MAIN).into()),
    QUERY_PF_RSRC = 0x0023 (_: Data) -> PfResources => limits::nic_resources(),
    GET_CFG_PARAM = 0x0025 (_: Data) -> Configuration => limits::configuration(card.mac),
    QUERY_VF_RST_RDY = 0x0027 (_: Data) -> Data => words(true.into(), 0),
    // Zeros leave each limit at the driver's default.
    QUERY_DEV_SPECS = 0x0050 (_: Data) -> Data => words(0, 0),
    // `ethtool -i` asks this, to learn whether there is a register dump.
    QUERY_REG_NUM = 0x0040 (_: Data) => Err(Reason::UnknownCommand.into()),
    CLEAR_HW_RESOURCE = 0x700b (_: Data) => card.clear_filters(),
    IMP_COMPAT_CFG = 0x701a (input: Compatibility) => set(&mut card.health.reports, input),

    CONFIG_MAC_MODE = 0x0301 (input: MacMode) => card.configure_mac(request, input),
    QUERY_LINK_STATUS = 0x0307 (_: Data) -> Data => words((card.port().link.up && cx.has_cable()).into(), 0),
    CONFIG_MAX_FRM_SIZE = 0x0308 (input: FrameSize) => set(&mut card.port().link.mtu, input.max_frm_size()),
    COMMON_LOOPBACK = 0x0315 (input: Loopback) -> Loopback => configure_loopback(input),
    GET_SFP_INFO = 0x7104 (_: Data) -> Data => words(limits::SPEED_MBITS, 0),
    // Whether a module is present.
    GET_SFP_EXIST = 0x7101 (_: Data) -> Data => words(false.into(), 0),

    CFG_COM_TQP_QUEUE = 0x0b20 (input: QueueEnable) => card.ethernet.configure_queue(cx, input),
    ADD_RING_TO_VECTOR = 0x1503 (input: VectorChain) => require(u16::from(input.int_vector_id()) == limits::QUEUE_VECTOR).and_then(|()| done()),
    MAC_VLAN_ADD = 0x1000 (entry: MacEntry) -> MacEntry => card.filters.look_up_or_add(entry, request.header.is_read()),
    MAC_VLAN_REMOVE = 0x1001 (entry: MacEntry) -> MacEntry => card.filters.remove(entry),
    CFG_PROMISC_MODE = 0x0e01 (input: Promiscuity) => set(&mut card.filters.promiscuity, input),
    VLAN_FILTER_CTRL = 0x1100 (input: VlanControl) => card.filters.control_vlans(input, request.header.is_read()),
    VLAN_FILTER_PF_CFG = 0x1101 (input: PortVlans) => card.filters.set_port_vlans(input),
    VLAN_FILTER_VF_CFG = 0x1102 (input: FunctionVlan) => card.filters.set_function_vlan(input),
    VLAN_PORT_RX_CFG = 0x0f02 (input: VlanStripping) => set(&mut card.ethernet.strips_tags, input.rem_tag2_en()),

    QUERY_MAC_REG_NUM = 0x0033 (_: Data) -> Data => words(statistics::MAC_COUNTERS as u32, 0),
    STATS_MAC_ALL = 0x0034 (_: Data) => card.mac_statistics(),
    QUERY_TX_STATS = 0x0b03 (_: Data) -> Data => words(0, std::mem::take(&mut card.ethernet.sent)),
    QUERY_RX_STATS = 0x0b13 (_: Data) -> Data => words(0, std::mem::take(&mut card.ethernet.received)),

    QUERY_RAS_INT_STS_BD_NUM = 0x1510 (_: Data) -> Data => words(MAIN_ERROR_DESCRIPTORS, OWN_ERROR_DESCRIPTORS),
    QUERY_CLEAR_MPF_RAS_INT = 0x1511 (_: Data) -> ErrorSources => query_or_clear(&mut card.health.ras_errors, request.header.is_read()),
    QUERY_CLEAR_PF_RAS_INT = 0x1512 (_: Data) -> Data => words(0, 0),
    QUERY_MSIX_INT_STS_BD_NUM = 0x1513 (_: Data) -> Data => words(MAIN_ERROR_DESCRIPTORS, OWN_ERROR_DESCRIPTORS),
    QUERY_CLEAR_ALL_MPF_MSIX_INT = 0x1514 (_: Data) -> ErrorSources => query_or_clear(&mut card.health.msix_errors, request.header.is_read()),
    QUERY_CLEAR_ALL_PF_MSIX_INT = 0x1515 (_: Data) -> Data => words(0, 0),
    QUERY_CLEAR_ROCEE_RAS_INT = 0x1581 (_: Data) -> RoceErrors => query_or_clear(&mut card.health.roce_errors, request.header.is_read()),
    // The details of errors, of which the model has none.
    ROCEE_PF_RAS_INT_CMD = 0x1584 (_: Data) -> Data => words(0, 0),
    QUERY_ROCEE_ECC_RAS_INFO_CMD = 0x1585 (_: Data) -> Data => words(0, 0),
    QUERY_ROCEE_AXI_RAS_INFO_CMD = 0x1586 (_: Data) -> Data => words(0, 0),
    QUERY_MAC_TNL_INT = 0x0310 (_: Data) -> Data => words(0, 0),

    // The rest only read back. These are for virtual functions, and for more than one queue.
    GBL_RST_STATUS = 0x0021 (_: Data) => card.channels.keep(request),
    PF_RST_DONE = 0x0026 (_: Data) => card.channels.keep(request),
    SET_TQP_MAP = 0x0a01 (_: Data) => card.channels.keep(request),
    DEL_RING_TO_VECTOR = 0x1504 (_: Data) => card.channels.keep(request),
    RSS_GENERIC_CONFIG = 0x0d01 (_: Data) => card.channels.keep(request),
    RSS_INPUT_TUPLE = 0x0d02 (_: Data) => card.channels.keep(request),
    RSS_INDIR_TABLE = 0x0d07 (_: Data) => card.channels.keep(request),
    RSS_TC_MODE = 0x0d08 (_: Data) => card.channels.keep(request),
    FD_MODE_CTRL = 0x1200 (_: Data) => card.channels.keep(request),
    FD_GET_ALLOCATION = 0x1201 (_: Data) => card.channels.keep(request),
    FD_KEY_CONFIG = 0x1202 (_: Data) => card.channels.keep(request),
    FD_USER_DEF_OP = 0x1207 (_: Data) => card.channels.keep(request),
    MAC_VLAN_SWITCH_PARAM = 0x1033 (_: Data) => card.channels.keep(request),
    // These ask for what the model does in any case, or may decline.
    CONFIG_SPEED_DUP = 0x0309 (_: Data) => card.channels.keep(request),
    TSO_GENERIC_CONFIG = 0x0c01 (_: Data) => card.channels.keep(request),
    GRO_GENERIC_CONFIG = 0x0c10 (_: Data) => card.channels.keep(request),
    VLAN_PORT_TX_CFG = 0x0f01 (_: Data) => card.channels.keep(request),
    MAC_VLAN_TYPE_ID = 0x1002 (_: Data) => card.channels.keep(request),
    MAC_VLAN_INSERT = 0x1003 (_: Data) => card.channels.keep(request),
    MAC_VLAN_ALLOCATE = 0x1004 (_: Data) => card.channels.keep(request),
    MAC_ETHTYPE_ADD = 0x1010 (_: Data) => card.channels.keep(request),
    // Pause frames, the scheduler and the packet buffer.
    CFG_MAC_PAUSE_EN = 0x0701 (_: Data) => card.channels.keep(request),
    CFG_PFC_PAUSE_EN = 0x0702 (_: Data) => card.channels.keep(request),
    CFG_MAC_PARA = 0x0703 (_: Data) => card.channels.keep(request),
    CFG_PAUSE_STORM_PARA = 0x7019 (input: PauseStorm) => card.channels.keep_for(input.dir(), request),
    PRI_TO_TC_MAPPING = 0x0709 (_: Data) => card.channels.keep(request),
    TM_PG_TO_PRI_LINK = 0x0804 (_: Data) => card.channels.keep(request),
    TM_QS_TO_PRI_LINK = 0x0805 (_: Data) => card.channels.keep(request),
    TM_NQ_TO_QS_LINK = 0x0806 (_: Data) => card.channels.keep(request),
    TM_PG_WEIGHT = 0x0809 (_: Data) => card.channels.keep(request),
    TM_QS_WEIGHT = 0x080a (_: Data) => card.channels.keep(request),
    TM_PRI_WEIGHT = 0x080b (_: Data) => card.channels.keep(request),
    TM_PRI_C_SHAPPING = 0x080c (_: Data) => card.channels.keep(request),
    TM_PRI_P_SHAPPING = 0x080d (_: Data) => card.channels.keep(request),
    TM_PG_C_SHAPPING = 0x080e (_: Data) => card.channels.keep(request),
    TM_PG_P_SHAPPING = 0x080f (_: Data) => card.channels.keep(request),
    TM_PORT_SHAPPING = 0x0810 (_: Data) => card.channels.keep(request),
    TM_PG_SCH_MODE_CFG = 0x0812 (_: Data) => card.channels.keep(request),
    TM_PRI_SCH_MODE_CFG = 0x0813 (_: Data) => card.channels.keep(request),
    TM_QS_SCH_MODE_CFG = 0x0814 (_: Data) => card.channels.keep(request),
    TM_BP_TO_QSET_MAPPING = 0x0815 (_: Data) => card.channels.keep(request),
    ETS_TC_WEIGHT = 0x0843 (_: Data) => card.channels.keep(request),
    TX_BUFF_ALLOC = 0x0901 (_: Data) => card.channels.keep(request),
    RX_PRIV_BUFF_ALLOC = 0x0902 (_: Data) => card.channels.keep(request),
    RX_PRIV_WL_ALLOC = 0x0903 (_: Data) => card.channels.keep(request),
    RX_COM_THRD_ALLOC = 0x0904 (_: Data) => card.channels.keep(request),
    RX_COM_WL_ALLOC = 0x0905 (_: Data) => card.channels.keep(request),
    // The enables of error interrupts, which come only by a rule.
    MAC_COMMON_INT_EN = 0x030e (_: Data) => card.channels.keep(request),
    MAC_TNL_INT_EN = 0x0311 (_: Data) => card.channels.keep(request),
    TM_SCH_ECC_INT_EN = 0x0829 (_: Data) => card.channels.keep(request),
    SSU_ECC_INT_CMD = 0x0989 (_: Data) => card.channels.keep(request),
    SSU_COMMON_INT_CMD = 0x098c (_: Data) => card.channels.keep(request),
    PPU_MPF_ECC_INT_CMD = 0x0b40 (_: Data) => card.channels.keep(request),
    PPU_MPF_OTHER_INT_CMD = 0x0b41 (_: Data) => card.channels.keep(request),
    PPU_PF_OTHER_INT_CMD = 0x0b42 (_: Data) => card.channels.keep(request),
    COMMON_ECC_INT_CFG = 0x1505 (_: Data) => card.channels.keep(request),
    CONFIG_ROCEE_RAS_INT_EN = 0x1580 (_: Data) => card.channels.keep(request),
    IGU_EGU_TNL_INT_EN = 0x1803 (_: Data) => card.channels.keep(request),
    IGU_COMMON_INT_EN = 0x1806 (_: Data) => card.channels.keep(request),
    TM_QCN_MEM_INT_CFG = 0x1a14 (_: Data) => card.channels.keep(request),
    PPP_CMD0_INT_CMD = 0x2100 (_: Data) => card.channels.keep(request),
    PPP_CMD1_INT_CMD = 0x2101 (_: Data) => card.channels.keep(request),
    NCSI_INT_EN = 0x2401 (_: Data) => card.channels.keep(request),
}

const READY_AND_MAIN: u8 = 3;
const MAIN_ERROR_DESCRIPTORS: u32 = 10;
const OWN_ERROR_DESCRIPTORS: u32 = 4;

pub(super) fn words(first: u32, second: u32) -> Outcome {
    Ok(Data::default().with_data0(first).with_data1(second).into())
}

fn set<T>(setting: &mut T, value: T) -> Outcome {
    *setting = value;
    done()
}

fn configure_loopback(input: Loopback) -> Outcome {
    const DONE_AND_SUCCEEDED: u8 = 3;
    if input.enable() != 0 {
        return Err(Refusal::gap("loopback self-tests"));
    }
    Ok(input.with_result(DONE_AND_SUCCEEDED).into())
}

impl Hns {
    fn clear_filters(&mut self) -> Outcome {
        set(&mut self.filters, Default::default())
    }

    fn configure_mac(&mut self, request: &Request, mode: MacMode) -> Outcome {
        if !request.header.is_read() {
            self.port().link.up = mode.tx_en() && mode.rx_en();
        }
        self.channels.keep(request)
    }
}
