# yaml-language-server: $schema=schema.json
# The firmware never answers TEARDOWN_HCA. `rmmod mlx5_core` should end, and leave no timer behind.
# Before Linux 6.10 the health timer oopses some seconds later.
command_timeout: 3
rules:
  - {name: silent, origin: hardware, when: {reply: TEARDOWN_HCA}, nth: 1, then: drop}
