#!/usr/bin/env python3
"""mlx5-speed.py ACTION...: samples for the bench, of what only mlx5 can do."""

import mmap
import signal
import struct
import sys
import time

import mlx5_rig as rig
import pyverbs.enums as e
import pyverbs.providers.mlx5.mlx5_enums as dv
from mlx5_rig import ACCESS, BLOCK, complete, pd, post, whole
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.providers.mlx5 import mlx5dv, mlx5dv_mkey
from pyverbs.spec import EthSpec
from pyverbs.wr import SGE, RecvWR

MIB = 1 << 20


def measure(operation):
    """Returns how often it ran."""
    print("timing", flush=True)
    started, count = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < 0.2:
        operation()
        count += 1
    print("measured", elapsed / count, count, flush=True)
    return count


def write(qp, local, remote):
    post(qp, e.IBV_WR_RDMA_WRITE, local, remote)
    complete()


def page_fault():
    near, _far = rig.connected_pair()
    source, data = rig.filled_region(mmap.PAGESIZE)
    memory, target = rig.paged_region(mmap.PAGESIZE)
    measure(
        lambda: (memory.madvise(mmap.MADV_DONTNEED), write(near, whole(source), target))
    )
    assert memory[:] == data


def signed_writes(kind, extra):
    """The card adds a signature to each block as it sends."""
    near, _far = rig.connected_pair()
    source, data = rig.filled_region(MIB)
    target = MR(pd, MIB // BLOCK * (BLOCK + extra), ACCESS)
    key = rig.signed_key(near, source, kind, side="wire")
    measure(lambda: write(near, SGE(0, target.length, key.lkey), target))
    assert target.read(BLOCK, target.length - extra - BLOCK) == data[-BLOCK:]


def t10_dif():
    signed_writes(rig.t10_dif(), 8)


def crc():
    settings = mlx5dv_mkey.Mlx5SigCrc(
        crc_type=dv.MLX5DV_SIG_CRC_TYPE_CRC32, seed=0xFFFFFFFF
    )
    signed_writes({"sig_type": dv.MLX5DV_SIG_TYPE_CRC, "crc": settings}, 4)


def interleaved():
    near, _far = rig.connected_pair()
    (source, data), target = rig.filled_region(MIB), MR(pd, MIB, ACCESS)
    halves = [
        mlx5dv_mkey.Mlx5MrInterleaved(source.buf + start, BLOCK, 0, source.lkey)
        for start in (0, MIB // 2)
    ]
    rounds = MIB // BLOCK // 2
    key = rig.new_key(near, lambda: near.wr_set_mkey_layout_interleaved(rounds, halves))
    measure(lambda: write(near, SGE(0, MIB, key.lkey), target))
    assert target.read(2 * BLOCK, 0) == data[:BLOCK] + data[MIB // 2 :][:BLOCK]


def masked_add():
    masked_fetch_add, of_8_bytes, segments = 0x15, 9, 4
    near, _far = rig.connected_pair()
    word, original = MR(pd, 8, ACCESS), MR(pd, 8, ACCESS)
    control = mlx5dv.WqeCtrlSeg(
        0,
        masked_fetch_add,
        of_8_bytes,
        near.qp_num,
        dv.MLX5_WQE_CTRL_CQ_UPDATE,
        segments,
    )
    operands = struct.pack(">QI4xQQ", word.buf, word.rkey, 1, 1 << 31)
    request = mlx5dv.Wqe(
        [control, operands, mlx5dv.WqeDataSeg(8, original.lkey, original.buf)]
    )

    def add():
        near.wr_start()
        near.wr_raw_wqe(request)
        near.wr_complete()
        complete()

    assert measure(add) == int.from_bytes(word.read(8, 0), "little")


def devx():
    query_adapter = struct.pack(">H14x", 0x101)
    attributes = mlx5dv.Mlx5DVContextAttr(dv.MLX5DV_CONTEXT_FLAGS_DEVX)
    context = mlx5dv.Mlx5Context(attributes, name=rig.context.name)
    measure(lambda: context.devx_general_cmd(query_adapter, 272))


def rendezvous():
    tags = rig.TagRig(MIB)
    measure(lambda: tags.rendezvous(1))
    assert tags.has_data()


def migration():
    pair = near, _far = rig.connected_pair()
    (source, data), target = rig.filled_region(64), MR(pd, 64, ACCESS)

    def arm_and_migrate():
        for qp in pair:
            rig.arm_migration(qp, rig.path_to_self())
        write(near, whole(source), target)
        rig.migrate(near)
        write(near, whole(source), target)
        assert rig.next_event() == e.IBV_EVENT_PATH_MIG

    measure(arm_and_migrate)
    assert target.read(64, 0) == data


def raw_frames(kbps=0):
    sender, receiver = rig.raw_qp(), rig.raw_qp()
    rig.set_rate(sender, kbps)
    rule = FlowAttr(num_of_specs=1, port=1)
    rule.specs.append(EthSpec(dst_mac="03:00:00:00:00:07"))
    _flow = Flow(receiver, rule)
    (frame, _), target = rig.filled_region(1024), MR(pd, 1024, ACCESS)
    frame.write(bytes.fromhex("030000000007 020000000009 88b5"), 14)

    def send():
        receiver.post_recv(RecvWR(num_sge=1, sg=[whole(target)]))
        post(sender, e.IBV_WR_SEND, whole(frame))
        complete(2)

    measure(send)
    assert target.read(1024, 0) == frame.read(1024, 0)


def paced_frames():
    raw_frames(kbps=8192)


for action in sys.argv[1:]:
    signal.alarm(60)
    globals()[action.replace("-", "_")]()
