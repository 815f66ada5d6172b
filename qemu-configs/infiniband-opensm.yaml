# The same fabric as infiniband-fabric.yaml with no manager: ports stay in Init until OpenSM runs.
#   vrnic run qemu-configs/infiniband-opensm.yaml -- sh -ec \
#     '[ $VRNIC_NODE != 0 ] || opensm --daemon; vrnic-wait-port; sminfo; vrnic-barrier'
guests:
  - {model: connectx5-ib, switch: left}
  - {model: tavor, switch: right}
  - {model: arbel, switch: right}
infiniband:
  switches: [left, right]
  cables:
    - [left, right]
  built_in_manager: false
