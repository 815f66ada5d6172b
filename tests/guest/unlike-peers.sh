#!/bin/bash
# unlike-peers.sh [MORE-TESTS...]
# Two different implementations, each as requester and as responder.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=(rc-{send,send-immediate,write,write-immediate,read,fetch-add,compare-swap} ud-send)
tests+=(uc-{send,write-immediate} ud-{send-immediate,multicast} "$@")

for server_node in 0 1; do
  for name in "${tests[@]}"; do
    can_run "$name" && check "$name to guest $server_node" same ./verbs-check "$name"
  done
  if is_infiniband; then
    other_route=(-G)
  elif is_iwarp; then
    other_route=(-a "$VRNIC_ADDR6")
  else
    other_route=(-g "$(find_gid v2 '2001:*')")
  fi
  check "a GRH or IPv6 to guest $server_node" same ./verbs-check "${other_route[@]}" "$(runnable rc-read rc-write ud-send)"
  check "ucmatose to guest $server_node" pair ucmatose -- ucmatose -s "$VRNIC_PEER"
done
if is_infiniband; then check "a directed route to the switch" smpquery --Direct nodeinfo 0,1; fi
finish
