"""Queues and keys of one mlx5 card, for the scripts that use it in loopback."""

import ctypes
import mmap
import os
import random
import struct

import pyverbs.enums as e
import pyverbs.providers.mlx5.mlx5_enums as dv
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ, CQEX, CqInitAttrEx, PollCqAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5dv, mlx5dv_mkey
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, OpsWr, SrqInitAttrEx
from pyverbs.wr import SGE, RecvWR, SendWR

ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
ACCESS |= e.IBV_ACCESS_REMOTE_ATOMIC
BLOCK = 512
RENDEZVOUS, FIN, EAGER = 1, 2, 3
APPLICATION_TAG, FIRST_REFERENCE_TAG = 0x1234, 700

context = mlx5dv.Mlx5Context(mlx5dv.Mlx5DVContextAttr(), name=os.environ["VRNIC_DEV"])
pd, cq = PD(context), CQ(context, 16)


def path_to_self():
    if "VRNIC_LID" in os.environ:
        return AHAttr(dlid=context.query_port(1).lid)
    index = int(os.environ["VRNIC_GID"])
    route = GlobalRoute(dgid=context.query_gid(1, index), sgid_index=index)
    return AHAttr(is_global=1, gr=route)


def connected_pair():
    init = QPInitAttrEx(
        qp_type=e.IBV_QPT_RC,
        pd=pd,
        scq=cq,
        rcq=cq,
        cap=QPCap(max_send_wr=8, max_inline_data=512),
        send_ops_flags=e.IBV_QP_EX_WITH_SEND,
        comp_mask=e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
    )
    extras = mlx5dv.Mlx5DVQPInitAttr(
        comp_mask=dv.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
        send_ops_flags=dv.MLX5DV_QP_EX_WITH_MKEY_CONFIGURE
        | dv.MLX5DV_QP_EX_WITH_RAW_WQE,
    )
    return connect(*(mlx5dv.Mlx5QP(context, init, extras) for _ in range(2)))


def connect(*pair):
    for qp, peer in zip(pair, reversed(pair)):
        attr = QPAttr(port_num=1, path_mtu=e.IBV_MTU_1024)
        attr.ah_attr, attr.dest_qp_num = path_to_self(), peer.qp_num
        attr.qp_access_flags = ACCESS
        attr.max_rd_atomic = attr.max_dest_rd_atomic = 1
        attr.timeout, attr.retry_cnt = 14, 7
        attr.min_rnr_timer, attr.rnr_retry = 12, 7
        qp.to_rts(attr)
    return pair


def complete(count=1):
    while count:
        found, completions = cq.poll(1)
        assert all(it.status == e.IBV_WC_SUCCESS for it in completions), completions[0]
        count -= found


def whole(region):
    return SGE(region.buf, region.length, region.lkey)


def post(qp, opcode, local, remote=None):
    request = SendWR(opcode=opcode, num_sge=1, sg=[local])
    if remote:
        request.set_wr_rdma(remote.rkey, remote.buf)
    qp.post_send(request)


def filled_region(size):
    region, data = MR(pd, size, ACCESS), random.randbytes(size)
    ctypes.memmove(region.buf, data, size)
    return region, data


def paged_region(size):
    """Shared memory keeps its bytes while its pages are unmapped."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_SHARED)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    return memory, MR(pd, size, ACCESS | e.IBV_ACCESS_ON_DEMAND, address=address)


def new_key(qp, lay_out, signature=None):
    """An indirect key, whose layout `lay_out` adds to the request."""
    flags = dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT
    flags |= dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE if signature else 0
    key = mlx5dv_mkey.Mlx5Mkey(pd, flags, 3)
    qp.wr_start()
    qp.wr_flags = e.IBV_SEND_SIGNALED | e.IBV_SEND_INLINE
    qp.wr_mkey_configure(key, 3 if signature else 2, mlx5dv_mkey.Mlx5MkeyConfAttr())
    qp.wr_set_mkey_access_flags(e.IBV_ACCESS_LOCAL_WRITE)
    lay_out()
    if signature:
        qp.wr_set_mkey_sig_block(signature)
    qp.wr_complete()
    complete()
    return key


def t10_dif():
    tags = mlx5dv_mkey.Mlx5SigT10Dif(
        bg_type=dv.MLX5DV_SIG_T10DIF_CRC,
        app_tag=APPLICATION_TAG,
        ref_tag=FIRST_REFERENCE_TAG,
        flags=dv.MLX5DV_SIG_T10DIF_FLAG_REF_REMAP,
    )
    return {"sig_type": dv.MLX5DV_SIG_TYPE_T10DIF, "dif": tags}


def signed_key(qp, region, kind, side="mem"):
    """A key whose blocks have signatures of this kind, in memory or on the wire."""
    domain = mlx5dv_mkey.Mlx5SigBlockDomain(block_size=dv.MLX5DV_BLOCK_SIZE_512, **kind)
    signature = mlx5dv_mkey.Mlx5SigBlockAttr(check_mask=0xFF, **{side: domain})
    return new_key(qp, lambda: qp.wr_set_mkey_layout_list([whole(region)]), signature)


def raw_qp():
    """It hears the multicasts of this program's other queues."""
    init = QPInitAttrEx(
        e.IBV_QPT_RAW_PACKET,
        scq=cq,
        rcq=cq,
        cap=QPCap(16, 16),
        pd=pd,
        comp_mask=e.IBV_QP_INIT_ATTR_PD,
    )
    extras = mlx5dv.Mlx5DVQPInitAttr(
        comp_mask=dv.MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        create_flags=dv.MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC,
    )
    qp = mlx5dv.Mlx5QP(context, init, extras)
    qp.to_rts(QPAttr(port_num=1))
    return qp


