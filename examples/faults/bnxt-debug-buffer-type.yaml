# yaml-language-server: $schema=schema.json
# At `vrnic-mark go`, the firmware reports on a debug buffer whose type is out of range, and then
# asks for an echo. From Linux 6.13 until 7.0 the driver indexes an array with that type.
rules:
  - name: bad-type
    when: {mark: go}
    then:
      - emit: {event: DBG_BUF_PRODUCER, set: {event_data1: 0xff}}
      - emit: {event: ECHO_REQUEST}
