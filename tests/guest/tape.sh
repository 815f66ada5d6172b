#!/bin/bash
# A little of everything, with little data, for the fuzzer's tapes.
# shellcheck source=tests/guest/driver.sh
source ./driver.sh

lone_tests() {
  # shellcheck disable=SC2046 # one name to a line
  ./verbs-check "$(runnable $(./verbs-check -l))"
}

check ping ping -c 2 -i 0.1 -s 5000 "$VRNIC_PEER"
options=(-a "$(server_address)" -V -C 3 -S 5000)
check rping pair rping -s "${options[@]}" -- rping -c "${options[@]}"
needs ud datagrams && check datagrams perftest ib_send_lat -c UD -n 5
needs atomics atomics && check atomics perftest ib_atomic_lat -n 5
if is_server; then
  needs ib_transport "the lone tests" && check "the lone tests" lone_tests
  if [[ $VRNIC_DEV == mlx5* ]]; then
    check signatures ./mlx5-depth.py bad-blocks
    ! is_infiniband || check tags ./mlx5-depth.py tags
  fi
fi
vrnic-barrier
check unloading unload_driver
finish
