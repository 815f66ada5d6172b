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
finish
