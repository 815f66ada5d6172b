# shellcheck shell=bash
# A RAM disk over NVMe, for scripts that have the harness.

nqn=nqn.2014-08.org.example:disk
subsystem=/sys/kernel/config/nvmet/subsystems/$nqn
port=/sys/kernel/config/nvmet/ports/1
disk=/dev/nvme0n1

open_port() { ln -s $subsystem $port/subsystems/; }
close_port() { rm $port/subsystems/$nqn; }

serve_disk() {
  modprobe brd rd_nr=1 rd_size=262144
  modprobe nvmet-rdma
  mount -t configfs none /sys/kernel/config
  mkdir $subsystem $subsystem/namespaces/1 $port
  echo 1 >$subsystem/attr_allow_any_host
  echo -n /dev/ram0 >$subsystem/namespaces/1/device_path
  echo 1 >$subsystem/namespaces/1/enable
  echo rdma >$port/addr_trtype
  echo ipv4 >$port/addr_adrfam
  echo "$VRNIC_ADDR" >$port/addr_traddr
  echo 4420 >$port/addr_trsvcid
  open_port
}

connect() {
  modprobe nvme-rdma
  nvme connect --transport rdma --traddr "$VRNIC_PEER" --trsvcid 4420 --nqn $nqn \
    --reconnect-delay 1
  eventually test -b $disk
}
