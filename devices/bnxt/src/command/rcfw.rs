//! The RoCE firmware's commands: which there are, and who carries each out.

use firmware_model::ib::Engine;
use firmware_model::{Context, commands, merge};

use super::{destroy, limits, statistics, with_xid};
use crate::defs::*;
use crate::queues::Roce;
use crate::{Chip, NetXtreme};

commands! {
    |card: &mut NetXtreme, cx: &mut Context; _rest|
    CREATE_QP = 0x01 (input: CreateQpIn) -> Xid => card.create_qp(cx, "CREATE_QP", input).map(with_xid),
    DESTROY_QP = 0x02 (qp: Cid) => card.destroy_qp(cx, qp.cid()),
    MODIFY_QP = 0x03 (input: ModifyQpIn) => card.modify_qp(cx, &input),
    QUERY_QP = 0x04 (qp: Cid) -> QueryQpOut => card.query_qp(qp.cid()),
    CREATE_SRQ = 0x05 (input: CreateSrqIn) -> Xid => card.hca.create_srq(cx, input).map(with_xid),
    DESTROY_SRQ = 0x06 (srq: Cid) => destroy(cx, &mut card.hca.roce.srqs, "SRQ", srq.cid()),
    QUERY_SRQ = 0x08 (srq: Cid) -> QuerySrqOut => card.hca.query_srq(srq.cid()),
    CREATE_CQ = 0x09 (input: CreateCqIn) -> Xid => card.hca.create_cq(cx, input).map(with_xid),
    DESTROY_CQ = 0x0a (cq: Cid) -> DestroyCqOut => card.hca.destroy_cq(cx, cq.cid()),
    RESIZE_CQ = 0x0c (input: ResizeCqIn) => card.hca.resize_cq(cx, input),
    ALLOCATE_MRW = 0x0d (input: AllocateMrwIn) -> Xid => card.hca.roce.allocate_key(cx, input).map(with_xid),
    DEALLOCATE_KEY = 0x0e (input: DeallocateKeyIn) => card.hca.roce.deallocate_key(cx, input.key()),
    REGISTER_MR = 0x0f (input: RegisterMrIn) -> Xid => card.hca.roce.register(cx, input).map(with_xid),
    ADD_GID = 0x11 (input: GidIn) -> Xid => card.hca.add_gid(cx, input).map(with_xid),
    DELETE_GID = 0x12 (input: DeleteGidIn) => card.hca.delete_gid(cx, input.gid_index()),
    CREATE_QP1 = 0x13 (input: CreateQpIn) -> Xid => card.create_qp(cx, "CREATE_QP1", input).map(with_xid),
    CREATE_AH = 0x15 (input: CreateAhIn) -> Xid => card.hca.roce.create_ah(cx, input).map(with_xid),
    DESTROY_AH = 0x16 (ah: Cid) => destroy(cx, &mut card.hca.roce.ahs, "AH", ah.cid()),
    MODIFY_GID = 0x17 (input: GidIn) => card.hca.modify_gid(input),

    INITIALIZE_FW = 0x80 (_: CmdqBase) => card.initialize_roce(),
    DEINITIALIZE_FW = 0x81 (_: CmdqBase) => card.deinitialize_roce(cx),
    QUERY_FUNC = 0x83 (_: CmdqBase) -> QueryFuncOut => limits::query_func(),
    SET_FUNC_RESOURCES = 0x84 (_: CmdqBase) => done(),
    QUERY_VERSION = 0x8b (_: CmdqBase) -> QueryVersionOut => limits::query_version(card.hca.chip),
    MODIFY_ROCE_CC = 0x8c (input: ModifyCcIn) => modify_congestion(&mut card.hca.roce.congestion, input),
    QUERY_ROCE_CC = 0x8d (_: CmdqBase) => card.query_congestion(),
    QUERY_ROCE_STATS = 0x8e (_: CmdqBase) -> RoceStatsOut => statistics::for_roce(&card.hca.roce),
}

/// The settings only read back, since the wire has no congestion to control.
fn modify_congestion(settings: &mut QueryCcOut, input: ModifyCcIn) -> Outcome {
    merge!(settings, input, input.modify_mask();
        0 enable_cc, 1 g, 2 num_phases_per_state, 3 init_cr, 4 init_tr, 5 tos_ecn, 6 tos_dscp,
        7 alt_vlan_pcp, 8 alt_tos_dscp, 9 rtt, 10 cc_mode, 11 tcp_cp, 12 tx_queue, 13 inactivity_th,
        14 time_per_phase, 15 pkts_per_phase);
    done()
}

impl NetXtreme {
    /// The context tables that the driver lends stay unused.
    fn initialize_roce(&mut self) -> Outcome {
        self.hca.roce.is_on = true;
        self.hca.roce.creq = self.mailboxes.creq();
        done()
    }

    fn deinitialize_roce(&mut self, cx: &mut Context) -> Outcome {
        cx.collect_leaks(|id| ["QP", "CQ", "SRQ", "MRW", "AH", "GID"].contains(&id.kind));
        (0..limits::GIDS).for_each(|index| self.hca.set_gid(index, None));
        (self.engine, self.hca.roce) = (Engine::new(limits::QPS), Roce::default());
        done()
    }

    fn query_congestion(&self) -> Outcome {
        let header = if self.hca.chip == Chip::Bcm57508 {
            TlvHeader::SIZE
        } else {
            0
        };
        Ok([
            &TlvHeader::default().0[..header],
            &self.hca.roce.congestion.0,
        ]
        .concat())
    }
}
