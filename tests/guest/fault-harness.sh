# shellcheck shell=bash
# What the scripts that watch a driver's reaction to a fault share.
# shellcheck source=tests/guest/driver.sh
source ./driver.sh

patience=60

# cause MARK: from here on, `logged` sees only what is new.
cause() {
  dmesg --clear
  vrnic-mark "$1"
}

has_logged() { [[ $(dmesg) =~ $1 ]]; }
# logged PATTERN...: waits for each.
logged() {
  local pattern
  for pattern; do eventually has_logged "$pattern"; done
}
never_logged() { ! has_logged "$1"; }

# fails_with PATTERN COMMAND...
fails_with() {
  local output
  if output=$("${@:2}" 2>&1); then fail "it did not fail: ${*:2}"; fi
  echo "$output"
  [[ $output =~ $1 ]]
}

moves_data() {
  vrnic-wait-port "$patience"
  # shellcheck source=/dev/null
  source /run/vrnic/port
  if needs atomics atomics; then same ./verbs-check rc-fetch-add; else same ./verbs-check burst-read; fi
}

# One message between two processes of this guest. Prints what both say.
pingpong() {
  timeout 5 stdbuf -oL ibv_rc_pingpong -g "$VRNIC_GID" -n 1 2>&1 &
  eventually listens_or_ended $!
  timeout 5 stdbuf -oL ibv_rc_pingpong -g "$VRNIC_GID" -n 1 localhost 2>&1 && wait $!
  local status=$?
  wait
  return $status
}

# sees EVENT COMMAND...: the device gives its users this asynchronous event.
sees() {
  ibv_asyncwatch >/tmp/events &
  local watcher=$!
  eventually grep -q 'async event FD' /tmp/events
  "${@:2}"
  eventually grep "IBV_EVENT_$1" /tmp/events
  kill $watcher 2>/dev/null || true
}

port_is() { grep -q "$1" "/sys/class/infiniband/$VRNIC_DEV/ports/1/state"; }

link_flaps() {
  sees PORT_ERR cause link-down
  sees PORT_ACTIVE cause link-up
  moves_data
}

requests_fail() {
  cause bad-send
  fails_with 'remote access error' pingpong
  cause bad-receive
  fails_with 'local protection error' pingpong
  cause bad-completion
  fails_with 'local length error' pingpong
}

cq_overruns() {
  cause overrun
  fails_with '' pingpong
  logged "$1"
}
