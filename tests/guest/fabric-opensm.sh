#!/bin/bash
# Stock OpenSM brings up a fabric that has no other manager.
# shellcheck source=tests/guest/fabric.sh
source ./fabric.sh

is_unconfigured() { has_state INIT && is 0x0 cat "$port/lid"; }

# The switch's trap makes OpenSM look again, since it does not sweep by itself here.
comes_back() {
  ibportstate "${lid[right]}" 3 disable >/dev/null
  eventually grep -q 'Removed port' /tmp/opensm.log
  ibportstate "${lid[right]}" 3 enable >/dev/null
  eventually ping -q -c 1 -W 1 192.0.2.3
}

check "the port waits in Init" is_unconfigured
vrnic-barrier
in_guest 1 "OpenSM brings the subnet up" start_opensm --sweep 0
exchange_addresses
check_fabric OpenSM guest1 0
in_guest 1 "OpenSM logs no error" opensm_saw_no_error
if is_full; then
  in_guest 1 "a port that is turned off and on comes back" comes_back
  check_traffic "after the outage"
fi
finish
