"""tcp.py [SERVER]: one sample of TCP. The server compares the data once the clock has stopped."""

import random
import socket
import sys
import time

PORT = 5000
# A period of this length fits no segment, page or buffer.
DATA = random.Random(1).randbytes(1_000_003) * 32


def receive() -> None:
    # Filling it takes the page faults before the clock starts.
    buffer = bytearray(b"\xff") * len(DATA)
    with socket.create_server(("", PORT)) as listener, listener.accept()[0] as peer:
        peer.recv_into(buffer, 0, socket.MSG_WAITALL)
        peer.send(b"!")
        peer.recv(1)
    if buffer != DATA:
        sys.exit("TCP carried wrong data")


def send(server: str) -> None:
    with socket.create_connection((server, PORT)) as peer:
        started = time.monotonic()
        peer.sendall(DATA)
        peer.recv(1)
        seconds, kib = time.monotonic() - started, len(DATA) / 1024
    print("measured", seconds / kib, kib)


if sys.argv[1:]:
    send(sys.argv[1])
else:
    receive()
