#!/bin/bash
# The built-in manager runs a fabric, yields it to OpenSM, and takes it back.
# shellcheck source=tests/guest/fabric.sh
source ./fabric.sh

has_built_in_lids() { is '1 2 3 4 5' echo "${lid[left]}" "${lid[right]}" "${lid[guest0]}" "${lid[guest1]}" "${lid[guest2]}"; }
has_lid_pair() { ((VRNIC_LID % 2 == 0)) && is 1 cat "$port/lid_mask_count"; }

# hand_over GUEST
hand_over() {
  # With two LIDs for each card, OpenSM cannot keep the odd ones that it finds.
  in_guest "$1" "OpenSM in guest $1 takes over" start_opensm --lmc 1
  exchange_addresses
  check "the port has OpenSM's LIDs" has_lid_pair
  check "the port knows OpenSM" has_manager_at "${lid[guest$1]}"
  if is_full; then check_fabric "OpenSM in guest $1" "guest$1" 2; else check_traffic OpenSM; fi

  in_guest "$1" "OpenSM in guest $1 stops" stop_opensm
  check "the port knows the built-in manager again" eventually has_manager_at 1
  exchange_addresses
  check "the built-in LIDs are back" has_built_in_lids
  if is_full; then check_fabric "taken back" left 2; else check_traffic "taken back"; fi
}

exchange_addresses
check "switches and then guests have LIDs from 1" has_built_in_lids
check_fabric built-in left 1
hand_over 0
if is_full; then hand_over 2; fi
finish
