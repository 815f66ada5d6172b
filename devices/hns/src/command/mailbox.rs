//! The mailbox commands: which there are, and who carries each out.

use firmware_model::{Context, commands};

use crate::Hns;
use crate::defs::*;

commands! {
    |card: &mut Hns, cx: &mut Context; _rest|
    CREATE_AEQC = 0x80 (input: CreateEq) => card.hca.events.create(cx, input, true),
    DESTROY_AEQC = 0x83 (eq: Tag) => card.hca.events.destroy(cx, eq.tag()),
    CREATE_CEQC = 0x90 (input: CreateEq) => card.hca.events.create(cx, input, false),
    DESTROY_CEQC = 0x93 (eq: Tag) => card.hca.events.destroy(cx, eq.tag()),

    CREATE_MPT = 0x0d (input: CreateMpt) => card.hca.create_key(cx, input.tag(), input.mpt()),
    QUERY_MPT = 0x62 (key: Tag) -> Mpt => card.hca.query_key(key.tag()),
    DESTROY_MPT = 0x0f (key: Tag) => card.hca.destroy_key(cx, key.tag()),

    CREATE_CQC = 0x16 (input: CreateCq) => card.hca.create_cq(cx, input.tag(), input.cqc()),
    MODIFY_CQC = 0x52 (input: ModifyCq) => card.hca.modify_cq(input),
    QUERY_CQC = 0x53 (cq: Tag) -> Cqc => card.hca.query_cq(cq.tag()),
    DESTROY_CQC = 0x17 (cq: Tag) => card.destroy_cq(cx, cq.tag()),

    CREATE_SRQ = 0x70 (input: CreateSrq) => card.hca.create_srq(cx, input.tag(), input.srqc()),
    MODIFY_SRQC = 0x72 (input: ModifySrq) => card.hca.modify_srq(input),
    QUERY_SRQC = 0x73 (srq: Tag) -> Srqc => card.hca.query_srq(srq.tag()),
    DESTROY_SRQ = 0x74 (srq: Tag) => card.hca.destroy_srq(cx, srq.tag()),

    MODIFY_QPC = 0x41 (input: ModifyQp) => card.modify_qp(cx, &input),
    QUERY_QPC = 0x42 (qp: Tag) -> Qpc => card.query_qp(qp.tag()),

    // These lend memory for contexts, which the model keeps in its own.
    WRITE_QPC_BT0 = 0x00 (_: Tag) => done(),
    WRITE_QPC_BT1 = 0x01 (_: Tag) => done(),
    DESTROY_QPC_BT0 = 0x08 (_: Tag) => done(),
    DESTROY_QPC_BT1 = 0x09 (_: Tag) => done(),
    WRITE_CQC_BT0 = 0x10 (_: Tag) => done(),
    WRITE_CQC_BT1 = 0x11 (_: Tag) => done(),
    DESTROY_CQC_BT0 = 0x18 (_: Tag) => done(),
    DESTROY_CQC_BT1 = 0x19 (_: Tag) => done(),
    WRITE_MPT_BT0 = 0x20 (_: Tag) => done(),
    WRITE_MPT_BT1 = 0x21 (_: Tag) => done(),
    DESTROY_MPT_BT0 = 0x28 (_: Tag) => done(),
    DESTROY_MPT_BT1 = 0x29 (_: Tag) => done(),
    WRITE_SRQC_BT0 = 0x30 (_: Tag) => done(),
    WRITE_SRQC_BT1 = 0x31 (_: Tag) => done(),
    DESTROY_SRQC_BT0 = 0x38 (_: Tag) => done(),
    DESTROY_SRQC_BT1 = 0x39 (_: Tag) => done(),
    WRITE_CQC_TIMER_BT0 = 0x23 (_: Tag) => done(),
    WRITE_QPC_TIMER_BT0 = 0x33 (_: Tag) => done(),
}
