# yaml-language-server: $schema=schema.json
# At `vrnic-mark go` the card reports a catastrophic error. The driver should tell its users, reset
# the card and probe it again.
rules:
  - {name: catastrophe, origin: hardware, when: {mark: go}, then: {fault: fatal}}
