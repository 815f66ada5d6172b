# A ConnectX-5 against Linux's own RoCE implementation, at the standard Ethernet MTU.
#   vrnic run qemu-configs/connectx5-and-soft-roce.yaml --pair -- ib_write_bw
guests:
  - model: connectx5
  - model: soft-roce
mtu: 1500
