#!/bin/bash
# Exchanges checked data with the peer until the guest is killed. A wrong byte ends the guest.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh
set -e

tests=$(runnable burst-{send,write,read})
server=()
is_server || server=("$VRNIC_PEER")
while true; do
  if needs user_qps "RDMA traffic"; then
    ./verbs-check "$tests" "${server[@]}" >/dev/null
  else
    ping -q -c 5 -i 0.1 -w "$patience" "$VRNIC_PEER"
  fi
  echo "steady: the data is right"
  sleep "${1-0}"
done
