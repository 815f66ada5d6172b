#!/bin/bash
# Three guests write to guest 0 at once. Each prints what it sent in 9 s, and its driver's counters.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

writes() {
  nice ib_write_bw --ib-dev "$VRNIC_DEV" --gid-index "$VRNIC_GID" --CPU-freq --iters 1000000 "$@" >/dev/null &
}

counters() {
  ethtool -S "$VRNIC_NETDEV" | tr -d :
  (cd "/sys/class/infiniband/$VRNIC_DEV/ports/1/hw_counters" && grep -H . -- * | tr : ' ')
}

sent() { counters | awk '$1 == "tx_packets_phy" { print $2 }'; }
all_listen() { (($(ss -Hltn | wc -l) == 3)); }
is_sending() { (($(sent) > 1000)); }

incast() {
  local sender before
  if is_server; then
    for sender in 1 2 3; do writes --port 1851$sender; done
    eventually all_listen
  fi
  vrnic-barrier
  is_server || { writes --port "1851$VRNIC_NODE" 192.0.2.1 && eventually is_sending; }
  vrnic-barrier
  before=$(sent)
  # Each guest reads its counter up to some tenths of a second late.
  sleep 9
  echo "share $(($(sent) - before))"
  counters
}

check "incast" incast
finish
