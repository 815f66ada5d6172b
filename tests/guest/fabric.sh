# shellcheck shell=bash
# Checks of the fabric in qemu-configs/infiniband-*.yaml, whichever manager runs it:
#
#   guest 0 --EDR-- 2 [left] 1 --EDR-- 1 [right] 2 --SDR-- guest 1
#                                                3 --DDR-- guest 2
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

port=/sys/class/infiniband/$VRNIC_DEV/ports/1
# By the name of a guest or a switch.
declare -A lid guid

# in_guest N CHECK...: the other guests wait.
in_guest() {
  if (($1 == VRNIC_NODE)); then check "${@:2}"; fi
  vrnic-barrier
}

# is EXPECTED COMMAND...
is() {
  local found
  found=$("${@:2}")
  [[ $found == "$1" ]] || fail "${*:2} gave"$'\n'"$found"$'\n'"and not"$'\n'"$1"
}

# field NAME COMMAND...: prints a value from the output of smpquery or perfquery.
field() { "${@:2}" | sed -n "s/^$1:\.*//p"; }

has_state() { [[ $(<"$port/state") == *"$1" ]]; }
has_manager_at() { (($(<"$port/sm_lid") == $1)); }

start_opensm() {
  # -d2 flushes the log. An emulated CPU may miss the default timeout of 200 ms.
  opensm --erase_log_file --log_file /tmp/opensm.log -d2 --timeout 2000 "$@" >/dev/null &
  echo $! >/tmp/opensm.pid
  eventually grep -qs 'SUBNET UP' /tmp/opensm.log
}

stop_opensm() {
  local pid
  pid=$(</tmp/opensm.pid)
  kill "$pid"
  eventually test ! -e "/proc/$pid/fd/0"
  rm /tmp/opensm.log
}

opensm_saw_no_error() { ! grep -A2 ERR /tmp/opensm.log; }

