# Three generations of InfiniBand cards on two switches, under the built-in subnet manager.
#   vrnic run qemu-configs/infiniband-fabric.yaml -- iblinkinfo
guests:
  - {model: connectx5-ib, switch: left}
  - {model: tavor, switch: right}
  - {model: arbel, switch: right}
infiniband:
  switches: [left, right]
  cables:
    - [left, right]
