#!/bin/bash
# A little of everything, with little data, for the fuzzer's tapes.
# shellcheck source=tests/guest/driver.sh
source ./driver.sh
# shellcheck source=tests/guest/disk.sh
source ./disk.sh

lone_tests() {
  # shellcheck disable=SC2046 # one name to a line
  ./verbs-check "$(runnable $(./verbs-check -l))"
}

tunnel() {
  ip link add "$1$2" up type "$1" "${@:3}" remote "$VRNIC_PEER"
  ip address add "203.0.113.$(($2 * 4 + VRNIC_NODE + 1))/30" dev "$1$2"
  pair sh -c "busybox nc -l -p 5000 </dev/null | wc" -- \
    bash -c "head -c 20000 /dev/zero >/dev/tcp/203.0.113.$(($2 * 4 + 1))/5000"
}

use_disk() {
  connect
  dd if=/dev/zero of=$disk bs=20K count=1 oflag=direct
  nvme disconnect --nqn $nqn
}

check ping ping -c 2 -i 0.1 -s 5000 "$VRNIC_PEER"
options=(-a "$(server_address)" -V -C 3 -S 5000)
check rping pair rping -s "${options[@]}" -- rping -c "${options[@]}"
needs ud datagrams && check datagrams perftest ib_send_lat -c UD -n 5
needs atomics atomics && check atomics perftest ib_atomic_lat -n 5
if needs ethernet tunnels; then
  check VXLAN tunnel vxlan 1 id 7 dstport 4789
  check GRE tunnel gre 2 key 7
fi
needs iwarp "iWARP's mistakes" && check "iWARP's mistakes" same ./verbs-check iwarp-bad-key,iwarp-window
if needs fast_registration NVMe; then
  ! is_server || check "serving a disk" serve_disk
  vrnic-barrier
  is_server || check "using the disk" use_disk
  vrnic-barrier
fi
if is_server; then
  needs ib_transport "the lone tests" && check "the lone tests" lone_tests
  if [[ $VRNIC_DEV == mlx5* ]]; then
    check signatures ./mlx5-depth.py bad-blocks
    check "DC, DEVX and indirect keys" python3 /opt/rdma-core/tests/run_tests.py --dev "$VRNIC_DEV" --gid "$VRNIC_GID" \
      -k DCTest.test_dc_send -k send_imm_traffic -k Mlx5MkeyTest.test_mkey_interleaved_new_api -k Mlx5MkeyTest.test_mkey_list_new_api
    ! is_infiniband || check tags ./mlx5-depth.py tags
  fi
fi
vrnic-barrier
check unloading unload_driver
finish
