//! The firmware's commands: which there are, and who carries each out.

pub mod capabilities;
mod channel;
mod counters;
pub mod devx;
mod firmware;
pub mod infiniband;
pub mod objects;
pub mod port;

use firmware_model::ib::{Counters, Transition};
use firmware_model::{Context, commands};

use firmware_model::table::Table;
use firmware_model::wire::Tally;

pub use channel::{Command, Reply, samples};
pub use firmware::{Firmware, Stage};

use crate::ConnectX;
use crate::defs::*;
use crate::queues::mkey::NULL_MKEY;

/// The answer of a command that has made an object, or found its table full.
pub fn created(number: Option<u32>) -> Outcome {
    Ok(Object::default()
        .with_number(number.ok_or(Status::LIM_ERR)?)
        .into())
}

/// The answer of a command whose data follows the header.
pub fn with_data(data: &[u8]) -> Outcome {
    Ok([&HeaderOut::default().0, data].concat())
}

pub fn destroy<T>(table: &mut Table<T>, object: Object) -> Outcome {
    exists(table.remove(object.number())).and_then(|_| done())
}

commands! {
    |card: &mut ConnectX, cx: &mut Context; list|
    QUERY_HCA_CAP = 0x100 (input: HcaCapIn) -> HcaCapOut => card.hca.capabilities.query(input, cx.settings().direct_wqe),
    QUERY_ADAPTER = 0x101 (_: HeaderIn) -> QueryAdapterOut => firmware::query_adapter(),
    INIT_HCA = 0x102 (_: HeaderIn) => card.init(cx),
    TEARDOWN_HCA = 0x103 (_: HeaderIn) => card.tear_down(cx),
    ENABLE_HCA = 0x104 (_: HeaderIn) => card.enable(cx),
    DISABLE_HCA = 0x105 (_: HeaderIn) => card.disable(cx),
    QUERY_PAGES = 0x107 (input: HeaderIn) -> QueryPagesOut => card.firmware.query_pages(input),
    MANAGE_PAGES = 0x108 (input: ManagePagesIn) -> ManagePagesOut => card.firmware.manage_pages(cx, input, list),
    SET_HCA_CAP = 0x109 (input: HcaCapIn) => card.hca.capabilities.set(input, list),
    QUERY_ISSI = 0x10a (_: HeaderIn) -> Issi => firmware::query_issi(),
    SET_ISSI = 0x10b (input: Issi) => firmware::set_issi(input),
    NOP = 0x80d (_: HeaderIn) => done(),

    ALLOC_PD = 0x800 (_: HeaderIn) -> Object => created(card.hca.pds.insert(())),
    DEALLOC_PD = 0x801 (pd: Object) => destroy(&mut card.hca.pds, pd),
    ALLOC_UAR = 0x802 (_: HeaderIn) -> Object => created(card.hca.uars.insert(())),
    DEALLOC_UAR = 0x803 (uar: Object) => destroy(&mut card.hca.uars, uar),
    ALLOC_XRCD = 0x80e (_: HeaderIn) -> Object => created(card.hca.xrcds.insert(())),
    DEALLOC_XRCD = 0x80f (xrcd: Object) => destroy(&mut card.hca.xrcds, xrcd),

    CREATE_UCTX = 0xa04 (_: HeaderIn) -> Object => created(card.hca.devx.contexts.insert(())),
    DESTROY_UCTX = 0xa06 (context: Object) => destroy(&mut card.hca.devx.contexts, context),
    CREATE_UMEM = 0xa08 (input: CreateUmemIn) -> Object => card.hca.devx.create_umem(input, list),
    DESTROY_UMEM = 0xa0a (umem: Object) => destroy(&mut card.hca.devx.umems, umem),
    ALLOC_MEMIC = 0x205 (input: AllocMemicIn) -> AllocMemicOut => card.hca.memic.allocate(cx, input),
    DEALLOC_MEMIC = 0x206 (input: DeallocMemicIn) => card.hca.memic.free(input),

    CREATE_MKEY = 0x200 (input: MkeyMailbox) -> Object => card.hca.create_mkey(&input, list),
    QUERY_MKEY = 0x201 (mkey: Object) -> MkeyMailbox => card.hca.query_mkey(mkey.number()),
    DESTROY_MKEY = 0x202 (mkey: Object) => exists(card.hca.keys.remove(mkey.number())).and_then(|_| done()),
    QUERY_SPECIAL_CONTEXTS = 0x203 (_: HeaderIn) -> SpecialContextsOut => Ok(SpecialContextsOut::default().with_null_mkey(NULL_MKEY).into()),
    PAGE_FAULT_RESUME = 0x204 (input: PageFaultResumeIn) => card.resume_after_fault(cx, input),
    CREATE_PSV = 0x600 (input: CreatePsvIn) => card.hca.create_psvs(input),
    DESTROY_PSV = 0x601 (psv: Object) => destroy(&mut card.hca.psvs, psv),

    CREATE_EQ = 0x301 (input: EqMailbox) -> Object => card.hca.eqs.create(&input, list),
    DESTROY_EQ = 0x302 (eq: Object) => card.hca.eqs.destroy(eq.number()),
    QUERY_EQ = 0x303 (eq: Object) -> EqMailbox => card.hca.eqs.query(eq.number()),

    CREATE_CQ = 0x400 (input: CqMailbox) -> Object => card.hca.cqs.create(&card.hca.eqs, input.cqc(), list),
    DESTROY_CQ = 0x401 (cq: Object) => card.hca.cqs.destroy(cq),
    QUERY_CQ = 0x402 (cq: Object) -> CqMailbox => card.hca.cqs.query(cq.number()),
    MODIFY_CQ = 0x403 (input: CqMailbox) => card.hca.cqs.modify(cx, &input, list),

    CREATE_QP = 0x500 (input: QpMailbox) -> Object => card.create_qp(input.qpc(), list),
    DESTROY_QP = 0x501 (qp: Object) => card.destroy_qp(qp.number()),
    RST2INIT_QP = 0x502 (input: QpMailbox) => card.modify_qp(cx, Transition::ResetToInit, &input),
    INIT2RTR_QP = 0x503 (input: QpMailbox) => card.modify_qp(cx, Transition::InitToRtr, &input),
    RTR2RTS_QP = 0x504 (input: QpMailbox) => card.modify_qp(cx, Transition::RtrToRts, &input),
    RTS2RTS_QP = 0x505 (input: QpMailbox) => card.modify_qp(cx, Transition::RtsToRts, &input),
    SQERR2RTS_QP = 0x506 (input: QpMailbox) => card.modify_qp(cx, Transition::SendErrorToRts, &input),
    _2ERR_QP = 0x507 (input: QpMailbox) => card.modify_qp(cx, Transition::ToError, &input),
    _2RST_QP = 0x50a (input: QpMailbox) => card.modify_qp(cx, Transition::ToReset, &input),
    QUERY_QP = 0x50b (qp: Object) -> QpMailbox => card.query_qp(qp.number()),
    SQD_RTS_QP = 0x50c (input: QpMailbox) => card.modify_qp(cx, Transition::DrainToRts, &input),
    INIT2INIT_QP = 0x50e (input: QpMailbox) => card.modify_qp(cx, Transition::InitToInit, &input),
    ATTACH_TO_MCG = 0x806 (input: AttachToMcgIn) => card.attach_to_group(input),
    DETACH_FROM_MCG = 0x807 (input: AttachToMcgIn) => card.detach_from_group(input),

    CREATE_DCT = 0x710 (input: DctMailbox) -> Object => card.create_dct(cx, input.dctc()),
    DESTROY_DCT = 0x711 (dct: Object) => card.destroy_dct(dct.number()),
    DRAIN_DCT = 0x712 (dct: Object) => card.drain_dct(cx, dct.number()),
    QUERY_DCT = 0x713 (dct: Object) -> DctMailbox => card.query_dct(dct.number()),

    CREATE_XRC_SRQ = 0x705 (input: XrcSrqMailbox) -> Object => card.hca.create_xrc_srq(input.xrc_srqc(), list),
    DESTROY_XRC_SRQ = 0x706 (srq: Object) => destroy(&mut card.hca.srqs, srq),
    QUERY_XRC_SRQ = 0x707 (srq: Object) -> XrcSrqMailbox => card.hca.query_xrc_srq(srq.number()),
    ARM_XRC_SRQ = 0x708 (input: ArmSrqIn) => card.hca.arm_srq(input.xrc_srqn(), input.lwm()),
    CREATE_RMP = 0x90c (input: RmpMailbox) -> Object => card.hca.create_rmp(input.wq(), list),
    MODIFY_RMP = 0x90d (input: RmpMailbox) => card.hca.modify_rmp(&input),
    DESTROY_RMP = 0x90e (srq: Object) => destroy(&mut card.hca.srqs, srq),
    QUERY_RMP = 0x90f (srq: Object) -> RmpMailbox => card.hca.query_rmp(srq.number()),
    CREATE_XRQ = 0x717 (input: XrqMailbox) -> Object => card.hca.create_xrq(input.xrqc(), list),
    DESTROY_XRQ = 0x718 (srq: Object) => destroy(&mut card.hca.srqs, srq),
    QUERY_XRQ = 0x719 (srq: Object) -> XrqMailbox => card.hca.query_xrq(srq.number()),
    ARM_RQ = 0x703 (input: ArmSrqIn) => card.hca.arm_srq(input.xrc_srqn(), input.lwm()),

    // A context of zeros says that the port is in no bond.
    QUERY_LAG = 0x842 (_: HeaderIn) => done(),
    QUERY_VPORT_STATE = 0x750 (_: HeaderIn) -> QueryVportStateOut => card.hca.port.query_state(cx),
    QUERY_NIC_VPORT_CONTEXT = 0x754 (_: HeaderIn) => card.hca.query_vport(),
    MODIFY_NIC_VPORT_CONTEXT = 0x755 (input: ModifyNicVportContextIn) => card.hca.port.modify_vport(&input),
    QUERY_ROCE_ADDRESS = 0x760 (input: RoceAddressMailbox) -> RoceAddressMailbox => card.hca.port.query_roce_address(input),
    SET_ROCE_ADDRESS = 0x761 (input: RoceAddressMailbox) => card.hca.port.set_roce_address(input),
    QUERY_HCA_VPORT_PKEY = 0x765 (input: QueryPkeyIn) -> QueryPkeyOut => port::query_pkey(input),
    ACCESS_REG = 0x805 (input: AccessRegisterIn) => card.hca.access_register(cx, input, list),

    MAD_IFC = 0x50d (input: MadIfcIn) => card.hca.mad_ifc(cx, &input),
    QUERY_HCA_VPORT_CONTEXT = 0x762 (_: HeaderIn) => card.hca.query_hca_vport(cx),

    QUERY_VPORT_COUNTER = 0x770 (_: HeaderIn) => counters::query_vport(&card.hca.port.roce.link),
    ALLOC_Q_COUNTER = 0x771 (_: HeaderIn) -> Object => created(card.hca.counter_sets.insert(Counters::default())),
    DEALLOC_Q_COUNTER = 0x772 (set: Object) => destroy(&mut card.hca.counter_sets, set),
    QUERY_Q_COUNTER = 0x773 (input: QueryQCounterIn) => counters::query_set(&mut card.hca.counter_sets, input),
    QUERY_CONG_STATISTICS = 0x826 (_: HeaderIn) => counters::query_congestion(cx.congestion()),

    ALLOC_TRANSPORT_DOMAIN = 0x816 (_: HeaderIn) -> Object => created(card.hca.ethernet.domains.insert(())),
    DEALLOC_TRANSPORT_DOMAIN = 0x817 (domain: Object) => destroy(&mut card.hca.ethernet.domains, domain),
    CREATE_TIR = 0x900 (input: TirMailbox) -> Object => card.hca.ethernet.create_tir(input.ctx()),
    MODIFY_TIR = 0x901 (input: TirMailbox) => card.hca.ethernet.modify_tir(&input),
    DESTROY_TIR = 0x902 (tir: Object) => destroy(&mut card.hca.ethernet.tirs, tir),
    CREATE_SQ = 0x904 (input: WqMailbox) -> Object => card.hca.create_sq(input.ctx(), list),
    MODIFY_SQ = 0x905 (input: WqMailbox) => card.hca.modify_sq(cx, &input),
    DESTROY_SQ = 0x906 (sq: Object) => destroy(&mut card.hca.ethernet.sqs, sq),
    QUERY_SQ = 0x907 (sq: Object) -> WqMailbox => card.hca.query_sq(sq.number()),
    SET_PP_RATE_LIMIT = 0x780 (input: SetPpRateLimitIn) => card.hca.ethernet.set_rate_limit(input),
    CREATE_RQ = 0x908 (input: WqMailbox) -> Object => card.hca.create_rq(input.ctx(), list),
    MODIFY_RQ = 0x909 (input: WqMailbox) => card.hca.modify_rq(cx, &input),
    DESTROY_RQ = 0x90a (rq: Object) => destroy(&mut card.hca.ethernet.rqs, rq),
    QUERY_RQ = 0x90b (rq: Object) -> WqMailbox => card.hca.query_rq(rq.number()),
    CREATE_TIS = 0x912 (input: TisMailbox) -> Object => card.hca.ethernet.create_tis(&input),
    MODIFY_TIS = 0x913 (input: TisMailbox) => exists(card.hca.ethernet.tises.get(input.tisn())).and_then(|_| done()),
    DESTROY_TIS = 0x914 (tis: Object) => destroy(&mut card.hca.ethernet.tises, tis),
    QUERY_TIS = 0x915 (tis: Object) -> QueryTisOut => card.hca.ethernet.query_tis(tis.number()),
    CREATE_RQT = 0x916 (input: RqtMailbox) -> Object => card.hca.ethernet.create_rqt(&input, list),
    MODIFY_RQT = 0x917 (input: RqtMailbox) => card.hca.ethernet.modify_rqt(&input, list),
    DESTROY_RQT = 0x918 (rqt: Object) => destroy(&mut card.hca.ethernet.rqts, rqt),

    SET_FLOW_TABLE_ROOT = 0x92f (input: FlowTableIn) => card.hca.ethernet.steering.set_root(input),
    CREATE_FLOW_TABLE = 0x930 (input: FlowTableIn) -> Object => card.hca.ethernet.steering.create_table(input),
    DESTROY_FLOW_TABLE = 0x931 (input: FlowTableIn) => card.hca.ethernet.steering.destroy_table(input),
    CREATE_FLOW_GROUP = 0x933 (input: FlowGroupIn) -> Object => card.hca.ethernet.steering.create_group(&input),
    DESTROY_FLOW_GROUP = 0x934 (input: FlowGroupIn) => card.hca.ethernet.steering.destroy_group(&input),
    SET_FLOW_TABLE_ENTRY = 0x936 (input: FteIn) => card.hca.ethernet.steering.set_entry(&input, list),
    DELETE_FLOW_TABLE_ENTRY = 0x938 (input: FteIn) => card.hca.ethernet.steering.delete_entry(&input),
    MODIFY_FLOW_TABLE = 0x93c (input: FlowTableIn) => card.hca.ethernet.steering.modify_table(input),
    ALLOC_FLOW_COUNTER = 0x939 (_: HeaderIn) -> Object => created(card.hca.ethernet.steering.counters.insert(Tally::default())),
    DEALLOC_FLOW_COUNTER = 0x93a (counter: Object) => destroy(&mut card.hca.ethernet.steering.counters, counter),
    QUERY_FLOW_COUNTER = 0x93b (input: QueryFlowCounterIn) => card.hca.ethernet.steering.query_counters(input),
}

impl ConnectX {
    fn execute(&mut self, cx: &mut Context, mailbox: &[u8]) -> Outcome {
        let opcode = HeaderIn::read(mailbox).opcode();
        self.firmware.allow(opcode)?;
        let mailbox = &self.hca.devx.with_pages(mailbox)?;
        let output = dispatch(self, cx, opcode, mailbox)?;
        if let Some(command) = describe(opcode) {
            objects::account(cx, &command, mailbox, &output);
        }
        Ok(output)
    }
}
