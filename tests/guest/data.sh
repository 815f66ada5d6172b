#!/bin/bash
# Every test of verbs-check that has two sides, between two guests or in one.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=$(./verbs-check -p) || exit
for name in $tests; do
  can_run "$name" && check "$name" same ./verbs-check "$name"
done
if needs infiniband "packets with an optional GRH"; then
  check "with a GRH" same ./verbs-check -G rc-send,rc-read,rc-fetch-add,uc-write,ud-send
fi
if needs iwarp "connections over IPv6"; then
  check "over IPv6" same ./verbs-check -a "$VRNIC_ADDR6" burst-send,burst-write,burst-read
fi
finish
