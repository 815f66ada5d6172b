# Two ConnectX-5 on 25 Gb/s links, of which the second sits in a narrow slot.
guests:
  - model: connectx5
  - {model: connectx5, profile: {bus_lanes: 2}}
timing:
  mode: lockstep
  profile: {link_gbps: 25}
