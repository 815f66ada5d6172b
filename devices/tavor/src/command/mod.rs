//! The firmware's commands: which there are, and who carries each out.

mod channel;
pub mod firmware;
pub mod limits;
pub mod memory;
pub mod multicast;
pub mod objects;

use firmware_model::ib::Transition;
use firmware_model::{Context, commands};

pub use channel::{Command, CommandRegister, Reply, samples};

use crate::defs::*;
use crate::{Generation, InfiniHost};

commands! {
    |card: &mut InfiniHost, cx: &mut Context, hcr: &Hcr; list|
    SYS_EN = 0x1 (_: NoMailbox) => card.only_on(Generation::Tavor)?.firmware.enable(),
    SYS_DIS = 0x2 (_: NoMailbox) => card.only_on(Generation::Tavor)?.firmware.stop(),
    QUERY_DEV_LIM = 0x3 (_: NoMailbox) -> DevLim => Ok(limits::device_limits().into()),
    QUERY_FW = 0x4 (_: NoMailbox) -> QueryFwOut => Ok(firmware::describe(card.hca.generation).into()),
    QUERY_DDR = 0x5 (_: NoMailbox) -> QueryDdrOut => card.only_on(Generation::Tavor).map(|_| firmware::describe_ddr().into()),
    QUERY_ADAPTER = 0x6 (_: NoMailbox) -> QueryAdapterOut => Ok(firmware::describe_adapter(card.hca.generation).into()),
    INIT_HCA = 0x7 (input: InitHcaIn) => card.init(&input),
    CLOSE_HCA = 0x8 (_: NoMailbox) => card.close(cx),
    NOP = 0x31 (_: NoMailbox) => done(),

    RUN_FW = 0xff6 (_: NoMailbox) => card.only_on(Generation::Arbel)?.firmware.run(),
    ENABLE_LAM = 0xff8 (_: NoMailbox) => card.only_on(Generation::Arbel).and(Err(Status::LAM_NOT_PRE.into())),
    UNMAP_ICM = 0xff9 (_: NoMailbox) => card.only_on(Generation::Arbel)?.hca.memory.unmap_icm(cx, hcr),
    MAP_ICM = 0xffa (first: MapEntry) => card.only_on(Generation::Arbel)?.hca.memory.map_icm(cx, map_entries(hcr, first, list)?),
    UNMAP_ICM_AUX = 0xffb (_: NoMailbox) => card.only_on(Generation::Arbel).and(done()),
    MAP_ICM_AUX = 0xffc (_: MapEntry) => card.only_on(Generation::Arbel).and(done()),
    SET_ICM_SIZE = 0xffd (_: NoMailbox) => card.only_on(Generation::Arbel).and(firmware::auxiliary_pages(hcr.in_param())),
    UNMAP_FA = 0xffe (_: NoMailbox) => card.only_on(Generation::Arbel)?.firmware.stop(),
    MAP_FA = 0xfff (first: MapEntry) => card.only_on(Generation::Arbel)?.firmware.map_area(map_entries(hcr, first, list)?),

    INIT_IB = 0x9 (_: NoMailbox) => on_port(hcr, || cx.set_ib_link(true)),
    CLOSE_IB = 0xa (_: NoMailbox) => on_port(hcr, || cx.set_ib_link(false)),
    SET_IB = 0xc (input: SetIbIn) => on_port(hcr, || set_port(cx, input)),
    MAD_IFC = 0x24 (input: MadIfcIn) => on_port(hcr, || ()).and_then(|_| ask_agent(cx, &input)),

    SW2HW_MPT = 0xd (mpt: Mpt) => card.hca.memory.create_key(cx, hcr.in_modifier(), &mpt),
    HW2SW_MPT = 0xf (_: NoMailbox) => card.hca.memory.destroy_key(cx, hcr.in_modifier()),
    WRITE_MTT = 0x11 (input: WriteMttIn) => card.only_on(Generation::Tavor)?.hca.memory.write_mtts(input, hcr.in_modifier(), list),

    MAP_EQ = 0x12 (_: NoMailbox) => card.hca.map_eq(hcr),
    SW2HW_EQ = 0x13 (context: Eqc) => card.hca.create_eq(hcr.in_modifier(), context),
    HW2SW_EQ = 0x14 (_: NoMailbox) => card.hca.destroy_eq(hcr.in_modifier()),

    SW2HW_CQ = 0x16 (context: Cqc) => card.hca.create_cq(hcr.in_modifier(), context),
    HW2SW_CQ = 0x17 (_: NoMailbox) => card.hca.destroy_cq(hcr.in_modifier()),
    RESIZE_CQ = 0x2c (context: Cqc) => card.hca.resize_cq(cx, hcr.in_modifier(), context),

    SW2HW_SRQ = 0x35 (context: ArbelSrqc) => card.hca.create_srq(hcr.in_modifier(), &context.0),
    HW2SW_SRQ = 0x36 (_: NoMailbox) => card.hca.destroy_srq(hcr.in_modifier()),
    QUERY_SRQ = 0x37 (_: NoMailbox) => card.hca.query_srq(hcr.in_modifier()),
    ARM_SRQ = 0x40 (_: NoMailbox) => card.hca.arm_srq(hcr.in_modifier(), hcr.in_param()),

    RST2INIT_QPEE = 0x19 (input: QpParam) => card.modify_qp(cx, hcr, Transition::ResetToInit, &input),
    INIT2RTR_QPEE = 0x1a (input: QpParam) => card.modify_qp(cx, hcr, Transition::InitToRtr, &input),
    RTR2RTS_QPEE = 0x1b (input: QpParam) => card.modify_qp(cx, hcr, Transition::RtrToRts, &input),
    RTS2RTS_QPEE = 0x1c (input: QpParam) => card.modify_qp(cx, hcr, Transition::RtsToRts, &input),
    SQERR2RTS_QPEE = 0x1d (input: QpParam) => card.modify_qp(cx, hcr, Transition::SendErrorToRts, &input),
    _2ERR_QPEE = 0x1e (input: QpParam) => card.modify_qp(cx, hcr, Transition::ToError, &input),
    RTS2SQD_QPEE = 0x1f (input: QpParam) => card.modify_qp(cx, hcr, Transition::RtsToDrain, &input),
    SQD2RTS_QPEE = 0x20 (input: QpParam) => card.modify_qp(cx, hcr, Transition::DrainToRts, &input),
    ERR2RST_QPEE = 0x21 (_: NoMailbox) => card.destroy_qp(hcr.qpn()),
    QUERY_QPEE = 0x22 (_: NoMailbox) -> QpParam => card.query_qp(hcr.qpn()),
    CONF_SPECIAL_QP = 0x23 (_: NoMailbox) => card.hca.name_special_qp(hcr),
    INIT2INIT_QPEE = 0x2d (input: QpParam) => card.modify_qp(cx, hcr, Transition::InitToInit, &input),
    SQD2SQD_QPEE = 0x38 (input: QpParam) => card.modify_qp(cx, hcr, Transition::DrainToDrain, &input),

    READ_MGM = 0x25 (_: NoMailbox) -> Mgm => card.hca.multicast.read(hcr.in_modifier()),
    WRITE_MGM = 0x26 (entry: Mgm) => card.hca.multicast.write(hcr.in_modifier(), entry),
    MGID_HASH = 0x27 (input: MgidHashIn) => Ok(u64::from(card.hca.multicast.hash(input.gid())).to_be_bytes().into()),
}

