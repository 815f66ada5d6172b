#!/usr/bin/env python3
"""bnxt-defects.py DEFECT: shows a defect of bnxt_re's provider. docs/bnxt.md describes each."""

import os
import sys
import time

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE

context = Context(name=os.environ["VRNIC_DEV"])
pd, cq = PD(context), CQ(context, 16)


def srq_flush():
    """Should find no completion. The provider crashes instead."""
    srq = SRQ(pd, SrqInitAttr(SrqAttr(max_wr=4)))
    qp = QP(pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, srq=srq, cap=QPCap()))
    qp.to_init(QPAttr())
    qp.modify(QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
    print(cq.poll()[0], "completions")


def batch(count):
    """Posts one or two writes in one batch, and says which of them landed."""
    init = QPInitAttrEx(
        e.IBV_QPT_RC,
        scq=cq,
        rcq=cq,
        pd=pd,
        cap=QPCap(max_send_wr=8),
        comp_mask=e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        send_ops_flags=e.IBV_QP_EX_WITH_RDMA_WRITE,
    )
    qp, index = QPEx(context, init), int(os.environ["VRNIC_GID"])
    to_itself = QPAttr()
    to_itself.dest_qp_num = qp.qp_num
    to_itself.qp_access_flags = e.IBV_ACCESS_REMOTE_WRITE
    route = GlobalRoute(dgid=context.query_gid(1, index), sgid_index=index)
    to_itself.ah_attr = AHAttr(gr=route, is_global=1)
    qp.to_rts(to_itself)

    region = MR(pd, 4, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE)
    region.write("AB--", 4)
    qp.wr_start()
    for offset in range(int(count)):
        qp.wr_rdma_write(region.rkey, region.buf + 2 + offset)
        qp.wr_set_sge(SGE(region.buf + offset, 1, region.lkey))
    qp.wr_complete()
    time.sleep(1)
    print("landed:", region.read(2, 2).decode())


globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
