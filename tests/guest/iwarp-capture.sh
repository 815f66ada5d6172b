#!/bin/bash
# Each guest sends each kind of iWARP message, and few enough for tshark to read.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

for server_node in 0 1; do
  options=(-a "$(server_address)" -V -C 3 -S 9000)
  check "rping to guest $server_node" pair rping -s "${options[@]}" -- rping -c "${options[@]}"
  check "a Terminate from guest $server_node" same ./verbs-check iwarp-outside
done
finish
