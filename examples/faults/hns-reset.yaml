# yaml-language-server: $schema=schema.json
# After `vrnic-mark NAME`, guest 0's card is reset in that way at the 2000th RDMA write packet that
# reaches it. The driver should bring the card back.
rules:
  # The driver answers this error with a reset of the function.
  - {name: by-function, origin: hardware, guest: 0, after: function, when: {packet: RDMA_WRITE}, direction: in, nth: 2000, then: {fault: roce-axi-error}}
  - {name: by-chip, origin: hardware, guest: 0, after: global, when: {packet: RDMA_WRITE}, direction: in, nth: 2000, then: {fault: global-reset}}
  - {name: by-firmware, origin: hardware, guest: 0, after: imp, when: {packet: RDMA_WRITE}, direction: in, nth: 2000, then: {fault: imp-reset}}
