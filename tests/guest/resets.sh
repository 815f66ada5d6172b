#!/bin/bash
# Guest 0 loses its card in each way, and must then move data with guest 1 again.
# shellcheck source=tests/guest/driver.sh
source ./driver.sh

# The driver must notice by itself, and start again.
reset_bound() {
  local before
  before=$(device_index)
  reset_function
  eventually is_replaced "$before"
}

moves_data() {
  vrnic-wait-port "$patience"
  # shellcheck source=/dev/null
  source /run/vrnic/port
  # An IPoIB address changes with each load of the driver.
  ip neighbour flush all
  if needs user_qps "RDMA traffic"; then
    same ./verbs-check "$(runnable burst-send burst-read rc-fetch-add ud-send)"
  else
    vrnic-barrier
    ping -c 2 -i 0.1 -w "$patience" "$VRNIC_PEER"
    vrnic-barrier
  fi
}

intx_count() { awk -v line="$(<"$card/irq"):" '$1 == line && /IO-APIC/ { print $2 }' /proc/interrupts; }

interrupts_on_intx() {
  local before
  before=$(intx_count)
  same ibv_rc_pingpong --events -c -n 200
  grep "^ *$(<"$card/irq"):" /proc/interrupts
  [[ ! -e $card/msi_irqs ]]
  (($(intx_count) - before >= 100))
}

# survives NAME COMMAND...
survives() {
  if ((VRNIC_NODE == 0)); then check "$@"; fi
  check "data after $1" moves_data
}

if ((VRNIC_BOOT == 1)); then
  check "data at first" moves_data
  if is_full; then rounds=10; else rounds=2; fi
  for ((round = 1; round <= rounds; round++)); do
    survives "reload $round" reload_driver
  done
  if needs flr "function-level resets"; then
    survives "a reset with no driver" reset_unbound
    if needs bound_flr "a reset under the driver"; then survives "a reset under the driver" reset_bound; fi
  fi
  if needs intx "traffic on INTx"; then
    check "a reload without MSI-X" reload_driver msi_x=0
    check "data on INTx" moves_data
    check "completion events on INTx" interrupts_on_intx
  fi
  if ((VRNIC_NODE == 0)); then vrnic-reboot; fi
fi
check "data after a reboot" moves_data
finish
