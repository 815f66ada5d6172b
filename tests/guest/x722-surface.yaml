# The faults of x722-surface.sh. Each waits for its mark.
waive:
  # In recovery mode, i40e_remove unregisters a devlink that was never registered.
  # Linux 5.10 warns of every hung send ring.
  warnings: [devl_unregister, devlink_notify, devlink_param_unregister, dev_watchdog]
rules:
  - {name: down, when: {mark: link-down}, then: {fault: link-down}}
  - {name: up, when: {mark: link-up}, then: {fault: link-up}}
  - {name: engine, when: {mark: pe-critical-error}, then: {fault: pe-critical-error}}
  - {name: global, when: {mark: global-reset}, then: {fault: global-reset}}
  - {name: emp, when: {mark: emp-reset}, then: {fault: emp-reset}}
  - {name: ecc, when: {mark: ecc-error}, then: {fault: ecc-error}}
  - {name: pci, when: {mark: pci-exception}, then: {fault: pci-exception}}
  - {name: reported, when: {mark: reports}, then: [{fault: hmc-error}, {fault: malicious-driver}]}
  - {name: refused, after: bad-status, when: {command: REG_MR}, nth: 1, then: fail}
  - {name: fatal, after: fatal-status, when: {command: REG_MR}, nth: 1, then: {fail-with: FATAL}}
  - {name: silent, after: no-reply, when: {command: REG_MR}, nth: 1, then: drop}
  - {name: sent, after: bad-send, when: {request: RDMA_READ}, where: {byte_count: 64}, nth: 1, then: {fail-with: LOC_PROT_ERR}}
  - {name: completed, after: bad-completion, when: {completion: RDMA_READ}, nth: 1, then: {fail-with: LOC_LEN_ERR}}
  - {name: overran, after: overrun, when: {completion: RDMA_READ}, nth: 1, then: overrun}
  - {name: garbled, after: crc-error, when: {completion: RDMA_READ}, where: {payldlen: 64}, nth: 1, then: {emit: {event: LLP_RECEIVED_MPA_CRC_ERROR, set: {qpcqid: $qpid}}}}
  - {name: closed, after: bad-close, when: {completion: RDMA_READ}, where: {payldlen: 64}, nth: 1, then: {emit: {event: BAD_CLOSE, set: {qpcqid: $qpid, tcpstate: 1}}}}
  - {name: overflowed, when: {mark: aeq-overflow}, then: [{fault: aeq-overflow}, {emit: {event: LLP_DOUBT_REACHABILITY}}]}
  - {name: stopped, after: tx-hang, when: {write: PFGEN_CTRL}, nth: 1, then: {delay: 0}}
  - {name: hung, after: tx-hang, until: stopped, when: {request: TX_DESC}, then: drop}
  - {name: recovering, after: recovery-mode, until: recovered, when: {read: GL_FWSTS}, then: {set: {value: 0xb0000}}}
  - {name: unreadable, after: bad-nvm, until: good-nvm, when: {command: NVM_READ}, then: fail}
  - {name: dead, after: dead-admin-queue, until: live-admin-queue, when: {command: GET_VERSION}, then: drop}
  - {name: unready, after: engine-down, until: engine-up, when: {read: GLPE_CPUSTATUS}, then: {set: {value: 0}}}
