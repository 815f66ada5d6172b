# Two ConnectX-5 guests on one wire.
#   vrnic run qemu-configs/connectx5-pair.yaml --pair -- ib_write_bw
guests:
  - model: connectx5
  - model: connectx5
