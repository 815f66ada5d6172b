#!/bin/bash
# Error statuses, events and windows on one card.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=$(./verbs-check -l) || exit
for name in $tests; do
  check "$name" timeout "$patience" ./verbs-check "$name"
done
finish
