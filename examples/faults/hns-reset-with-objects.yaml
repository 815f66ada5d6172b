# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, no CQ or region can be destroyed, and the chip resets at the 1000th try.
# The driver should limit its complaints and recover. Linux 5.10.223 floods its log, and stalls.
# In 7.3.11 the reset waits for a process that is ending, which waits a second for the reset at each object.
rules:
  - {name: reset, origin: hardware, after: go, when: {command: [DESTROY_CQC, DESTROY_MPT]}, nth: 1000, then: {fault: global-reset}}
  - {name: stuck, origin: hardware, after: go, until: reset, when: {command: [DESTROY_CQC, DESTROY_MPT]}, then: fail}
