# yaml-language-server: $schema=schema.json
# Each of four things happens to 5% of all RDMA packets. RC should still deliver every byte.
seed: 7
rules:
  - {name: lose, origin: hardware, when: {packet: rdma}, chance: 0.05, then: drop}
  - {name: reorder, origin: hardware, when: {packet: rdma}, chance: 0.05, then: reorder}
  - {name: duplicate, origin: hardware, when: {packet: rdma}, chance: 0.05, then: duplicate}
  - {name: corrupt, origin: hardware, when: {packet: rdma}, chance: 0.05, then: corrupt}
