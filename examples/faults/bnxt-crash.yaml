# yaml-language-server: $schema=schema.json
# Guest 0's firmware crashes at the 2000th RDMA write packet that reaches it. The driver should
# wait for it to restart, and bring the card back.
rules:
  - {name: crash, origin: hardware, guest: 0, when: {packet: RDMA_WRITE}, direction: in, nth: 2000, then: {fault: fatal}}
