//! The Ethernet firmware's commands: which there are, and who carries each out.

use firmware_model::{Context, commands};

use super::{create, destroy, limits, statistics, with_id};
use crate::defs::*;
use crate::{NetXtreme, health};

/// For an optional feature that the card lacks, and that the driver asks after in any case.
fn unsupported() -> Outcome {
    Err(Reason::UnknownCommand.into())
}

fn with_flags(flags: u32) -> Outcome {
    Ok(FlagsOut::default().with_flags(flags).into())
}

const IF_CHANGE_SUPPORTED: u32 = 1 << 0;
const HOT_FW_RESET_DONE: u32 = 1 << 1;

commands! {
    |card: &mut NetXtreme, cx: &mut Context; _rest|
    VER_GET = 0x00 (_: Request) -> VerGetOut => limits::ver_get(cx, card.hca.chip),
    FUNC_ECHO_RESPONSE = 0x0b (_: EchoResponseIn) => done(),
    ERROR_RECOVERY_QCFG = 0x0c (_: Request) -> ErrorRecoveryQcfgOut => health::describe_recovery(),
    FUNC_DRV_IF_CHANGE = 0x0d (_: Request) -> FlagsOut => with_flags(u32::from(card.health.has_rebooted) * HOT_FW_RESET_DONE),
    FUNC_RESET = 0x11 (_: Request) => card.func_reset(cx),
    FUNC_QCAPS = 0x15 (_: Request) -> FuncQcapsOut => card.func_qcaps(),
    FUNC_QCFG = 0x16 (_: Request) -> FuncQcfgOut => card.func_qcfg(),
    FUNC_CFG = 0x17 (input: FuncCfgIn) => card.func_cfg(cx, &input),
    FUNC_DRV_UNRGTR = 0x1a (_: Request) => card.unregister_driver(cx),
    FUNC_DRV_RGTR = 0x1d (_: Request) -> FlagsOut => with_flags(IF_CHANGE_SUPPORTED),
    FUNC_RESOURCE_QCAPS = 0x190 (_: Request) -> FuncResourceQcapsOut => limits::resource_qcaps(),
    FW_RESET = 0xc0 (_: Request) => card.fw_reset(cx),
    FW_SET_TIME = 0xc8 (_: Request) => done(),
    NVM_GET_DEV_INFO = 0xfff6 (_: Request) => Ok(NvmDevInfoOut::default().into()),

    PORT_PHY_CFG = 0x20 (input: PhyCfgIn) => card.hca.configure_phy(cx, input),
    PORT_QSTATS = 0x23 (input: PortQstatsIn) => statistics::write_for_port(cx, &card.hca.port.link, input),
    PORT_PHY_QCFG = 0x27 (_: Request) -> PhyQcfgOut => card.hca.query_phy(cx),
    PORT_PHY_QCAPS = 0x2a (_: Request) -> PhyQcapsOut => card.hca.phy_capabilities(),
    PORT_LED_QCAPS = 0x2f (_: Request) -> LedQcapsOut => Ok(LedQcapsOut::default().into()),
    QUEUE_QPORTCFG = 0x30 (_: Request) -> QportcfgOut => Ok(QportcfgOut::default().with_max_configurable_queues(1).into()),

    VNIC_ALLOC = 0x40 (_: Request) -> AllocOut => create(cx, &mut card.hca.ethernet.vnics, ("VNIC", "VNIC_ALLOC"), Default::default()).map(with_id),
    VNIC_FREE = 0x41 (input: FreeIn) => destroy(cx, &mut card.hca.ethernet.vnics, "VNIC", input.id()),
    VNIC_CFG = 0x42 (input: VnicCfgIn) => card.hca.configure_vnic(input),
    VNIC_TPA_CFG = 0x44 (_: Request) => done(),
    VNIC_RSS_CFG = 0x46 (_: Request) => done(),
    VNIC_PLCMODES_CFG = 0x48 (_: Request) => done(),
    VNIC_QCAPS = 0x4a (_: Request) -> VnicQcapsOut => Ok(VnicQcapsOut::default().with_vlan_strip_cap(true).into()),
    VNIC_RSS_COS_LB_CTX_ALLOC = 0x70 (_: Request) -> AllocOut => create(cx, &mut card.hca.ethernet.rss_contexts, ("RSS_CTX", "VNIC_RSS_COS_LB_CTX_ALLOC"), ()).map(with_id),
    VNIC_RSS_COS_LB_CTX_FREE = 0x71 (input: FreeIn) => destroy(cx, &mut card.hca.ethernet.rss_contexts, "RSS_CTX", input.id()),

    RING_ALLOC = 0x50 (input: RingAllocIn) -> AllocOut => card.hca.alloc_ring(cx, input).map(with_id),
    RING_FREE = 0x51 (input: RingIn) => card.hca.free_ring(cx, input.ring_id()),
    RING_CMPL_RING_CFG_AGGINT_PARAMS = 0x53 (_: Request) => done(),
    RING_RESET = 0x5e (input: RingIn) => card.hca.ethernet.reset_group(input),
    RING_GRP_ALLOC = 0x60 (input: RingGrpAllocIn) -> AllocOut => create(cx, &mut card.hca.ethernet.groups, ("RING_GRP", "RING_GRP_ALLOC"), input).map(with_id),
    RING_GRP_FREE = 0x61 (input: FreeIn) => destroy(cx, &mut card.hca.ethernet.groups, "RING_GRP", input.id()),

    CFA_L2_FILTER_ALLOC = 0x90 (input: FilterAllocIn) -> FilterAllocOut => card.hca.ethernet.alloc_filter(cx, input),
    CFA_L2_FILTER_FREE = 0x91 (input: FreeIn) => destroy(cx, &mut card.hca.ethernet.filters, "L2_FILTER", input.id()),
    CFA_L2_SET_RX_MASK = 0x93 (input: SetRxMaskIn) => card.hca.ethernet.set_rx_mask(cx, input),
    TUNNEL_DST_PORT_ALLOC = 0xa1 (input: TunnelPortIn) -> AllocOut => card.hca.ethernet.set_tunnel_port(input, true),
    TUNNEL_DST_PORT_FREE = 0xa2 (input: TunnelPortIn) => card.hca.ethernet.set_tunnel_port(input, false),
    STAT_CTX_ALLOC = 0xb0 (input: StatCtxAllocIn) -> AllocOut => card.hca.alloc_stat_context(cx, input).map(with_id),
    STAT_CTX_FREE = 0xb1 (input: FreeIn) => destroy(cx, &mut card.hca.ethernet.stat_contexts, "STAT_CTX", input.id()),
    STAT_CTX_CLR_STATS = 0xb3 (input: FreeIn) => card.hca.clear_stat_context(input.id().into()),

    QUEUE_DSCP_QCAPS = 0x3b (_: Request) => unsupported(),
    TEMP_MONITOR_QUERY = 0xe0 (_: Request) => unsupported(),
    SELFTEST_QLIST = 0x200 (_: Request) => unsupported(),
    QUEUE_PFCWD_TIMEOUT_QCAPS = 0x261 (_: Request) => unsupported(),
    NVM_GET_VARIABLE = 0xfff1 (_: Request) => unsupported(),
}

impl NetXtreme {
    fn func_reset(&mut self, cx: &mut Context) -> Outcome {
        self.clear();
        self.health.has_rebooted = false;
        cx.driver_started();
        done()
    }

    fn fw_reset(&mut self, cx: &mut Context) -> Outcome {
        self.fall_ill(cx, health::PLANNED_RESET);
        done()
    }

    fn func_cfg(&mut self, cx: &mut Context, input: &FuncCfgIn) -> Outcome {
        const ASYNC_EVENT_CR: u32 = 1 << 14;
        const PRIMARY_AND_ENABLED: u32 = 3;
        self.reserve(input)?;
        if input.enables() & ASYNC_EVENT_CR != 0 {
            let notices = &mut self.hca.notices;
            notices.check(input.async_event_cr())?;
            notices.for_events = input.async_event_cr();
            // This starts the driver's watchdog.
            let event = AsyncEvent::default().with_event_id(EventId::ERROR_RECOVERY);
            notices.raise(cx, event.with_event_data1(PRIMARY_AND_ENABLED));
        }
        done()
    }
}
