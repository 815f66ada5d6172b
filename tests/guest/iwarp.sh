#!/bin/bash
# Terminates, windows and many connections, between two iWARP cards.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

patience=300
for name in bad-key outside forbidden-{write,read} too-long no-buffer window at-once in-a-row; do
  [[ $name != window ]] || needs windows "iwarp-$name" || continue
  check "iwarp-$name" same ./verbs-check "iwarp-$name"
done
finish
