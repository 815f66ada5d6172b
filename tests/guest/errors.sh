#!/bin/bash
# Error statuses, events, windows and long queues on one card.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=$(./verbs-check -l) || exit
for name in $tests; do
  can_run "$name" && check "$name" timeout "$patience" ./verbs-check "$name"
done
finish
