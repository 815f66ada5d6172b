#!/bin/bash
# A card in guest 0 against Linux's own RoCE in guest 1, each as requester and as responder.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=(rc-{send,send-immediate,write,write-immediate,read,fetch-add,compare-swap} ud-send)
if is_full; then
  tests+=(uc-{send,write-immediate} ud-{send-immediate,multicast} {burst,large}-{send,write,read})
fi

for server_node in 0 1; do
  for name in "${tests[@]}"; do
    check "$name to guest $server_node" same ./verbs-check "$name"
  done
  check "IPv6 to guest $server_node" \
    same ./verbs-check -g "$(find_gid v2 '2001:*')" rc-read,ud-send
  check "ucmatose to guest $server_node" pair ucmatose -- ucmatose -s "$VRNIC_PEER"
done
finish
