# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, the RoCE firmware never answers MODIFY_QP. The driver should say that it has
# stalled, and send no more commands, while Ethernet goes on working. Linux then warns that it
# cannot destroy the caller's objects.
command_timeout: 3
waive: {warnings: [uverbs_destroy_ufile_hw]}
rules:
  - {name: stalled, origin: hardware, after: go, when: {command: MODIFY_QP}, then: drop}
