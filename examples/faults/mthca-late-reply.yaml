# yaml-language-server: $schema=schema.json
# After `vrnic-mark go`, one QUERY_QPEE times out, which takes 60 s. Its failure comes late, with
# the old token, just after the next one is posted. That one should still get its own result.
rules:
  - {name: late, origin: hardware, after: go, when: {reply: QUERY_QPEE}, nth: 1, then: [fail, hold]}
  - {name: next, after: late, when: {command: QUERY_QPEE}, nth: 1, then: [{delay: 0.2}, {release: late}]}
