# yaml-language-server: $schema=schema.json
# The first CQ that is made after `vrnic-mark go` gets events for some seconds, as fast as the driver takes
# them. The guest should stay responsive. Linux 5.10.223 never leaves its interrupt handler.
rules:
  - name: storm
    after: go
    when: {created: CQ}
    nth: 1
    wait: 0.5
    then: {emit: {event: CEQE, set: {cqn: $number}, count: 80000, interval: 0.00001}}
