# The faults of mlx5-surface.sh. Each waits for its mark.
command_timeout: 5
waive: {warnings: [mlx5r_umr_post_send_wait]}
rules:
  - {name: stalled, when: {mark: stall}, then: {fault: stall}}
  - {name: asserted, when: {mark: assert}, then: {fault: assert}}
  - {name: healed, when: {mark: heal}, then: {fault: heal}}
  - {name: disabled, when: {mark: disable}, then: {fault: reset}}
  - {name: foreign, when: {mark: foreign-reset}, then: {fault: foreign-reset}}
  - {name: gone, when: {mark: vanish}, then: {fault: vanish}}
  - {name: back, when: {mark: reappear}, then: {fault: reappear}}
  - {name: booting, after: slow-boot, when: {reply: DISABLE_HCA}, nth: 1, then: {fault: slow-boot}}
  - {name: booted, after: booting, when: {timer: 40}, then: {fault: heal}}
  - {name: no-pd, after: bad-status, when: {command: ALLOC_PD}, nth: 1, then: {fail-with: LIM_ERR}}
  - {name: garbled, after: bad-delivery, when: {reply: ALLOC_PD}, nth: 1, then: {set: {delivery_status: OUT_LENGTH_ERR}}}
  - {name: hung, after: hang, when: {command: ALLOC_PD}, nth: 1, then: {delay: 12}}
  - {name: more, when: {mark: more-pages}, then: {emit: {event: PAGE_REQUEST, set: {num_pages: 7}}}}
  - {name: given, after: more, when: {command: MANAGE_PAGES}, where: {op_mod: 1, input_num_entries: 7}, nth: 1, then: {emit: {event: PAGE_REQUEST, set: {num_pages: -5}}}}
  - {name: taken, after: given, when: {reply: MANAGE_PAGES}, where: {output_num_entries: 5}, nth: 1, then: {emit: {event: TEMP_WARN_EVENT, set: {sensor_warning_lsb: 1}}}}
  - {name: cable, when: {mark: cable}, then: {emit: {event: PORT_MODULE_EVENT, set: {module_status: 3, module_error_type: 2}}}}
  - {name: sent, after: bad-send, when: {request: SEND}, where: {qpn: 0..0xffffff}, nth: 1, then: {fail-with: REM_ACCESS_ERR}}
  - {name: received, after: bad-receive, when: {request: RECV}, where: {byte_count: 4096}, nth: 1, then: {fail-with: LOC_PROT_ERR}}
  - {name: completed, after: bad-completion, when: {completion: RESP_SEND}, where: {byte_cnt: 4096}, nth: 1, then: {fail-with: LOC_LEN_ERR}}
  - {name: full, after: overrun, when: {completion: RESP_SEND}, where: {byte_cnt: 4096}, nth: 1, then: overrun}
  - name: qp-events
    after: events
    when: {created: QP}
    nth: 1
    wait: 0.5
    then:
      - emit: {event: WQ_CATAS_ERROR, set: {number: $number}}
      - emit: {event: WQ_INVAL_REQ_ERROR, set: {number: $number}}
      - emit: {event: WQ_ACCESS_ERROR, set: {number: $number}}
  - {name: srq-event, after: events, when: {created: RMP}, nth: 1, wait: 0.5, then: {emit: {event: SRQ_CATAS_ERROR, set: {number: $number}}}}
  - {name: cq-event, after: events, when: {created: CQ}, nth: 1, wait: 0.5, then: {emit: {event: CQ_ERROR, set: {error_cqn: $number, cq_syndrome: OVERRUN}}}}
  - {name: umr, after: bad-umr, when: {request: UMR}, nth: 1, then: fail}
  - {name: frame, after: bad-frame, when: {request: SEND}, where: {sqn: 0..0xffffff}, nth: 1, then: fail}
  - {name: quiet, after: lost-frame, when: {interrupt: MSIX}, where: {vector: 1}, nth: 1, then: drop}
  - {name: down, when: {mark: link-down}, then: {fault: link-down}}
  - {name: up, when: {mark: link-up}, then: {fault: link-up}}
