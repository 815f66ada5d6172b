#!/bin/bash
# Requests of 32 SGEs, and regions with each depth of page table.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

echo 1 >/proc/sys/vm/nr_hugepages
for name in 32-sge-{send,srq-send,write,read} {0..3}-hop-region; do
  check "$name" same ./verbs-check "$name"
done
finish
