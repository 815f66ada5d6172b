# shellcheck shell=bash
# The harness, for scripts that take the card's driver away.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

card=$(realpath /sys/class/infiniband/*/device)

# reload_driver [PARAMETER...]
reload_driver() {
  local core upper module
  core=$(basename "$(realpath "$card/driver/module")")
  mapfile -t upper < <(ls "/sys/module/$core/holders")
  rmmod "${upper[@]}" "$core"
  [[ ! -e $card/driver ]]
  modprobe "$core" "$@"
  for module in "${upper[@]}"; do modprobe "$module"; done
}
