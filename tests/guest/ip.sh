#!/bin/bash
# IP between two guests.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

# ping compares what comes back, but only says so; and it makes up for lost packets with more.
pings() {
  vrnic-barrier
  ping -c 20 -i 0.01 -w "$patience" -p a5c3 "$@" | tee /tmp/output
  [[ $(</tmp/output) != *@(wrong|BAD|DUP|truncated)* ]]
  (($(grep -cE 'icmp_seq=([1-9]|1[0-9]|20) ttl' /tmp/output) == 20))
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

use_connected_mode() {
  echo connected >"/sys/class/net/$VRNIC_NETDEV/mode"
  ip link set "$VRNIC_NETDEV" mtu 65520
  # The mode is part of a neighbour's hardware address.
  vrnic-barrier
  ip neighbour flush all
}

# check_ip [SUFFIX]
check_ip() {
  for peer in "$VRNIC_PEER" "$VRNIC_PEER6"; do
    [[ $peer == *:* ]] && how=IPv6${1-} || how=IPv4${1-}
    check "ping, $how" pings "$peer"
    check "large ping, $how" pings -s 20001 "$peer"
    check "iperf3, $how" iperf "$peer"
    for server_node in 1 0; do
      check "TCP data to guest $server_node, $how" tcp_data "$peer"
    done
  done
}

check_ip
if needs infiniband "IPoIB's connected mode"; then
  check "entering connected mode" use_connected_mode
  check_ip ", connected"
  check "a ping that no datagram can hold" pings -M "do" -s 60000 "$VRNIC_PEER"
fi
finish
