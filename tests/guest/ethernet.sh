#!/bin/bash
# IP between two guests.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

pings() {
  vrnic-barrier
  # ping compares what comes back, but only says so.
  local report
  report=$(ping -q -f -c 20 -w "$patience" -p a5c3 "$@")
  echo "$report"
  [[ $report == *' 20 received'* && $report != *wrong* ]]
}

iperf() {
  pair iperf3 --server --one-off -- iperf3 --time 1 --client "$@"
}

# Both guests have the same file, so the receiver can compare.
tcp_data() {
  local file=/usr/bin/python3
  pair sh -c "busybox nc -l -p 5000 </dev/null | cmp - $file" -- \
    bash -c "cat $file >/dev/tcp/$1/5000"
}

for peer in "$VRNIC_PEER" "$VRNIC_PEER6"; do
  [[ $peer == *:* ]] && version=IPv6 || version=IPv4
  check "ping, $version" pings "$peer"
  check "ping in fragments, $version" pings -s 20001 "$peer"
  check "iperf3, $version" iperf "$peer"
  for server_node in 1 0; do
    check "TCP data to guest $server_node, $version" tcp_data "$peer"
  done
done
finish
