# Debian's stable kernel against its newest, each with room for heavier work.
#   vrnic run qemu-configs/two-kernels.yaml --pair -- ib_write_bw
guests:
  - {model: connectx5, kernel: "6.12", vcpus: 2, memory_mib: 2048}
  - {model: connectx5, kernel: latest, vcpus: 2, memory_mib: 2048}
settle: 5
