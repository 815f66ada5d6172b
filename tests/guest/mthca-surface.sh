#!/bin/bash
# shellcheck disable=SC2119 # the driver needs no parameter
# mthca's reaction to each fault of mthca-surface.yaml.
# shellcheck source=tests/guest/fault-harness.sh
source ./fault-harness.sh

commands_fail() {
  cause bad-status
  fails_with "Couldn't create CQ" ibv_rc_pingpong
  logged 'SW2HW_CQ failed \(-12\)'
  cause go-stuck
  fails_with 'Resource temporarily unavailable' cat "/sys/class/infiniband/$VRNIC_DEV/ports/1/lid"
  vrnic-mark go-free
}

logs_odd_events() {
  cause odd-events
  logged 'EQ overrun on EQN' '(Unhandled event 0e.*){3}'
}

recovers() {
  cause parity-error
  logged 'Catastrophic error detected: internal parity error' 'ib_mthca: Initializing'
  moves_data
}

falls_back_to_intx() {
  unload_driver
  cause dead-msix
  load_driver
  logged 'NOP command failed to generate interrupt' 'Trying again with MSI-X disabled'
  moves_data
}

gives_up() {
  cause stay-away
  reload_driver
  logged 'PCI device did not come back after reset'
}

check "failed commands" commands_fail
check "failed requests" requests_fail
check "a CQ overrun" cq_overruns 'CQ overrun on CQN'
check "events on queues" ./provoke.py events QP_FATAL QP_REQ_ERR QP_ACCESS_ERR PATH_MIG PATH_MIG_ERR \
  COMM_EST SQ_DRAINED QP_LAST_WQE_REACHED SRQ_LIMIT_REACHED CQ_ERR
check "events that are only logged" logs_odd_events
check "a link flap" link_flaps
check "a parity error" recovers
check "dead MSI-X" falls_back_to_intx
check "no return from a reset" gives_up
finish
