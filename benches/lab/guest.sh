# shellcheck shell=bash
# The bench's programs. In a client, each sample prints "timing" and "measured SECONDS COUNT".
# shellcheck source=tests/guest/harness.sh
source ./harness.sh
set -e

# Each guest with an even address is the client of the one before it.
checker() {
  local host=${VRNIC_ADDR##*.} server=()
  ((host % 2)) || server=("${VRNIC_ADDR%.*}.$((host - 1))")
  vrnic-barrier
  timeout 1200 ./verbs-check "$(IFS=, && echo "$*")" "${server[@]}"
}

# perftest_stream SIZE COUNT PROGRAM [OPTION...]
perftest_stream() {
  echo timing
  perftest "${@:3}" --noPeak -s "$1" -n "$2" |
    awk -v size="$1" '$1 == size { print "measured", $5 ? 1e-6 / $5 : 0, $2 }'
}

# An operation is one KiB.
tcp_stream() {
  echo timing
  pair iperf3 --server --one-off -- iperf3 -c "$VRNIC_PEER" -t 1 -f K |
    awk '$NF == "receiver" { print "measured", 1 / $(NF - 2), 1 }'
}

round_trip() {
  echo timing
  is_server || ping -q -f -c 300 "$VRNIC_PEER" | awk -F / '/^rtt/ { print "measured", $5 / 1e3, 300 }'
  vrnic-barrier
}

mlx5_samples() {
  is_server || ./mlx5-speed.py "$@"
  vrnic-barrier
}

rest() {
  vrnic-barrier
  echo timing
  sleep 2
  echo measured 2 1
}
