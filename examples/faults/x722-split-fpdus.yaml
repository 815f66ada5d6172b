# yaml-language-server: $schema=schema.json
# One in ten segments is cut inside its FPDU. The card passes those to its exception queue, and the
# driver should put them together again.
seed: 7
rules:
  - {name: split, origin: hardware, when: {packet: rdma}, chance: 0.1, then: split}
