# The faults of mthca-surface.sh. Each waits for its mark.
rules:
  - {name: no-cq, after: bad-status, when: {command: SW2HW_CQ}, nth: 1, then: {fail-with: LIM_ERR}}
  - {name: busy, after: go-stuck, until: go-free, when: {read: HCR}, where: {offset: 0x80698}, then: {set: {value: 0x800000}}}
  - {name: sent, after: bad-send, when: {request: SEND}, where: {byte_count: 4096}, nth: 1, then: {fail-with: REM_ACCESS_ERR}}
  - {name: received, after: bad-receive, when: {request: RECV}, where: {byte_count: 4096}, nth: 1, then: {fail-with: LOC_PROT_ERR}}
  - {name: completed, after: bad-completion, when: {completion: SEND_ONLY}, where: {byte_cnt: 4096}, nth: 1, then: {fail-with: LOC_LEN_ERR}}
  - {name: full, after: overrun, when: {completion: SEND_ONLY}, where: {byte_cnt: 4096}, nth: 1, then: overrun}
  - name: qp-events
    after: events
    when: {created: QP}
    nth: 1
    wait: 0.5
    then:
      - emit: {event: WQ_CATAS_ERROR, set: {number: $number}}
      - emit: {event: WQ_INVAL_REQ_ERROR, set: {number: $number}}
      - emit: {event: WQ_ACCESS_ERROR, set: {number: $number}}
      - emit: {event: PATH_MIG, set: {number: $number}}
      - emit: {event: PATH_MIG_FAILED, set: {number: $number}}
      - emit: {event: COMM_EST, set: {number: $number}}
      - emit: {event: SQ_DRAINED, set: {number: $number}}
      - emit: {event: SRQ_LAST_WQE, set: {number: $number}}
  - {name: srq-event, after: events, when: {created: SRQ}, nth: 1, wait: 0.5, then: {emit: {event: SRQ_RQ_LIMIT, set: {number: $number}}}}
  - {name: cq-event, after: events, when: {created: CQ}, nth: 1, wait: 0.5, then: {emit: {event: CQ_ERROR, set: {number: $number, cq_syndrome: ACCESS_VIOLATION}}}}
  - {name: noise, when: {mark: odd-events}, then: [{emit: {event: EQ_OVERFLOW}}, {emit: {event: ECC_DETECT, count: 3, interval: 0.01}}]}
  - {name: down, when: {mark: link-down}, then: {fault: link-down}}
  - {name: up, when: {mark: link-up}, then: {fault: link-up}}
  - {name: parity, when: {mark: parity-error}, then: {fault: fatal-parity}}
  - {name: no-msix, after: dead-msix, when: {interrupt: MSIX}, then: drop}
  - {name: no-return, after: stay-away, when: {write: RESET}, nth: 1, then: {fault: vanish}}
