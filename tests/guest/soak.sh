#!/bin/bash
# One life of a guest of the soak: traffic, a reload, a reset, and traffic until it is killed.
# shellcheck source=tests/guest/driver.sh
source ./driver.sh
set -e

# RDMA stays within the card, since the lab's other guests may speak another protocol.
neighbour=$VRNIC_PEER
VRNIC_PEER=$VRNIC_ADDR
server_node=$VRNIC_NODE

moves_data() {
  vrnic-wait-port "$patience"
  # shellcheck source=/dev/null
  source /run/vrnic/port
  same ./verbs-check "$(runnable burst-{send,write,read})"
}

moves_data
# shellcheck disable=SC2119 # it needs no parameter
reload_driver
moves_data
if needs flr "a function-level reset"; then
  reset_unbound
  moves_data
fi
eventually ping -c 1 -w 5 "$neighbour"
ping -q -f -s 20000 "$neighbour" &
perftest ib_read_bw --run_infinitely --duration 1
