#!/usr/bin/env python3
"""mlx5-depth.py ACTION: features of mlx5 that rdma-core's own tests leave unchecked."""

import ctypes
import mmap
import random
import re
import signal
import struct
import subprocess
import sys
import threading
import time

import pyverbs.enums as e
import pyverbs.providers.mlx5.mlx5_enums as dv
from mlx5_rig import (
    ACCESS,
    APPLICATION_TAG,
    BLOCK,
    EAGER,
    FIN,
    FIRST_REFERENCE_TAG,
    RENDEZVOUS,
    TagRig,
    arm_migration,
    complete,
    connected_pair,
    context,
    cq,
    migrate,
    next_event,
    paged_region,
    path_to_self,
    pd,
    post,
    raw_qp,
    set_rate,
    signed_key,
    t10_dif,
    whole,
)
from pyverbs.addr import AH, AHAttr
from pyverbs.mr import MR
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR


def pages_dropped():
    size, rounds = 256 << 10, 8
    near, far = connected_pair()
    (source, from_source), (target, to_target) = paged_region(size), paged_region(size)
    done = threading.Event()

    def drop_pages():
        while not done.wait(0.01):
            start = random.randrange(0, size, mmap.PAGESIZE)
            random.choice([source, target]).madvise(mmap.MADV_DONTNEED, start)

    def by_send():
        far.post_recv(RecvWR(num_sge=1, sg=[whole(to_target)]))
        post(near, e.IBV_WR_SEND, whole(from_source))
        complete(2)

    def by_write():
        post(near, e.IBV_WR_RDMA_WRITE, whole(from_source), to_target)
        complete()

    def by_read():
        post(near, e.IBV_WR_RDMA_READ, whole(to_target), from_source)
        complete()

    threading.Thread(target=drop_pages, daemon=True).start()
    for move in [by_send, by_write, by_read] * rounds:
        source[:] = data = random.randbytes(size)
        for memory in source, target:
            memory.madvise(mmap.MADV_DONTNEED, size // 2)
        move()
        assert target[:] == data, move.__name__
    done.set()

    shown = subprocess.check_output(["rdma", "statistic", "show", "mr"], text=True)
    counts = re.findall(r"page_faults (\d+)", shown)
    assert len(counts) == 2 and min(map(int, counts)) >= 3 * rounds, shown


def t10_crc(block):
    crc = 0
    for byte in block:
        crc ^= byte << 8
        for _ in range(8):
            crc = crc << 1 ^ (0x18BB7 if crc & 0x8000 else 0)
    return crc


def bad_blocks():
    near, _far = connected_pair()
    blocks = [random.randbytes(BLOCK) for _ in range(8)]
    stored = b"".join(
        block + struct.pack(">HHI", t10_crc(block), APPLICATION_TAG, reference)
        for reference, block in enumerate(blocks, FIRST_REFERENCE_TAG)
    )
    source, target = MR(pd, len(stored), ACCESS), MR(pd, 8 * BLOCK, ACCESS)

    def send(data):
        ctypes.memmove(source.buf, bytes(data), len(data))
        key = signed_key(near, source, t10_dif())
        post(near, e.IBV_WR_RDMA_WRITE, SGE(0, target.length, key.lkey), target)
        complete()
        return key.mkey_check()

    assert send(stored).err_type == dv.MLX5DV_MKEY_NO_ERR
    assert target.read(target.length, 0) == b"".join(blocks)

    for index, byte, kind in [
        (5, 77, dv.MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD),
        (0, BLOCK + 3, dv.MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG),
        (7, BLOCK + 7, dv.MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG),
    ]:
        corrupted = bytearray(stored)
        corrupted[index * (BLOCK + 8) + byte] ^= 1
        error = send(corrupted)
        found = error.err_type, error.sig_err.offset
        # The offset counts the tuples too, as iSER takes it to.
        assert found == (kind, index * (BLOCK + 8)), (index, found)


def path_migration():
    source, target = MR(pd, 4096, ACCESS), MR(pd, 4096, ACCESS)

    def states_after_a_write(*pair):
        ctypes.memmove(source.buf, data := random.randbytes(4096), 4096)
        post(pair[0], e.IBV_WR_RDMA_WRITE, whole(source), target)
        complete()
        assert target.read(4096, 0) == data
        return {qp.query(e.IBV_QP_PATH_MIG_STATE)[0].path_mig_state for qp in pair}

    def migrate_one_end(far_path):
        near, far = connected_pair()
        arm_migration(near, path_to_self())
        arm_migration(far, far_path)
        assert states_after_a_write(near, far) == {e.IBV_MIG_ARMED}
        migrate(near)
        return near, far

    near, far = migrate_one_end(path_to_self())
    assert states_after_a_write(near, far) == {e.IBV_MIG_MIGRATED}
    assert next_event() == e.IBV_EVENT_PATH_MIG

    near, far = migrate_one_end(AHAttr(dlid=999))
    post(near, e.IBV_WR_RDMA_WRITE, whole(source), target)
    assert next_event() == e.IBV_EVENT_PATH_MIG_ERR


def wrong_keys():
    """The port's second P_Key is blank, so it matches none."""
    region, address = MR(pd, 64, ACCESS), AH(pd, attr=path_to_self())
    good, blank = (
        QP(pd, QPInitAttr(e.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap())) for _ in "12"
    )
    for index, qp in enumerate([good, blank]):
        attr = QPAttr(port_num=1)
        attr.qkey, attr.pkey_index = 1, index
        qp.to_rts(attr)

    def violations_after(qp, qkey):
        request = SendWR(num_sge=1, sg=[whole(region)])
        request.set_wr_ud(address, good.qp_num, qkey)
        qp.post_send(request)
        complete()
        port = context.query_port(1)
        return port.qkey_viol_cntr, port.bad_pkey_cntr

    assert violations_after(good, 2) == (1, 0)
    assert violations_after(blank, 1) == (1, 1)
    assert violations_after(good, 2) == (2, 1)


def pacing():
    frames, size, kbps = 16, 1000, 128
    qp, frame = raw_qp(), MR(pd, size, ACCESS)

    def seconds_at(rate):
        set_rate(qp, rate)
        started = time.monotonic()
        for _ in range(frames):
            post(qp, e.IBV_WR_SEND, whole(frame))
        complete(frames)
        return time.monotonic() - started

    # A busy host can only make it slower.
    assert seconds_at(kbps) > 0.99 * (frames - 1) * size * 8 / (kbps * 1000)
    seconds_at(0)


def tags():
    rig = TagRig(5000)
    whole_match = e.IBV_WC_TM_MATCH | e.IBV_WC_TM_DATA_VALID

    rig.add(1)
    assert rig.send(EAGER, 0x501, rig.data) == (1, 0, whole_match) and rig.has_data()

    rig.rendezvous(2)
    assert rig.has_data() and rig.spare.read(16, 0) == struct.pack(">B3xIQ", FIN, 77, 2)

    rig.add(3, length=64)
    assert rig.send(RENDEZVOUS, 3, rig.offer)[:2] == (3, e.IBV_WC_TM_RNDV_INCOMPLETE)
    assert rig.target.read(16, 16) == rig.offer

    assert rig.operate(e.IBV_WR_TAG_DEL, handle=rig.add(4)[0])[1:] == (0, 0)
    assert rig.send(EAGER, 4) == (999, 0, 0)

    # Until software has counted that unexpected message, new tags match nothing.
    assert rig.add(5)[1:] == (0, e.IBV_WC_TM_SYNC_REQ)
    assert rig.send(EAGER, 5) == (999, 0, 0)
    rig.operate(e.IBV_WR_TAG_SYNC, unexpected=2)
    assert rig.send(EAGER, 5) == (5, 0, whole_match)


signal.alarm(120)
globals()[sys.argv[1].replace("-", "_")]()
