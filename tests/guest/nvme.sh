#!/bin/bash
# Guest 0 serves a RAM disk by NVMe over RDMA, and guest 1 keeps a file system on it.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh
# shellcheck source=tests/guest/disk.sh
source ./disk.sh

if is_full; then largest=64M; else largest=8M; fi

disconnect() {
  umount /mnt
  e2fsck -fn $disk
  nvme disconnect --nqn $nqn
  eventually test ! -b $disk
}

# Each sum is of the data on its way to the disk.
write_files() {
  mkfs.ext4 -q $disk
  mount $disk /mnt
  for size in 1 511 4096 4097 70001 1M $largest; do
    head -c "$size" /dev/urandom | tee "/mnt/$size" | md5sum | sed "s|-|/mnt/$size|"
  done >/tmp/sums
  sync
}

read_files() {
  mountpoint -q /mnt || mount $disk /mnt
  echo 3 >/proc/sys/vm/drop_caches
  md5sum --check /tmp/sums
}

controller_is() { [[ $(</sys/class/nvme/nvme0/state) == "$1" ]]; }

# step NODE NAME COMMAND...
step() {
  if ((VRNIC_NODE == $1)); then check "${@:2}"; fi
  vrnic-barrier
}

step 0 "serving a disk" serve_disk
step 1 "connecting" connect
step 1 "writing files" write_files
step 1 "disconnecting" disconnect
step 1 "connecting again" connect
step 1 "checksums after a new connection" read_files
step 0 "closing the port under the mounted file system" close_port
step 1 "losing the connection" eventually controller_is connecting
step 0 "opening the port" open_port
step 1 "reconnecting by itself" eventually controller_is live
step 1 "checksums after the reconnect" read_files
step 1 "disconnecting at the end" disconnect
finish
