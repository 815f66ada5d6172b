# yaml-language-server: $schema=schema.json
# After `vrnic-mark short` or `vrnic-mark long`, every packet of guest 0 is lost from its 20th RDMA
# message on. The card first doubts that its peer can be reached, and gives up after some 5 s.
rules:
  - {name: short-outage, guest: 0, after: short, when: {packet: rdma}, nth: 20, then: drop}
  - {name: short-is-over, after: short-outage, when: {timer: 1}, then: {release: short-outage}}
  - {name: lost-briefly, origin: hardware, guest: 0, after: short-outage, until: short-is-over, when: {packet: any}, then: drop}
  - {name: long-outage, guest: 0, after: long, when: {packet: rdma}, nth: 20, then: drop}
  - {name: lost, origin: hardware, guest: 0, after: long-outage, until: mended, when: {packet: any}, then: drop}
