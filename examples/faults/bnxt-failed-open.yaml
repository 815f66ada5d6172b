# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, one firmware command of the interface's first open fails; vary `nth`. The
# driver should unwind, and the next open should work. Before Linux 6.12.28 a workqueue warns.
wait_for_ports: false
rules:
  - {name: refused, after: go, when: {command: any}, where: {channel: HWRM}, nth: 3, then: fail}
