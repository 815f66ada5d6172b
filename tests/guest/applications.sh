#!/bin/bash
# applications.sh NAME: a stock program that drives mlx5 in its own way.
# shellcheck source=tests/guest/harness.sh
source ./harness.sh

export UCX_NET_DEVICES=$VRNIC_DEV:1

# Without -P 0, it expects mpirun to have started it.
ucx_test() {
  local program=(ucx_perftest -P 0 -f -d "$UCX_NET_DEVICES" -n 200 -w 10 "$@")
  same "${program[@]}"
}

ucx() {
  local transport
  for transport in rc_mlx5 dc_mlx5 ud_mlx5; do
    check "$transport messages" ucx_test -x $transport -t am_bw
  done
  for transport in rc_mlx5 dc_mlx5; do
    check "$transport writes" ucx_test -x $transport -t put_bw -D zcopy -s 65536
  done
}

# mpirun reaches the other guests through a shell that listens on the virtual wire.
mpi_job() {
  local status=0
  is_server || ./remote-shell.py --serve &
  vrnic-barrier
  if is_server; then
    printf '192.0.2.%d slots=1\n' 1 2 3 4 >/tmp/hosts
    timeout 300 mpirun.openmpi --allow-run-as-root --hostfile /tmp/hosts --bind-to none \
      --prtemca plm_ssh_agent "$PWD/remote-shell.py" --prtemca plm_ssh_no_tree_spawn 1 \
      --mca pml ucx --mca osc ucx -x UCX_NET_DEVICES -x UCX_TLS=rc_mlx5,ud_mlx5,self ./mpi-check.py || status=$?
  fi
  vrnic-barrier
  return $status
}

mpi() { check 'an MPI job' mpi_job; }

serve_files() {
  modprobe -a nfsd rpcrdma
  mkdir -p /srv/files /var/lib/nfs
  touch /etc/exports /var/lib/nfs/{etab,rmtab}
  mount -t tmpfs none /srv/files
  mount -t nfsd none /proc/fs/nfsd
  exportfs -o rw,insecure,no_root_squash,fsid=0 '*:/srv/files'
  rpc.mountd -N 3
  rpc.nfsd -N 3 --rdma=20049 --grace-time 10 --lease-time 10 2
}

copy_files() {
  local size
  mount_files() { timeout $patience mount -t nfs4 -o rdma,port=20049 "$VRNIC_PEER:/" /mnt; }
  mkdir /tmp/files
  for size in 1 4097 300K 16M; do head -c $size /dev/urandom >/tmp/files/$size; done
  modprobe rpcrdma
  mount_files
  grep proto=rdma /proc/mounts
  cp /tmp/files/* /mnt
  # So that the reads miss the cache.
  umount /mnt
  mount_files
  diff -r /tmp/files /mnt
  umount /mnt
}

nfs() {
  if is_server; then check 'serving NFS' serve_files; fi
  vrnic-barrier
  is_server || check 'copying files' copy_files
}

# Guest 0 sends each frame back to its source.
forward_frames() {
  if is_server; then
    echo 64 >/proc/sys/vm/nr_hugepages
    mkfifo /tmp/commands
    stdbuf -oL dpdk-testpmd --in-memory --lcores '(0,1)@0' -a "$(basename "$(realpath "/sys/class/infiniband/$VRNIC_DEV/device")"),dv_flow_en=0" \
      -- --forward-mode macswap --total-num-mbufs 4096 </tmp/commands >/tmp/testpmd 2>&1 &
    exec 3>/tmp/commands
    trap 'cat /tmp/testpmd' EXIT
    eventually grep -q 'Press enter to exit' /tmp/testpmd
  fi
  vrnic-barrier
  is_server || ./provoke.py echoed-frames
  vrnic-barrier
  if is_server; then
    echo >&3
    wait $!
    grep -E 'TX-packets: [1-9][0-9]{2}' /tmp/testpmd
  fi
}

dpdk() { check 'testpmd forwards' forward_frames; }

moderation() { check 'CQ moderation holds events back' same ./verbs-check longest-moderation; }

"$1"
finish
