# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, the first event of CQ 3, which is the first that a program gets, comes only
# once that CQ has been destroyed. The driver must not follow the event's pointer.
rules:
  - {name: late, after: go, when: {event: CEQE}, where: {cqid: 3}, nth: 1, then: hold}
  - {name: gone, after: late, when: {destroyed: CQ}, where: {number: 3}, nth: 1, wait: 0.5, then: {release: late}}
