#!/usr/bin/env python3
"""noise.py TABLE REGISTER...: writes noise over the card's BARs, under its live driver.

Each argument is BAR:FIRST:END, and TABLE is that of MSI-X. Half of the noise goes to the
registers, which random places would seldom hit.
"""

import mmap
import os
import random
import sys
from pathlib import Path

WRITES = 30_000


def map_bars():
    device = Path("/sys/class/infiniband", os.environ["VRNIC_DEV"], "device")
    for path in device.glob("resource[0-5]"):
        with path.open("r+b") as file:
            yield int(path.name[-1]), memoryview(mmap.mmap(file.fileno(), 0))


random.seed(1)
bars = dict(map_bars())
table, *places = [tuple(map(int, place.split(":"))) for place in sys.argv[1:]]
named = [place for place in places if place[0] in bars]
whole = [(bar, 0, len(memory)) for bar, memory in bars.items()]
for _ in range(WRITES):
    bar, first, end = random.choice(random.choice([named, whole]))
    words = bars[bar].cast(random.choice("IIIQQHB"))
    index = random.randrange(first, end) // words.itemsize % len(words)
    bits = 8 * words.itemsize
    noise = random.getrandbits(bits) >> random.choice([0, 0, bits // 2, bits - 4])
    # QEMU keeps the table. It refuses a narrow write there, which is a bus error on arm64.
    is_in_table = bar == table[0] and index * words.itemsize in range(*table[1:])
    if bits >= 32 or not is_in_table:
        words[index] = noise
print("noise: done")
