# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, one command's event is written but its interrupt is lost. The EQ stays
# disarmed, so no other comes. The driver should poll the EQ after its timeout, and carry on.
command_timeout: 3
rules:
  - {name: answered, after: go, when: {reply: ALLOC_PD}, nth: 1, then: {delay: 0}}
  - {name: lost, origin: hardware, after: answered, when: {interrupt: MSIX}, where: {vector: 0}, nth: 1, then: drop}
