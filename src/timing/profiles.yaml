# Each card's timing. A figure is [value, basis, source], and docs/timing.md lists the sources.

connectx5: &connectx5
  clock_mhz: [1000, assumed, only times in cycles depend on it]
  units: [8, assumed, "near the ceiling of a message in 5 ns, from the sPIN slides"]
  request_cycles: [45, fitted, 17.6 million requests a second on one QP (Kalia 2016)]
  packet_cycles: [10, assumed, fast enough for the link at any MTU]
  pipeline_cycles: [10, fitted, the ConnectX-5's 8 B send latency]
  write_check_cycles: [300, fitted, the ConnectX-5's 8 B write latency]
  command_cycles: [30000, assumed, no figure was found]
  push_bytes: [256, published, half of a BlueFlame register]
  cached_contexts: [512, assumed, StaR 2021 has the peak rate end near 450 connections]
  cached_pages: [16384, assumed, no figure was found]
  interrupt_gap_ns: [0, assumed, the driver's own moderation of each CQ applies]
  bus_lanes: [16, published, the card's slot]
  bus_lane_gbps: [7.235, published, PCIe 3 (Neugebauer 2018)]
  bus_directions: [2, published, PCIe]
  bus_max_payload: [256, assumed, usual on servers]
  bus_request_bytes: [24, published, pcie-model]
  bus_completion_bytes: [20, published, pcie-model]
  bus_crossing_ns: [75, fitted, the ConnectX-5's 8 B send latency]
  bus_jitter_ns: [120, assumed, about one turn of a program's polling loop]
  bus_read_ns: [547, published, Neugebauer 2018]
  link_gbps: [100, published, the card's port]
  cable_ns: [10, assumed, a short cable and no switch]

connectx5-ib:
  <<: *connectx5
  link_gbps: [97.2, fitted, EDR's writes top out at 96.6 Gb/s]

tavor: &tavor
  <<: *connectx5
  clock_mhz: [200, assumed, only times in cycles depend on it]
  units: [2, assumed, no figure was found]
  request_cycles: [200, assumed, no figure was found]
  packet_cycles: [60, assumed, fast enough for the link]
  pipeline_cycles: [60, fitted, 6.8 us under MPI (Liu 2003)]
  write_check_cycles: [0, assumed, no figure was found]
  command_cycles: [10000, fitted, making a QP takes 49 us at least (cmtime)]
  push_bytes: [0, published, the card has no BlueFlame]
  cached_contexts: [512, assumed, as the ConnectX-5]
  interrupt_gap_ns: [0, assumed, the driver sets no moderation]
  bus_lanes: [1, published, one PCI-X bus]
  bus_lane_gbps: [8.512, published, 64 bits at 133 MHz]
  bus_directions: [1, published, PCI-X]
  bus_max_payload: [512, assumed, PCI-X's default burst]
  bus_request_bytes: [64, fitted, 871 MB/s (Liu 2003)]
  bus_completion_bytes: [48, fitted, 871 MB/s (Liu 2003)]
  bus_crossing_ns: [400, assumed, no figure was found]
  bus_read_ns: [800, assumed, no figure was found]
  link_gbps: [8, published, four SDR lanes]

arbel:
  <<: *tavor
  request_cycles: [100, fitted, 4.1 us under MPI on PCIe cards (Liu 2005)]
  pipeline_cycles: [40, fitted, 4.1 us under MPI on PCIe cards (Liu 2005)]
  command_cycles: [10000, assumed, as the Tavor]
  bus_lanes: [8, published, the card's slot]
  bus_lane_gbps: [2.3, assumed, enough for the link; a real PCIe 1 slot has under 2]
  bus_directions: [2, published, PCIe]
  bus_max_payload: [256, assumed, usual on servers]
  bus_request_bytes: [24, published, pcie-model]
  bus_completion_bytes: [20, published, pcie-model]
  bus_crossing_ns: [300, assumed, no figure was found]
  bus_read_ns: [700, assumed, no figure was found]
  link_gbps: [16, published, four DDR lanes]

bcm57508: &unmeasured
  <<: *connectx5
  units: [8, assumed, as the ConnectX-5]
  request_cycles: [45, assumed, as the ConnectX-5]
  pipeline_cycles: [10, assumed, as the ConnectX-5]
  write_check_cycles: [300, assumed, as the ConnectX-5]
  push_bytes: [0, assumed, each WQE is fetched]
  cached_contexts: [512, assumed, as the ConnectX-5]
  interrupt_gap_ns: [4000, assumed, it stands for the driver's settings]
  bus_crossing_ns: [75, assumed, as the ConnectX-5]

bcm57414: &unmeasured25
  <<: *unmeasured
  bus_lanes: [8, assumed, usual for such a card]
  link_gbps: [25, published, the card's port]

hip08: *unmeasured25

hip09: *unmeasured25

x722:
  <<: *unmeasured25
  link_gbps: [10, published, the card's port]
