#!/bin/bash
# Error statuses, events, windows and long queues on one card.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

tests=$(./verbs-check -l) || exit
for name in $tests; do
  case $name in
    window-*) needs windows "$name" || continue ;;
    sqd) needs sqd "$name" || continue ;;
  esac
  check "$name" timeout "$patience" ./verbs-check "$name"
done
finish
