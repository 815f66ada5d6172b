#!/bin/bash
# The reaction of bnxt_en and bnxt_re to each fault of bnxt-surface.yaml.
# shellcheck source=tests/guest/fault-harness.sh
source ./fault-harness.sh

# recovers MARK PATTERN
recovers() {
  cause "$1"
  logged "$2" 'Device registered with IB successfully'
  moves_data
}

commands_fail() {
  cause no-reply
  fails_with '' ethtool --pause "$VRNIC_NETDEV" rx on
  logged 'Error \(timeout:'
  cause stale-reply
  fails_with '' ethtool --pause "$VRNIC_NETDEV" tx on
  logged 'Discarding out of seq response'
  cause bad-status
  fails_with "Couldn't create CQ" ibv_rc_pingpong
  logged 'cmdq\[0x[0-9a-f]+\]=0x9 status 0x2'
}

loses_an_interrupt() {
  cause lost-interrupt
  moves_data
  never_logged 'FW STALL'
}

# The card's debug notification says that the driver has destroyed the handle by itself.
handle_comes_late() {
  cause late-ah
  timeout 15 ucmatose &
  eventually listens_or_ended $!
  timeout 15 ucmatose -s "$VRNIC_ADDR" || true
  kill $! || true
  logged 'debug notification'
}

reports() {
  cause reports
  logged 'Not handled' 'Pause Storm' 'Ring monitor event' 'echo request' 'debug notification'
}

sending_fails() {
  cause tx-hang
  ./provoke.py flood
  logged 'TX timeout detected'
  cause tx-free
  moves_data
  cause bad-tx
  ./provoke.py flood
  logged 'Invalid Tx completion'
  moves_data
}

bus_fails() {
  modprobe aer_inject
  dmesg --clear
  ./provoke.py pcie-error "$card/.."
  logged 'PCI I/O error detected' 'PCI Slot Reset' 'Device registered with IB successfully'
  moves_data
}

never_recovers() {
  cause dead
  logged 'Firmware reset aborted'
}

check "a link flap" link_flaps
check "failed commands" commands_fail
check "a lost interrupt" loses_an_interrupt
check "a late address handle" handle_comes_late
check "failed requests" requests_fail
check "events on a QP" ./provoke.py events QP_FATAL QP_REQ_ERR QP_ACCESS_ERR
check "the firmware's reports" reports
check "a hung and a garbled send ring" sending_fails
check "a planned reset" recovers planned-reset 'Solicited firmware reset event'
check "a silent hang" recovers stall 'Detected firmware fatal condition'
check "a PCIe error" bus_fails
check "a failed recovery" never_recovers
finish
