#!/bin/bash
# fault-cases.sh NAME: the driver's reaction to examples/faults/NAME.yaml.
# shellcheck source=tests/guest/fault-harness.sh
source ./fault-harness.sh

mlx5-lost-interrupt() {
  cause go
  moves_data
  logged 'recovered after timeout'
  never_logged 'No done completion'
}

mlx5-slots-exhausted() {
  ./provoke.py many-callers
  logged 'No done completion' 'timed out while waiting for a slot|canceled on out of queue timeout'
  never_logged 'cmd\[-22\]'
  moves_data
}

mlx5-teardown-unanswered() {
  unload_driver
  logged 'TEARDOWN_HCA\(0x103\) timeout'
  # Long enough for a health timer that was left behind to run.
  sleep 4
  modprobe mlx5_ib
  moves_data
}

mlx5-fatal-off-the-bus() {
  modprobe aer_inject
  cause go
  logged 'Issuing FW Reset'
  local started=$SECONDS
  ./provoke.py pcie-error "$card/.."
  logged 'PCI channel offline, stop waiting'
  ((SECONDS - started < 30))
}

# crashes EVENT PATTERN...: guest 0's users see the event, and its kernel logs its recovery.
crashes() {
  local writes=(ib_write_bw --gid-index "$VRNIC_GID" --size 65536 --duration 50 "${perftest_options[@]}")
  if ((VRNIC_NODE == 0)); then
    dmesg --clear
    "${writes[@]}" &
    local pid=$!
    eventually listens_or_ended $pid
    sees "$1" vrnic-barrier
    logged "${@:2}"
    # It may have ended with its device.
    kill $pid || true
  else
    vrnic-barrier
    fails_with 'Failed status 12' timeout "$patience" "${writes[@]}" "$VRNIC_PEER"
  fi
  vrnic-barrier
  moves_data
}

mlx5-crash() { crashes DEVICE_FATAL 'Fatal error 5 detected' 'health recovery succeeded'; }

bnxt-crash() { crashes DEVICE_FATAL 'Fatal firmware reset event' 'Device registered with IB successfully'; }

bnxt-roce-stall() {
  cause go
  fails_with 'Failed to modify QP' ibv_rc_pingpong -g "$VRNIC_GID"
  logged 'FW STALL Detected'
  ip link set "$VRNIC_NETDEV" down
  ip link set "$VRNIC_NETDEV" up
  logged 'NIC Link is Up'
}

# bnxt-failed-open [MARK...]: after each mark, the first open of a fresh driver.
bnxt-failed-open() {
  local mark
  for mark in "${@:-go}"; do
    modprobe --remove bnxt_re bnxt_en
    modprobe bnxt_en
    cause "$mark"
    ip link set eth0 up || true
    logged 'error 0x1|NIC Link is Up'
    ip link set eth0 down
    ip link set eth0 up
    eventually grep -q 1 /sys/class/net/eth0/carrier
  done
}

bnxt-debug-buffer-type() {
  cause go
  logged 'echo request'
  vrnic-wait-port "$patience"
}

# Guest 0's card garbles what it says of a frame.
bnxt-bad-receives() {
  local mark
  for mark in 'RX cons' 'RX buffer error'; do
    ((VRNIC_NODE == 0)) || return 0
    cause "${mark// /-}"
    ping -c 3 -i 0.2 -w "$patience" "$VRNIC_PEER"
    logged "$mark"
  done
}

hns-late-cq-overflow() {
  cause go
  ./provoke.py objects 50
  logged 'CQ 0x[0-9a-f]+ overflow'
  moves_data
}

hns-reset-with-objects() {
  dmesg --clear
  ./provoke.py objects 2000 go
  logged 'DESTROY_CQ failed|failed to destroy mpt' 'RoCE client reinit finished'
  (($(dmesg | wc -l) < 300))
  moves_data
}

hns-completion-storm() {
  ./provoke.py hold-a-cq 12
  grep 'hns.*ceq-0' /proc/interrupts | awk '{ print; exit $2 < 100 }'
  moves_data
}

hns-reset() {
  local kind
  for kind in function:'PF reset requested' global:'global reset interrupt' imp:'IMP reset interrupt'; do
    ((VRNIC_NODE != 0)) || vrnic-mark "${kind%:*}"
    crashes DEVICE_FATAL "${kind#*:}" 'RoCE client reinit finished'
  done
}

mthca-catastrophic-error() {
  sees DEVICE_FATAL cause go
  logged 'Catastrophic error detected: internal error' 'ib_mthca: Initializing'
  moves_data
}

mthca-late-reply() { ./provoke.py late-reply; }

mthca-deaf-doorbells() {
  reload_driver fw_cmd_doorbell=1
  moves_data
  # With a send outstanding, unloading would wait for ever.
  unload_driver
  cause go
  load_driver fw_cmd_doorbell=1
  logged 'NOP command failed to generate interrupt .*, aborting'
  [[ ! -e $card/driver ]]
  rmmod "$core"
  load_driver
  eventually port_is ACTIVE
  fails_with 'remote address' pingpong
}

x722-reset() {
  local before options=(-a "$(server_address)" -V)
  before=$(device_index)
  cause go
  # Each rping ends with its connection, or else at its time limit.
  patience=15 pair rping -s "${options[@]}" -- rping -c "${options[@]}" || true
  ((VRNIC_NODE != 0)) || eventually is_replaced "$before"
  moves_data
}

x722-outage() {
  ((VRNIC_NODE != 0)) || vrnic-mark short
  same ./verbs-check burst-read
  ((VRNIC_NODE != 0)) || cause long
  patience=20 fails_with '' perftest ib_read_lat
  # i40iw ends the connection without a word.
  [[ $VRNIC_NODE != 0 || ! -d /sys/module/irdma ]] || logged 'abnormal ae_id = 0x50a'
  ((VRNIC_NODE != 0)) || vrnic-mark mended
  moves_data
}

x722-split-fpdus() {
  same ./verbs-check rc-send,burst-write,burst-read
  same ./verbs-check -a "$VRNIC_ADDR6" burst-write
}

bad-wire() {
  for server_node in 0 1; do
    # Soft-RoCE is never guest 0, so it makes the requests only when that one serves.
    if is_full && { ((server_node)) || needs many_naks "long messages from guest 1"; }; then
      same ./verbs-check rc-send,rc-write,rc-read
    fi
    same ./verbs-check "$(runnable burst-{send,write,read} rc-fetch-add)"
  done
}

dead-wire() {
  if is_server; then
    fails_with '' perftest ib_read_lat
  else
    fails_with 'Failed status 12' perftest ib_read_lat
  fi
}

check "$1" "$@"
finish
