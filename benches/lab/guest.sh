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

# perftest_stream SIZE COUNT PROGRAM [OPTION...]: perftest checks nothing, so its buffer is a file.
# It writes from the first half of the client's to the second half of the server's.
perftest_stream() {
  local buffer=/dev/shm/buffer half=$(($1 > 4096 ? $1 : 4096))
  truncate --size $((2 * half)) $buffer
  echo timing
  perftest "${@:3}" --mmap $buffer --noPeak -s "$1" -n "$2" |
    awk -v size="$1" '$1 == size { print "measured", $5 ? 1e-6 / $5 : 0, $2 }'
  pair sh -c "busybox nc -l -p 5000 </dev/null | cmp - $buffer 0 $half" -- \
    bash -c "head -c $half $buffer >/dev/tcp/$VRNIC_PEER/5000"
}

# An operation is one KiB.
tcp_stream() {
  echo timing
  pair python3 tcp.py -- python3 tcp.py "$VRNIC_PEER"
}

# ping compares the data of a reply only if it prints that reply.
round_trip() {
  echo timing
  if ! is_server; then
    ping -n -A -c 300 "$VRNIC_PEER" >/tmp/replies
    if grep -E 'wrong data|CHECKSUM|truncated' /tmp/replies; then fail "ping carried wrong data"; fi
    awk -F / '/^rtt/ { print "measured", $5 / 1e3, 300 }' /tmp/replies
  fi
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
