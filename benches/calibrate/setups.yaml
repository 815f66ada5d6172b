# What ./dev calibrate runs: for each setup a lab file for two guests, and perftest's curves in it.
# `points` are [bytes, published figure]. A `bound` is the error in percent that those sizes may have.

- name: cx5-azure
  source: "ConnectX-5 in two Azure HC44rs machines: https://github.com/arsenvlad/azure-hc-vm-example"
  lab: "{guests: [{model: connectx5-ib}], timing: {profile: {cable_ns: 500}}}"
  curves:
    - command: ib_send_lat --inline_size 0
      unit: us
      bounds: [{to: 4096, percent: [-15, 15]}, {from: 1048576, percent: [-15, 15]}]
      points: [
        [2, 2.66], [4, 2.54], [8, 2.56], [16, 2.55], [32, 2.56], [64, 2.61], [128, 2.65], [256, 2.69], [512, 2.73],
        [1024, 2.93], [2048, 3.15], [4096, 3.66], [8192, 4.37], [16384, 5.88], [32768, 8.07], [65536, 11.10],
        [131072, 20.61], [262144, 32.23], [524288, 59.42], [1048576, 101.32], [2097152, 188.55], [4194304, 361.40],
        [8388608, 708.96]]
    - command: ib_send_bw --inline_size 0 --tx-depth 128
      unit: MiB/s
      bounds: [{from: 16384, percent: [-3, 3]}]
      points: [
        [2, 9.73], [4, 19.97], [8, 39.87], [16, 80.02], [32, 160.07], [64, 320.09], [128, 638.23], [256, 1264.57],
        [512, 2523.15], [1024, 4925.47], [2048, 7822.09], [4096, 7903.68], [8192, 10886.39], [16384, 11376.72],
        [32768, 11446.87], [65536, 11469.23], [131072, 11493.20], [262144, 11505.68], [524288, 11489.83],
        [1048576, 11480.01], [2097152, 11497.92], [4194304, 11513.55], [8388608, 11511.92]]

- name: cx4
  source: "ConnectX-4, back to back: https://git.dennispotter.eu/Dennis/masters-thesis"
  lab: "guests: [{model: connectx5-ib}]"
  curves:
    - command: ib_send_lat --inline_size 188
      unit: us
      bounds: [{from: 1024, percent: [-15, 15]}]
      points: [[32, 0.83], [1024, 1.61], [4096, 2.28], [32768, 4.57]]

- name: cx5-latency
  source: &warpforge "ConnectX-5, 100 GbE, back to back, x8 slot: https://github.com/morrismeyer/warpforge"
  lab: "guests: [{model: connectx5}]"
  curves:
    - {command: ib_send_lat, unit: us, bounds: [{percent: [-15, 15]}], points: [[8, 0.92]]}
    - {command: ib_write_lat, unit: us, bounds: [{percent: [-15, 15]}], points: [[8, 0.99]]}

- name: cx5-x8
  source: *warpforge
  lab: "{guests: [{model: connectx5}], timing: {profile: {bus_lanes: 8, bus_max_payload: 512}}}"
  curves:
    - {command: ib_write_bw, unit: Gb/s, bounds: [{percent: [-5, 5]}], points: [[1048576, 55.86]]}
    - {command: ib_read_bw, unit: Gb/s, bounds: [{percent: [-5, 5]}], points: [[1048576, 55.97]]}
    - {command: ib_send_bw, unit: Gb/s, bounds: [{percent: [-5, 5]}], points: [[1048576, 55.88]]}

- name: cx4-lx
  source: "ConnectX-4 Lx, 25 GbE: https://github.com/charlie0129/blog"
  lab: "{guests: [{model: connectx5}], timing: {profile: {link_gbps: 25}}}"
  curves:
    - command: ib_send_bw --inline_size 0 --tx-depth 128 --mtu 1024
      unit: Gb/s
      bounds: [{from: 4096, percent: [-3, 3]}]
      points: [
        [2, 0.0289], [4, 0.0565], [8, 0.12], [16, 0.23], [32, 0.47], [64, 0.92], [128, 2.14], [256, 4.51], [512, 6.70],
        [1024, 13.21], [2048, 22.54], [4096, 22.96], [8192, 23.06], [16384, 23.10], [32768, 23.12], [65536, 23.13],
        [131072, 23.14], [262144, 23.14], [524288, 23.15], [1048576, 23.15], [2097152, 23.15], [4194304, 23.15],
        [8388608, 23.15]]

- name: tavor
  source: "InfiniHost under MPI, which adds to the latency: Liu and others, 2003"
  lab: "guests: [{model: tavor}]"
  curves:
    - {command: ib_write_bw, unit: MB/s, bounds: [{percent: [-10, 10]}], points: [[262144, 871]]}
    - {command: ib_write_lat, unit: us, bounds: [{percent: [-33.8, 0]}], points: [[8, 6.8]]}
    - {command: ib_send_lat, unit: us, bounds: [{percent: [-33.8, 0]}], points: [[8, 6.8]]}

# The other cards have no published figure. Each stands here against its link's rate less headers.
- name: arbel
  source: "16 Gb/s, with 28 bytes for each 2,048"
  lab: "guests: [{model: arbel}]"
  curves: [{command: ib_write_bw, unit: Gb/s, bounds: &link [{percent: [-2, 0.1]}], points: [[262144, 15.78]]}]

- name: bcm57508
  source: "100 Gb/s, with 82 bytes for each 4,096"
  lab: "guests: [{model: bcm57508}]"
  curves: [{command: ib_write_bw, unit: Gb/s, bounds: *link, points: [[262144, 98.04]]}]

- name: bcm57414
  source: &source25 "25 Gb/s, with 82 bytes for each 4,096"
  lab: "guests: [{model: bcm57414}]"
  curves: &curves25 [{command: ib_write_bw, unit: Gb/s, bounds: *link, points: [[262144, 24.51]]}]

- {name: hip08, source: *source25, lab: "guests: [{model: hip08}]", curves: *curves25}

- {name: hip09, source: *source25, lab: "guests: [{model: hip09}]", curves: *curves25}

- name: x722
  source: "10 Gb/s, with 98 bytes for each 4,140"
  lab: "guests: [{model: x722}]"
  curves: [{command: ib_write_bw, unit: Gb/s, bounds: *link, points: [[262144, 9.77]]}]
