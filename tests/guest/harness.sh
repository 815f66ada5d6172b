# shellcheck shell=bash disable=SC2153 # vrnic sets the VRNIC_ variables
# What the guest-side scripts share. Every guest of a lab runs the same script.
set -uo pipefail

failures=0
# The guest that `pair` and `same` make the server.
server_node=0
# Seconds after which a program counts as hung.
patience=120
# Without this, perftest 25.01 asks an hns card what only mlx5 can answer.
perftest_options=()
[[ ${VRNIC_DEV-} != hns_* ]] || perftest_options=(--no_ddp)

is_full() { [[ -n ${VRNIC_TEST_FULL-} ]]; }
is_loopback() { [[ $VRNIC_PEER == "$VRNIC_ADDR" ]]; }
is_infiniband() { [[ -v VRNIC_LID ]]; }
is_iwarp() { [[ $(<"/sys/class/infiniband/$VRNIC_DEV/node_type") == *RNIC ]]; }
is_server() { ((VRNIC_NODE == server_node)); }
server_address() { if is_server; then echo "$VRNIC_ADDR"; else echo "$VRNIC_PEER"; fi; }
server_address6() { if is_server; then echo "$VRNIC_ADDR6"; else echo "$VRNIC_PEER6"; fi; }

fail() {
  echo "$*" >&2
  exit 1
}

# check NAME COMMAND...: reports COMMAND's result by name, and goes on. A function stops at its
# first failing command.
check() {
  local check_name=$1 started=$SECONDS status
  shift
  echo "check: started $check_name"
  # Under `if` or `||`, the shell would ignore `set -e`.
  (
    set -e
    "$@"
  )
  status=$?
  ((status == 0)) || failures=$((failures + 1))
  printf '\ncheck: status %d after %d s: %s\n' $status $((SECONDS - started)) "$check_name"
}

# needs FEATURE WHAT: fails, and says what is left out, if lacks.txt denies a guest's model that feature.
needs() {
  local feature models why
  while read -r feature models why; do
    if [[ $feature == "$1" && ,$models, == *,@(${VRNIC_TEST_MODELS//,/|})?("@$VRNIC_TEST_KERNEL"),* ]]; then
      echo "check: left out $2: $why" >&2
      return 1
    fi
  done <lacks.txt
}

# can_run TEST: as `needs`, for a test of verbs-check.
can_run() {
  case $1 in
    uc-*) needs uc "$1" ;;
    srq-send | burst-srq-send) needs srq "$1" ;;
    rc-read) needs short_reads "$1" ;;
    rc-*-immediate) needs immediate "$1" ;;
    *multicast*) needs multicast "$1" ;;
    ud-*) needs ud "$1" ;;
    *fetch-add | *compare-swap | *atomic | *-to-add) needs atomics "$1" ;;
    window-local-invalidate) needs windows "$1" && needs local_invalidation "$1" ;;
    window-*) needs windows "$1" ;;
    cq-overrun | communication-established) needs queue_events "$1" ;;
    last-wqe-reached) needs srq_errors "$1" ;;
    cq-resize) needs cq_resize "$1" ;;
    sqd) needs sqd "$1" ;;
  esac
}

# runnable TEST...: prints those that can run, as verbs-check takes them.
runnable() {
  local name names=() IFS=$' \t\n'
  for name; do
    if can_run "$name"; then names+=("$name"); fi
  done
  IFS=,
  echo "${names[*]}"
}

# A script's last command. The barrier keeps a failure here from cutting the other guests short.
finish() {
  vrnic-barrier
  ((failures == 0))
}

# eventually COMMAND...: repeats COMMAND until it succeeds.
eventually() {
  local deadline=$((SECONDS + patience))
  until "$@"; do
    ((SECONDS < deadline)) || fail "still false after $patience s: $*"
    sleep 0.05
  done
}

# listens_or_ended PID
listens_or_ended() {
  # In these tables a listener has no remote port, and the state 0A.
  [[ ! -d /proc/$1 || $(</proc/net/tcp)$(</proc/net/tcp6) == *':0000 0A '* ]] ||
    [[ $(rdma resource show cm_id) == *'state LISTEN'* ]]
}

# pair SERVER... -- CLIENT...: starts the client once the server listens. A lone guest runs both.
pair() {
  local server=() pid status=0
  while [[ $1 != -- ]]; do
    server+=("$1")
    shift
  done
  shift

  if is_server; then
    timeout $patience "${server[@]}" &
    pid=$!
    eventually listens_or_ended $pid
  fi
  is_loopback || vrnic-barrier
  if is_loopback || ! is_server; then timeout $patience "$@" || status=$?; fi
  if is_server; then wait $pid || status=$?; fi
  return $status
}

# same COMMAND...: a pair whose client is the server's command with the server's address appended.
same() { pair "$@" -- "$@" "$(server_address)"; }

# perftest PROGRAM [OPTION...]: on InfiniBand it goes by LID, and on iWARP through rdma_cm.
perftest() {
  if is_iwarp; then
    set -- "$@" --rdma_cm
  elif ! is_infiniband; then
    set -- "$@" --gid-index "$VRNIC_GID"
  fi
  same "$@" "${perftest_options[@]}" --ib-dev "$VRNIC_DEV" --CPU-freq
}

# find_gid TYPE PATTERN [NETDEV]: prints the index of the first GID whose text fits the pattern.
find_gid() {
  local port=/sys/class/infiniband/$VRNIC_DEV/ports/1 index type gid netdev
  for index in {0..31}; do
    # The attributes of an empty entry cannot be read.
    { read -r type <"$port/gid_attrs/types/$index"; } 2>/dev/null || continue
    read -r gid <"$port/gids/$index"
    read -r netdev <"$port/gid_attrs/ndevs/$index"
    # shellcheck disable=SC2053 # it is a pattern
    if [[ $type == *"$1" && $gid == $2 && $netdev == "${3-$VRNIC_NETDEV}" ]]; then
      echo "$index"
      return
    fi
  done
  return 1
}
