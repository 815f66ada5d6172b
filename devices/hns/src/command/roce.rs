//! The RoCE firmware's commands: which there are, and who carries each out.

use firmware_model::{Context, commands};

use super::channels::Request;
use super::limits;
use super::nic::words;
use crate::Hns;
use crate::defs::*;

commands! {
    |card: &mut Hns, cx: &mut Context, request: &Request; _rest|
    QUERY_HW_VER = 0x8000 (_: Data) -> HardwareVersion => card.start_roce(cx),
    HNS_QUERY_FW_VER = 0x0001 (_: Data) -> Data => words(limits::FIRMWARE_VERSION, 0),
    QUERY_PF_RES = 0x8400 (_: Data) -> Resources => limits::roce_resources(),
    QUERY_PF_TIMER_RES = 0x8406 (_: Data) -> TimerResources => Ok(TimerResources::default().with_qpc_item_num(1).with_cqc_item_num(1).into()),
    // The number of functions, and that of the port.
    QUERY_FUNC_INFO = 0x8407 (_: Data) -> Data => words(1, 0),
    QUERY_PF_CAPS_NUM = 0x8408 (_: Data) -> Capabilities => limits::capabilities(cx, card.revision()),
    QUERY_COUNTER = 0x8206 (_: Data) => card.roce_statistics(cx.congestion()),
    FUNC_CLEAR = 0x8508 (_: Data) -> FunctionClear => card.clear_function(cx),

    CFG_SGID_TB = 0x8500 (entry: SgidEntry) => card.hca.set_gid(entry),
    CFG_SMAC_TB = 0x8501 (entry: SmacEntry) => card.hca.set_mac(entry.smac()),
    CFG_GMV_TBL = 0x850f (entry: GmvEntry) => card.hca.set_address(entry),

    POST_MB = 0x8504 (post: PostMailbox) => card.post_mailbox(cx, post),
    QUERY_MB_ST = 0x8505 (_: Data) -> MailboxState => Ok(card.channels.mailbox.into()),

    // These only read back. They lay out memory that the model does not need, or serve virtual functions.
    CFG_GLOBAL_PARAM = 0x8001 (_: Data) => card.channels.keep(request),
    ALLOC_VF_RES = 0x8401 (_: Data) => card.channels.keep(request),
    CFG_EXT_LLM = 0x8403 (_: Data) => card.channels.keep(request),
    CFG_ENTRY_SIZE = 0x8409 (_: Data) => card.channels.keep(request),
    CFG_BT_ATTR = 0x8506 (_: Data) => card.channels.keep(request),
    CLEAR_EXTDB_LIST_INFO = 0x850d (_: Data) => card.channels.keep(request),
    CFG_GMV_BT = 0x8510 (_: Data) => card.channels.keep(request),
    HNS_SWITCH_PARAMETER_CFG = 0x1033 (_: Data) => card.channels.keep(request),
}

impl Hns {
    /// This is a driver's first command.
    fn start_roce(&mut self, cx: &mut Context) -> Outcome {
        self.clear_roce();
        self.hca.is_on = true;
        cx.driver_started();
        limits::hardware_version(self.revision())
    }

    /// The driver sends nothing after this, so it leaves its event queues to it.
    fn clear_function(&mut self, cx: &mut Context) -> Outcome {
        cx.collect_leaks(|id| id.kind != "EQ");
        self.clear_roce();
        cx.objects_lost();
        Ok(FunctionClear::default().with_done(true).into())
    }
}
