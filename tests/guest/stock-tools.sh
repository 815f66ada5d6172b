#!/bin/bash
# The programs of rdma-core and perftest, between two guests or in one.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

if is_full; then rounds=1000; else rounds=100; fi

# With -c a pingpong server names the pages that differ, but still exits with 0.
pingpong() {
  is_infiniband || set -- "$@" -g "$VRNIC_GID"
  same "$@" -d "$VRNIC_DEV" -n $rounds | tee /tmp/output
  [[ $(</tmp/output) != *'invalid data'* ]]
}

# rping too exits with 0 after some errors, so count the pings that came back.
rpings() {
  local options=(-a "$1" -V -v -C 20 -S 100)
  pair rping -s "${options[@]}" -- rping -c "${options[@]}" >/tmp/output
  local sides=1
  if is_loopback; then sides=2; fi
  (($(grep -c 'ping data: rdma-ping-' /tmp/output) == 20 * sides))
}

measures() {
  perftest "$@" --iters $rounds | tee /tmp/output
  if is_loopback || ! is_server; then grep -qE "^ [0-9]+ +$rounds " /tmp/output; fi
}

over_ipv6() { VRNIC_ADDR=$VRNIC_ADDR6 VRNIC_PEER=$VRNIC_PEER6 "$@"; }

for events in "" --events; do
  needs ib_transport "the pingpong programs" || break
  for kind in rc uc srq; do
    [[ $kind != uc ]] || needs uc ibv_uc_pingpong || continue
    check "ibv_${kind}_pingpong $events" pingpong "ibv_${kind}_pingpong" -c -s 16385 $events
  done
  needs ud ibv_ud_pingpong && check "ibv_ud_pingpong $events" pingpong ibv_ud_pingpong -c $events
  needs xrc ibv_xsrq_pingpong && check "ibv_xsrq_pingpong $events" pingpong ibv_xsrq_pingpong $events
done

check "rping, IPv4" rpings "$(server_address)"
check "rping, IPv6" rpings "$(server_address6)"
check ucmatose pair ucmatose -c 4 -- ucmatose -c 4 -s "$(server_address)"

for verb in send write read atomic; do
  [[ $verb != atomic ]] || needs atomics "perftest's atomics" || continue
  check "ib_${verb}_lat" measures "ib_${verb}_lat"
  check "ib_${verb}_bw" measures "ib_${verb}_bw"
done
needs atomics "compare and swap" &&
  check "ib_atomic_bw, compare and swap" measures ib_atomic_bw --atomic_type CMP_AND_SWAP
if needs iwarp "perftest over IPv6, which RoCE has among its GIDs"; then
  for verb in send write read; do
    check "ib_${verb}_bw, IPv6" over_ipv6 measures "ib_${verb}_bw" --ipv6-addr
  done
  check "ucmatose, IPv6" pair ucmatose -c 4 -b "$(server_address6)" -- ucmatose -c 4 -s "$(server_address6)"
else
  check "ib_write_bw through rdma_cm" measures ib_write_bw --rdma_cm
fi
if is_full; then
  check "ib_write_bw, both ways on 4 queue pairs" perftest ib_write_bw --bidirectional --qp 4
  check "ib_read_bw with events" measures ib_read_bw --events
  needs send_bw_events "ib_send_bw with events" && check "ib_send_bw with events" measures ib_send_bw --events
  needs ud "ib_send_lat, UD" && check "ib_send_lat, UD" measures ib_send_lat --connection UD
  needs uc "ib_send_lat, UC" && check "ib_send_lat, UC" measures ib_send_lat --connection UC
  needs xrc "ib_send_lat, XRC" && check "ib_send_lat, XRC" measures ib_send_lat --connection XRC
fi
finish
