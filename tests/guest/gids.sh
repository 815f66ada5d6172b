#!/bin/bash
# Each kind of packet from each kind of GID, between two guests.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=$(runnable rc-{send,write-immediate,read,fetch-add,compare-swap} uc-send ud-{send,multicast})

# from_gid TYPE PATTERN [NETDEV]
from_gid() {
  same ./verbs-check -g "$(eventually find_gid "$@")" "$tests"
}

add_vlan() {
  ip link add link "$VRNIC_NETDEV" name tagged up type vlan id 100
  ip address add "198.51.100.$((VRNIC_NODE + 1))/24" dev tagged
}

ipv4='0000:*:ffff:*'
check "RoCE v1" from_gid v1 'fe80:*'
check "RoCE v2, IPv4" from_gid v2 "$ipv4"
check "RoCE v2, IPv6" from_gid v2 '2001:*'
check "adding a VLAN" add_vlan
check "RoCE v1, VLAN" from_gid v1 "$ipv4" tagged
check "RoCE v2, IPv4, VLAN" from_gid v2 "$ipv4" tagged
check "connection management" pair ucmatose -- ucmatose -s "$VRNIC_PEER"
finish
