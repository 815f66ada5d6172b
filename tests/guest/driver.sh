# shellcheck shell=bash
# The harness, for scripts that take the card's driver away.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

card=$(realpath /sys/class/infiniband/*/device)

# The kernel never gives the same index to two RDMA devices in a row.
device_index() { rdma dev show | cut -d : -f 1; }
is_replaced() { [[ $(device_index) != @("$1"|) ]]; }

# Sets $core and $upper, the modules that load_driver brings back.
unload_driver() {
  core=$(basename "$(realpath "$card/driver/module")")
  # HiSilicon's three drivers stand side by side on this one.
  [[ $core != hns3 ]] || core=hnae3
  mapfile -t upper < <(ls "/sys/module/$core/holders")
  rmmod "${upper[@]}" "$core"
  [[ ! -e $card/driver ]]
}

# load_driver [PARAMETER...]
load_driver() {
  local module
  modprobe "$core" "$@"
  for module in "${upper[@]}"; do modprobe "$module"; done
}

# reload_driver [PARAMETER...]
reload_driver() {
  unload_driver
  load_driver "$@"
}

reset_function() {
  # Linux 5.10 has no such file, and takes this method first.
  [[ ! -e $card/reset_method ]] || echo flr >"$card/reset_method"
  echo 1 >"$card/reset"
}

reset_unbound() {
  local driver
  driver=$(realpath "$card/driver")
  echo "${card##*/}" >"$driver/unbind"
  reset_function
  echo "${card##*/}" >"$driver/bind"
}
