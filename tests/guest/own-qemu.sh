#!/bin/bash
# own-qemu.sh ROLE [iommu]: for guests that were started by hand, and so have no barrier.
# The "peer" outlives a "victim", which is killed in the middle of traffic, and serves its "heir".
# shellcheck source=tests/guest/harness.sh
source ./harness.sh
set -e

tests=$(runnable burst-{send,write,read} rc-fetch-add ud-send)
reads=(ib_read_bw -d "$VRNIC_DEV" -x "$VRNIC_GID" -F --run_infinitely --duration 1 "${perftest_options[@]}")
! is_iwarp || reads+=(--rdma_cm)

domain=/sys/class/infiniband/$VRNIC_DEV/device/iommu_group/type
if [[ ${2-} == iommu ]]; then
  [[ $(<"$domain") == DMA* ]] || fail "the IOMMU does not translate for the card"
else
  [[ ! -e $domain ]] || fail "the card is behind an IOMMU"
fi

case $1 in
  peer)
    "${reads[@]}" &
    eventually listens_or_ended $!
    ./verbs-check "$tests"
    ./verbs-check "$tests"
    ;;
  victim)
    ./verbs-check "$tests" "$VRNIC_PEER"
    "${reads[@]}" "$VRNIC_PEER"
    ;;
  heir) ./verbs-check "$tests" "$VRNIC_PEER" ;;
esac
