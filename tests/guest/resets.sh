#!/bin/bash
# Guest 0 loses its card in each way, and must then move data with guest 1 again.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

card=$(realpath "/sys/class/infiniband/$VRNIC_DEV/device")
driver=$(realpath "$card/driver")

reload_driver() {
  local core upper
  core=$(basename "$(realpath "$driver/module")")
  mapfile -t upper < <(ls "/sys/module/$core/holders")
  rmmod "${upper[@]}" "$core"
  [[ ! -e $card/driver ]]
  modprobe -a "$core" "${upper[@]}"
}

reset_function() {
  echo flr >"$card/reset_method"
  echo 1 >"$card/reset"
}

reset_unbound() {
  echo "${card##*/}" >"$driver/unbind"
  reset_function
  echo "${card##*/}" >"$driver/bind"
}

# The kernel never gives the same index to two RDMA devices in a row.
device_index() { rdma dev show | cut -d : -f 1; }
is_replaced() { [[ $(device_index) != @("$1"|) ]]; }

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
  same ./verbs-check burst-send,burst-read,rc-fetch-add,ud-send
}

# survives NAME COMMAND...
survives() {
  if ((VRNIC_NODE == 0)); then check "$@"; fi
  check "data after $1" moves_data
}

if ((VRNIC_BOOT == 1)); then
  check "data at first" moves_data
  for round in {1..10}; do
    survives "reload $round" reload_driver
  done
  survives "a reset with no driver" reset_unbound
  survives "a reset under the driver" reset_bound
  if ((VRNIC_NODE == 0)); then vrnic-reboot; fi
fi
check "data after a reboot" moves_data
finish
