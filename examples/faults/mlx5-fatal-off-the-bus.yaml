# yaml-language-server: $schema=schema.json
# At `vrnic-mark go` the firmware crashes, and the card leaves the bus when the driver resets it.
# Once the root port reports a PCIe error (see docs/faults.md), recovery should stop waiting at once.
rules:
  - {name: crash, origin: hardware, when: {mark: go}, then: {fault: fatal}}
  - {name: gone, origin: hardware, after: crash, when: {write: CMDQ_ADDR_L_SZ}, nth: 1, then: {fault: vanish}}
