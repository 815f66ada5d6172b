#!/bin/bash
# Probes the card, opens it and unloads its drivers. A sweep over those three goes:
#
#   vrnic sweep --device bcm57508 --share examples/sweeps:ro --after go --out sweep -- ./reload.sh

core=$(basename "$(realpath /sys/class/infiniband/*/device/driver/module)")
# HiSilicon's three drivers stand side by side on this one.
[[ $core != hns3 ]] || core=hnae3
mapfile -t upper < <(ls "/sys/module/$core/holders")
rmmod "${upper[@]}" "$core" || exit

vrnic-mark go
modprobe -a "$core" "${upper[@]}" && vrnic-wait-port 10 && ibv_devinfo
opened=$?
rmmod "${upper[@]}" "$core" && exit $opened