# Each guest tells the others, through the shared folder, what its own kernel and switch say.
exchange_addresses() {
  local switches=(left right right) gid name its_lid its_guid
  vrnic-wait-port || exit
  # shellcheck source=/dev/null
  source /run/vrnic/port
  gid=$(<"$port/gids/0")
  gid=${gid//:/}
  {
    echo "guest$VRNIC_NODE $VRNIC_LID 0x${gid:16}"
    echo "${switches[VRNIC_NODE]} $(field Lid smpquery -D portinfo 0,1 0)" \
      "$(field Guid smpquery -D nodeinfo 0,1)"
  } >"addresses-$VRNIC_NODE"
  vrnic-barrier
  while read -r name its_lid its_guid; do
    lid[$name]=$its_lid
    guid[$name]=$its_guid
  done < <(cat addresses-?)
  vrnic-barrier
}

# Each cable from both ends: a node and its port, the other node and its port, and their speed.
cables() {
  local one one_port other other_port speed
  while read -r one one_port other other_port speed; do
    "$1" "$one" "$one_port" "$other" "$other_port" "$speed"
    "$1" "$other" "$other_port" "$one" "$one_port" "$speed"
  done <<'END' | sort
left 1 right 1 EDR
left 2 guest0 1 EDR
right 2 guest1 1 SDR
right 3 guest2 1 DDR
END
}

discovered_line() { echo "$1 ${lid[$1]} $2 ${guid[$1]} 4x $5 $3 ${lid[$3]} $4 ${guid[$3]}"; }
discovered() {
  ibnetdiscover --ports | sed -nE "s/^.. +(.*) - .. +(.*) \( '(\w+).*' - '(\w+).*/\3 \1 \4 \2/p" |
    tr -s ' ' | sort
}

link_line() {
  local -A gbps=([SDR]=2.5 [DDR]=5.0 [EDR]=25.78125)
  echo "${lid[$1]} $2 4X ${gbps[$5]} Gbps Active/ LinkUp ${lid[$3]} $4"
}
links() {
  iblinkinfo --line | tr -s ' ' |
    sed -nE 's/.*" ([0-9]+ [0-9]+)\[ \] ==\( ?(.*)\)==> \w+ ([0-9]+ [0-9]+)\[.*/\1 \2 \3/p' | sort
}

# routes SWITCH: the port for each node's first LID.
routes() {
  local table name
  table=$(ibroute --no_dests "${lid[$1]}")
  for name in left right guest{0,1,2}; do
    [[ $table =~ $(printf '0x%04x' "${lid[$name]}")\ ([0-9]+) ]] && echo -n "$((10#${BASH_REMATCH[1]}))"
  done
}

# hops FROM TO: the port that each hop leaves by, and the node that it reaches.
hops() { ibtracert "${lid[$1]}" "${lid[$2]}" | sed -nE 's/^\[(.)\] -> .*"(\w+).*/\1 \2/p' | xargs; }

master() { sminfo | sed -E 's/.*lid ([0-9]+) sm guid (\w+),.* /\1 \2 /'; }

# diagnostics MANAGER
diagnostics() {
  is "$(cables discovered_line)" discovered
  is "$(cables link_line)" links
  is "$(printf '%d %#x SMINFO_MASTER' "${lid[$1]}" "${guid[$1]}")" master
  is 01211 routes left
  is 10123 routes right
  is '1 left 1 right 3 guest2' hops guest0 guest2
  is '1 right 2 guest1' hops guest2 guest1
}

# Without --flood it would sleep for a second after each.
pongs() { [[ $(ibping --flood --count 3 --timeout 2000 "$@") == *"--- $name"*' 3 received'* ]]; }

# By LID, and by GUID, for which ibping asks the administrator for a path.
ibpings() {
  local name=guest$(((VRNIC_NODE + 1) % 3))
  eventually pongs "${lid[$name]}"
  pongs --Guid "${guid[$name]}"
}

# The first needs the broadcast group, and the second a group that a guest created.
ip_pings() {
  ip neighbour flush dev "$VRNIC_NETDEV"
  ping -q -c 1 -w "$patience" -s 2016 -M 'do' "$VRNIC_PEER"
  ping -q -c 1 -w "$patience" "$VRNIC_PEER6"
}

# between SERVER CLIENT SERVER-COMMAND... -- CLIENT-COMMAND...: the third guest only keeps step.
between() {
  server_node=$1
  if ((VRNIC_NODE == $1 || VRNIC_NODE == $2)); then pair "${@:3}"; else vrnic-barrier; fi
}

# rpings SERVER CLIENT: rdma_cm finds the path, and rping checks what it reads and writes.
rpings() {
  local options=(-a "192.0.2.$(($1 + 1))" -V -v -C 5 -S 5000)
  between "$1" "$2" rping -s "${options[@]}" -- rping -c "${options[@]}" >/tmp/output
  ((VRNIC_NODE != $1 && VRNIC_NODE != $2)) || is 5 grep -c 'ping data: rdma-ping-' /tmp/output
}

# Ports on the way from guest 1 to guest 0, with the direction in which each sees the data.
way=('guest1 1 Xmit' 'right 2 Rcv' 'right 1 Xmit' 'left 1 Rcv' 'left 2 Xmit' 'guest0 1 Rcv')

clear_counters() {
  local name
  for name in left right guest{0,1}; do perfquery --extended --Reset_only "${lid[$name]}" 255; done
}

# counted NODE PORT DIRECTION PACKETS [OPTION]: that many of 2048 bytes, and little else.
counted() {
  local counters packets words
  counters=$(perfquery "${@:5}" "${lid[$1]}" "$2")
  packets=$(field "Port$3Pkts" echo "$counters")
  words=$(field "Port$3Data" echo "$counters")
  # Each has 24 bytes of headers and CRC. Management and IPoIB add some packets of their own.
  ((packets >= $4 && packets < $4 + 200 && words >= $4 * 518 && words < $4 * 518 + 20000)) ||
    fail "$1 port $2 counts $packets packets and $words words for $4 packets"
}

counters_show_the_writes() {
  local place
  for place in "${way[@]}"; do
    # shellcheck disable=SC2086 # it has three words
    counted $place 3200 --extended
  done
  counted left 1 Rcv 3200
  counted right 3 Xmit 0
}

check_counters() {
  local write=(ib_write_bw --CPU-freq --size 65536 --iters 100 --mtu 2048)
  in_guest 2 "$1: perfquery clears counters" clear_counters
  check "$1: 3200 packets of writes" between 0 1 "${write[@]}" -- "${write[@]}" 192.0.2.1
  vrnic-barrier
  in_guest 2 "$1: perfquery counts them" counters_show_the_writes
}

# check_traffic STAGE
check_traffic() {
  check "$1: IPoIB" ip_pings
  vrnic-barrier
  check "$1: rping from guest 1 to guest 0" rpings 0 1
  check "$1: rping from guest 0 to guest 2" rpings 2 0
}

# check_fabric STAGE MANAGER OBSERVER: at full depth every guest observes.
check_fabric() {
  if is_full || (($3 == VRNIC_NODE)); then check "$1: diagnostics" diagnostics "$2"; fi
  check "$1: ibping" ibpings
  check_traffic "$1"
  check_counters "$1"
}

ibping --Server >/dev/null &