def set_rate(qp, kbps):
    attr = QPAttr(qp_state=e.IBV_QPS_RTS)
    attr.rate_limit = kbps
    qp.modify(attr, e.IBV_QP_STATE | e.IBV_QP_RATE_LIMIT)


def arm_migration(qp, path):
    attr = QPAttr(qp_state=e.IBV_QPS_RTS)
    attr.alt_port_num, attr.alt_timeout, attr.alt_ah_attr = 1, 14, path
    attr.path_mig_state = e.IBV_MIG_REARM
    qp.modify(attr, e.IBV_QP_ALT_PATH | e.IBV_QP_PATH_MIG_STATE)


def migrate(qp):
    attr = QPAttr(qp_state=e.IBV_QPS_RTS)
    attr.path_mig_state = e.IBV_MIG_MIGRATED
    qp.modify(attr, e.IBV_QP_PATH_MIG_STATE)
    assert next_event() == e.IBV_EVENT_PATH_MIG


class TagRig:
    """A sender, and a receiver with a list of tags. Unexpected messages have the ID 999."""

    def __init__(self, size):
        flags = e.IBV_WC_EX_WITH_TM_INFO | e.IBV_WC_STANDARD_FLAGS
        self.reports = reports = CQEX(context, CqInitAttrEx(wc_flags=flags))
        init = SrqInitAttrEx(max_wr=64)
        init.comp_mask = e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_PD
        init.comp_mask |= e.IBV_SRQ_INIT_ATTR_CQ | e.IBV_SRQ_INIT_ATTR_TM
        init.srq_type, init.pd, init.cq = e.IBV_SRQT_TM, pd, reports
        init.max_num_tags = init.max_ops = 8
        self.srq = SRQ(context, init)
        self.near, self.far = connect(
            QP(pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(4, 4))),
            QP(
                pd,
                QPInitAttr(
                    e.IBV_QPT_RC, None, reports, reports, self.srq, QPCap(0, 0, 0, 0)
                ),
            ),
        )
        self.message, self.target, self.spare = (
            MR(pd, size + 16, ACCESS) for _ in range(3)
        )
        self.source, self.data = filled_region(size)
        self.offer = struct.pack(">QII", self.source.buf, self.source.rkey, size)
        for _ in range(40):
            self.srq.post_recv(RecvWR(wr_id=999, num_sge=1, sg=[whole(self.spare)]))

    def report(self):
        while self.reports.start_poll(PollCqAttr()):
            pass
        found = self.reports.wr_id, self.reports.status, self.reports.read_wc_flags()
        self.reports.end_poll()
        return found

    def operate(self, opcode, unexpected=0, handle=0, **fields):
        """Returns the tag's handle, the status and the flags."""
        flags = e.IBV_OPS_SIGNALED | e.IBV_OPS_TM_SYNC
        request = OpsWr(opcode=opcode, flags=flags, unexpected_cnt=unexpected, **fields)
        request.handle = handle
        self.srq.post_srq_ops(request)
        return request.handle, *self.report()[1:]

    def add(self, tag, length=None):
        buffer = SGE(self.target.buf, length or len(self.data), self.target.lkey)
        fields = {
            "recv_wr_id": tag,
            "tag": tag,
            "mask": 0xFF,
            "num_sge": 1,
            "sg_list": [buffer],
        }
        return self.operate(e.IBV_WR_TAG_ADD, **fields)

    def send(self, opcode, tag, rest=b""):
        sent = struct.pack(">B3xIQ", opcode, 77, tag) + rest
        ctypes.memmove(self.message.buf, sent, len(sent))
        post(
            self.near,
            e.IBV_WR_SEND,
            SGE(self.message.buf, len(sent), self.message.lkey),
        )
        complete()
        return self.report()

    def rendezvous(self, tag):
        self.add(tag)
        self.near.post_recv(RecvWR(num_sge=1, sg=[whole(self.spare)]))
        assert self.send(RENDEZVOUS, tag, self.offer) == (tag, 0, e.IBV_WC_TM_MATCH)
        assert self.report() == (tag, 0, e.IBV_WC_TM_DATA_VALID)
        complete()

    def has_data(self):
        """Says so once for each message."""
        found = self.target.read(len(self.data), 0)
        ctypes.memset(self.target.buf, 0, len(self.data))
        return found == self.data


def next_event():
    event = context.get_async_event()
    event.ack()
    return event.event_type
