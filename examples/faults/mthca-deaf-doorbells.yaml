# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, the card ignores all writes to its doorbell BAR. Nothing is received. A
# driver loaded with fw_cmd_doorbell=1 should fail its interrupt test, and unwind.
# Use arbel: tavor arms its EQs there too, so each of its commands would take 60 s to fail.
rules:
  - {name: deaf, origin: hardware, after: go, when: {write: any}, where: {bar: 2}, then: drop}
