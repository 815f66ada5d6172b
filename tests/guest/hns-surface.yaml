# The faults of hns-surface.sh. Each waits for its mark.
rules:
  - {name: down, when: {mark: link-down}, then: {fault: link-down}}
  - {name: up, when: {mark: link-up}, then: {fault: link-up}}
  - {name: refused, after: bad-status, when: {command: CREATE_CQC}, nth: 1, then: fail}
  - {name: silent, after: no-reply, when: {command: CREATE_CQC}, nth: 1, then: drop}
  - {name: sent, after: bad-send, when: {request: SEND}, nth: 1, then: {fail-with: REM_ACCESS_ERR}}
  - {name: received, after: bad-receive, when: {request: RECV}, where: {byte_count: 4096}, nth: 1, then: {fail-with: LOC_PROT_ERR}}
  - {name: completed, after: bad-completion, when: {completion: RECV_SEND}, nth: 1, then: {fail-with: LOC_LEN_ERR}}
  - {name: overran, after: overrun, when: {completion: RECV_SEND}, nth: 1, then: overrun}
  - name: qp-events
    after: events
    when: {created: QP}
    nth: 1
    wait: 0.5
    then:
      - emit: {event: COMM_EST, set: {queue_num: $number}}
      - emit: {event: WQ_CATAS_ERROR, set: {queue_num: $number}}
      - emit: {event: INV_REQ_LOCAL_WQ_ERROR, set: {queue_num: $number}}
      - emit: {event: LOCAL_WQ_ACCESS_ERROR, set: {queue_num: $number}}
      - emit: {event: XRCD_VIOLATION, set: {queue_num: $number}}
      - emit: {event: INVALID_XRCETH, set: {queue_num: $number}}
  - name: srq-events
    after: events
    when: {created: SRQ}
    nth: 1
    wait: 0.5
    then:
      - emit: {event: SRQ_LIMIT_REACH, set: {queue_num: $number}}
      - emit: {event: SRQ_CATAS_ERROR, set: {queue_num: $number}}
  - {name: cq-events, after: events, when: {created: CQ}, nth: 1, wait: 0.5, then: {emit: {event: CQ_ACCESS_ERROR, set: {queue_num: $number}}}}
  - {name: reported, when: {mark: reports}, then: [{emit: {event: DB_OVERFLOW}}, {emit: {event: FLR}}, {fault: roce-overflow}, {fault: nic-ras-error}]}
  - {name: ecc, when: {mark: roce-ecc-error}, then: {fault: roce-ecc-error}}
  - {name: msix, when: {mark: nic-msix-error}, then: {fault: nic-msix-error}}
  - {name: ncsi, when: {mark: ncsi-error}, then: {fault: ncsi-error}}
  - {name: aeq, when: {mark: aeq-overflow}, then: {fault: aeq-overflow}}
  - {name: imp, when: {mark: poison}, then: {fault: imp-reset}}
  - {name: poisoned, after: imp, when: {read: PF_OTHER_INT}, nth: 1, then: {set: {value: 0x20}}}
  - {name: stopped, when: {command: CFG_RST_TRIGGER}, after: tx-hang, nth: 1, then: {delay: 0}}
  - {name: hung, after: tx-hang, until: stopped, when: {request: TX_BD}, then: drop}
  - {name: slow, when: {mark: stuck}, then: {fault: global-reset}}
  - {name: busy, after: slow, until: unstuck, when: {read: GLOBAL_RESET}, then: {set: {value: 1}}}
