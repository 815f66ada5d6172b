//! The control QP's commands: which there are, and who carries each out.

use firmware_model::{Context, commands};

use super::resources;
use crate::X722;
use crate::defs::*;

commands! {
    |card: &mut X722, cx: &mut Context; _rest|
    QUERY_FPM_VAL = 0x20 (input: BufferCommand) => resources::query(cx.memory, input),
    COMMIT_FPM_VAL = 0x21 (input: BufferCommand) => resources::commit(cx.memory, input, &mut card.hca.page_lists),
    QUERY_RDMA_FEATURES = 0x12 (input: BufferCommand) => resources::features(cx.memory, input),
    UPDATE_PE_SDS = 0x1f (input: UpdateSegments) => resources::update_segments(cx.memory, input, &mut card.hca.page_lists),

    CREATE_CEQ = 0x16 (input: EqCommand) => card.hca.create_ceq(cx, input),
    DESTROY_CEQ = 0x18 (input: EqCommand) => card.hca.events.destroy_ceq(cx, input.ceqid()),
    CREATE_AEQ = 0x19 (input: EqCommand) => card.hca.create_aeq(cx, input),
    DESTROY_AEQ = 0x1b (_: EqCommand) => card.hca.events.destroy_aeq(cx),

    CREATE_CQ = 0x03 (input: CqCommand) => card.hca.create_cq(cx, input),
    DESTROY_CQ = 0x05 (input: CqCommand) => card.hca.destroy_cq(cx, input.cqid()),

    CREATE_QP = 0x00 (input: QpCommand) => card.create_qp(cx, input),
    MODIFY_QP = 0x01 (input: QpCommand) => card.modify_qp(cx, input),
    DESTROY_QP = 0x02 (input: QpCommand) => card.destroy_qp(cx, input.qpid()),
    FLUSH_WQES = 0x22 (input: FlushCommand) -> Returned => card.flush(cx, input),

    ALLOC_STAG = 0x09 (input: StagCommand) => card.hca.stags.allocate(cx, input),
    REG_MR = 0x0a (input: StagCommand) => card.hca.stags.register(cx, &card.hca.page_lists, input),
    DEALLOC_STAG = 0x0d (input: StagCommand) => card.hca.stags.deallocate(cx, input.idx()),

    ALLOCATE_LOC_MAC_TABLE_ENTRY = 0x14 (_: MacCommand) -> Returned => card.hca.addresses.allocate_local(),
    MANAGE_LOC_MAC_TABLE = 0x0e (input: MacCommand) => card.hca.addresses.manage_local(input),
    MANAGE_ARP = 0x0f (input: ArpCommand) => card.hca.addresses.manage_neighbour(input),
    MANAGE_QUAD_HASH_TABLE_ENTRY = 0x25 (input: HashCommand) => card.hca.addresses.manage_hash(input),

    // The first spares the real card a look-up. The second says that the segments are in place.
    MANAGE_APBVT = 0x23 (_: CqpWqe) => done(),
    SHMC_PAGES_ALLOCATED = 0x2b (_: CqpWqe) => done(),
}
