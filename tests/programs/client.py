"""Tries something every few milliseconds, and prints how often that failed."""

import socket
import struct
import sys
import time

HELD: list[socket.socket] = []


def query(address: tuple[str, int]) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.sendto(b"?", address)


def connect(address: tuple[str, int]) -> None:
    with socket.socket() as client:
        client.settimeout(0.1)
        client.connect(address)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def hold(address: tuple[str, int]) -> None:
    while True:
        HELD.append(socket.create_connection(address))


def main(action: str, host: str, port: str, seconds: str) -> None:
    failures, end = 0, time.monotonic() + float(seconds)
    while time.monotonic() < end:
        time.sleep(0.005)
        try:
            {"query": query, "connect": connect, "hold": hold}[action]((host, int(port)))
        except OSError:
            failures += 1
    print(failures)


main(*sys.argv[1:])
