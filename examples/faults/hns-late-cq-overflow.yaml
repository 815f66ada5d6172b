# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, each CQ is reported to have overflowed just as it is destroyed. The driver
# should take the event or call it bogus, and never touch a CQ that it has freed, as Linux 5.10.223
# can. The race is narrow, so vary `wait`.
rules:
  - name: too-late
    after: go
    when: {command: DESTROY_CQC}
    wait: 0
    then: {emit: {event: CQ_OVERFLOW, set: {queue_num: $tag}}}
