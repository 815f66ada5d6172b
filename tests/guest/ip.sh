#!/bin/bash
# IP between two guests.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

# ping compares what comes back, but only says so; and it makes up for lost packets with more.
pings() {
  vrnic-barrier
  # IPoIB keeps only three packets while it finds a path or connects.
  ping -c 1 -w "$patience" "${@: -1}"
  # A peer that has stalled answers all at once, and its kernel has room for only four large replies.
  for _ in {1..5}; do ping -c 4 -i 0.01 -w "$patience" -p a5c3 "$@"; done | tee /tmp/output
  [[ $(</tmp/output) != *@(wrong|BAD|DUP|truncated)* ]]
  (($(grep -cE 'icmp_seq=[1-4] ttl' /tmp/output) == 20))
}

iperf() {
  pair iperf3 --server --one-off -- iperf3 --time 1 --client "$@"
}

# Both guests make the same file, whatever their architectures, so the receiver can compare.
tcp_data() {
  local file=/tmp/numbers
  [[ -e $file ]] || seq 1000000 >$file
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

# tunnel_data NUMBER TYPE [OPTION...]: the card's offloads must find the inner headers.
tunnel_data() {
  local name=tunnel$1 network=203.0.113
  ip link add "$name" up type "${@:2}" remote "$VRNIC_PEER"
  ip address add "$network.$(($1 * 4 + VRNIC_NODE + 1))/30" dev "$name"
  tcp_data "$network.$(($1 * 4 + server_node + 1))"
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
if needs ethernet "Ethernet's tunnel offloads"; then
  check "TCP data in VXLAN" tunnel_data 0 vxlan id 7 dstport 4789
  check "TCP data in Geneve" tunnel_data 1 geneve id 7 noudpcsum
  check "TCP data in GRE" tunnel_data 2 gre key 7
  check "TCP data in IPIP" tunnel_data 3 ipip
  check "TCP data in GRE with checksums" tunnel_data 4 gre key 8 csum
fi
if needs infiniband "IPoIB's connected mode"; then
  check "entering connected mode" use_connected_mode
  check_ip ", connected"
  check "a ping that no datagram can hold" pings -M "do" -s 60000 "$VRNIC_PEER"
fi
finish