/// The commands whose output goes in the HCR, rather than in a mailbox.
const WITH_IMMEDIATE_OUTPUT: [&str; 2] = ["SET_ICM_SIZE", "MGID_HASH"];

impl InfiniHost {
    fn only_on(&mut self, generation: Generation) -> Result<&mut Self, Refusal> {
        if self.hca.generation == generation {
            Ok(self)
        } else {
            Err(Status::BAD_OP_ERR.into())
        }
    }
}

fn map_entries(hcr: &Hcr, first: MapEntry, rest: &[u8]) -> Result<Vec<MapEntry>, Refusal> {
    let entries =
        std::iter::once(first).chain(rest.as_chunks().0.iter().map(|&entry| MapEntry(entry)));
    let entries: Vec<_> = entries.take(hcr.in_modifier() as usize).collect();
    require(entries.len() == hcr.in_modifier() as usize).map(|()| entries)
}

fn on_port(hcr: &Hcr, act: impl FnOnce()) -> Outcome {
    require(hcr.in_modifier() as u8 == 1)
        .map(|()| act())
        .and(done())
}

fn set_port(cx: &mut Context, input: SetIbIn) {
    cx.set_ib_capabilities(input.cap_mask());
    if input.reset_qkey_viol() {
        cx.ib_port_mut().clear_bad_qkeys();
    }
}

fn ask_agent(cx: &mut Context, input: &MadIfcIn) -> Outcome {
    Ok(cx
        .ask_ib_agent(&input.mad())
        .ok_or(Status::BAD_PKT_ERR)?
        .into())
}
