#!/bin/bash
# Sends more MADs than QP1's send queue holds at Linux's default size. docs/bnxt.md says what follows.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

rmmod bnxt_re ib_umad rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs ib_core || exit
modprobe ib_core send_queue_size=128
modprobe --all bnxt_re rdma_ucm
vrnic-wait-port
patience=20
pair ucmatose -c 64 -- ucmatose -c 64 -s "$VRNIC_ADDR"
