# yaml-language-server: $schema=schema.json
# From `vrnic-mark go` to `vrnic-mark stop`, the firmware answers no command. With more than 31
# callers, some time out while they wait for a slot. Linux 5.10.223 then uses slot -22.
command_timeout: 3
rules:
  - {name: stuck, origin: hardware, after: go, until: stop, when: {command: any}, then: hold}
  - {name: unstuck, when: {mark: stop}, then: {release: stuck}}
