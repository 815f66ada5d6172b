# The faults of bnxt-surface.sh. Each waits for its mark.
# bnxt_en counts its timeout in short sleeps, which take many times as long under emulation.
command_timeout: 0.3
waive: {warnings: [bnxt_sched_reset_txr]}
rules:
  - {name: down, when: {mark: link-down}, then: {fault: link-down}}
  - {name: up, when: {mark: link-up}, then: {fault: link-up}}
  - {name: planned, when: {mark: planned-reset}, then: {fault: planned-reset}}
  - {name: stalled, when: {mark: stall}, then: {fault: stall}}
  - {name: silent, after: no-reply, when: {reply: PORT_PHY_CFG}, nth: 1, then: drop}
  - {name: stale, after: stale-reply, when: {reply: PORT_PHY_CFG}, nth: 1, then: {set: {seq_id: 1}}}
  - {name: no-cq, after: bad-status, when: {command: CREATE_CQ}, nth: 1, then: {fail-with: RESOURCES}}
  - {name: quiet, after: lost-interrupt, when: {interrupt: MSIX}, where: {vector: 0}, nth: 1, then: drop}
  - {name: late, after: late-ah, when: {reply: CREATE_AH}, nth: 1, then: {delay: 9}}
  - {name: undone, after: late, when: {command: DESTROY_AH}, nth: 1, then: {emit: {event: DEBUG_NOTIFICATION}}}
  - {name: sent, after: bad-send, when: {request: SEND}, nth: 1, then: {fail-with: REM_ACCESS_ERR}}
  - {name: received, after: bad-receive, when: {request: RECV}, where: {byte_count: 4096}, nth: 1, then: {fail-with: LOC_PROT_ERR}}
  - {name: completed, after: bad-completion, when: {completion: RES_RC}, nth: 1, then: {fail-with: LOC_LEN_ERR}}
  - name: qp-events
    after: events
    when: {created: QP}
    nth: 1
    wait: 0.5
    then:
      - emit: {event: QP_ERROR_NOTIFICATION, set: {xid: $number, res_err_state_reason: RES_CMP_ERROR}}
      - emit: {event: QP_ERROR_NOTIFICATION, set: {xid: $number, res_err_state_reason: RES_OPCODE_ERROR}}
      - emit: {event: QP_ERROR_NOTIFICATION, set: {xid: $number, res_err_state_reason: RES_RX_INVALID_R_KEY}}
  - name: reported
    when: {mark: reports}
    then:
      - emit: {event: FUNC_EVENT, set: {event: 0x81}}
      - emit: {event: ERROR_REPORT, set: {event_data1: 1}}
      - emit: {event: RING_MONITOR_MSG, set: {event_data1: 7}}
      - emit: {event: ECHO_REQUEST, set: {event_data1: 5}}
  - {name: echoed, when: {command: FUNC_ECHO_RESPONSE}, where: {event_data1: 5}, then: {emit: {event: DEBUG_NOTIFICATION}}}
  - {name: hung, after: tx-hang, until: tx-free, when: {request: TX_BD}, then: drop}
  - {name: garbled, after: bad-tx, when: {completion: TX_L2}, nth: 1, then: {set: {opaque: 0x200100}}}
  - {name: crashed, when: {mark: dead}, then: {fault: fatal}}
  - {name: dead, after: crashed, when: {command: VER_GET}, then: drop}
