#!/bin/bash
# Checked data and IP between two guests of a timed lab, whose drivers must not have lost patience.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

no_driver_timed_out() {
  # The kernel's command line and its clocks come before the drivers.
  ! dmesg | sed '1,/Run \/init/d' | grep -iE 'time(d)? ?out'
}

check "ping" ping -c 3 -i 0.01 -s 20000 "$VRNIC_PEER"
if needs user_qps "checked data"; then
  check "checked data" same ./verbs-check "$(runnable burst-{send,write,read} rc-fetch-add ud-send)"
  check "completion events" perftest ib_send_lat --events --iters 100
fi
check "no driver timed out" no_driver_timed_out
finish
