#!/bin/bash
# The reaction of hclge, hns3 and hns_roce to each fault of hns-surface.yaml.
# shellcheck source=tests/guest/fault-harness.sh
source ./fault-harness.sh

# recovered PATTERN...
recovered() {
  logged "$@" 'Reset done' 'RoCE client reinit finished'
  moves_data
}

# recovers MARK PATTERN...
recovers() {
  cause "$1"
  recovered "${@:2}"
}

# resets_on_request KIND PATTERN
resets_on_request() {
  dmesg --clear
  ethtool --reset "$VRNIC_NETDEV" "$1"
  recovered "$2"
}

# Linux 6.12 gives no event for it.
port_follows_the_link() {
  cause link-down
  eventually port_is DOWN
  cause link-up
  moves_data
}

mailboxes_fail() {
  cause bad-status
  fails_with "Couldn't create CQ" ibv_rc_pingpong
  logged 'mailbox 0x16 error'
  cause no-reply
  fails_with "Couldn't create CQ" ibv_rc_pingpong
  logged 'mailbox 0x16 timeout'
  moves_data
  never_logged 'Reset done'
}

reports() {
  cause reports
  logged 'DB overflow' 'function level reset' 'ROCEE Non-Fatal RAS error' 'imp_itcm0_ecc_mbit_err'
  moves_data
  never_logged 'Reset done'
}

sending_hangs() {
  cause tx-hang
  ./provoke.py flood
  recovered 'NETDEV WATCHDOG' '(PF|global) reset requested'
}

reset_sticks() {
  cause stuck
  logged 'Wait for reset timeout' 're-schedule reset task'
  vrnic-mark unstuck
  recovered
}

check "a link flap" port_follows_the_link
check "failed mailboxes" mailboxes_fail
check "failed requests" requests_fail
check "a CQ overrun" cq_overruns 'CQ 0x[0-9a-f]+ overflow'
check "events" ./provoke.py events COMM_EST QP_FATAL QP_REQ_ERR QP_ACCESS_ERR{,,} SRQ_LIMIT_REACHED SRQ_ERR CQ_ERR \
  QP_LAST_WQE_REACHED
check "errors that are only logged" reports
check "a function reset by ethtool" resets_on_request dedicated 'PF reset requested'
check "a global reset by ethtool" resets_on_request all 'global reset requested'
if needs imp_request "a firmware reset by ethtool"; then
  check "a firmware reset by ethtool" resets_on_request mgmt 'IMP reset requested'
fi
check "a firmware reset with a cause" recovers poison 'IMP reset interrupt' 'IMP RD poison'
check "an ECC error" recovers roce-ecc-error 'ROCEE RAS 2bit ECC error' 'global reset interrupt'
check "an error in the MAC" recovers nic-msix-error egu_cge_afifo_ecc_mbit_err 'global reset interrupt'
check "an NCSI error" recovers ncsi-error 'NCSI error' 'global reset interrupt'
check "an AEQ overflow" recovers aeq-overflow 'AEQ overflow' 'PF reset requested'
check "a hung send ring" sending_hangs
check "a stuck reset" reset_sticks
finish
