"""One end of the benchmark's Python rows: a worker, as in internal/load/worker.go.

A sample is one transfer, from the client's first call until the server has said
that it has every byte. The server compares them all after the clock has stopped.
"""

from __future__ import annotations

import json
import os
import random
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import warpcm

SHIFTS, STEP = 251, 64  # so many different messages, which start so far apart in the text
PERIOD = 1_048_573  # of the text: a prime, so that no misplaced block of a usual size matches
DONE = b"!"


@dataclass
class Job:
    """The fields of the Go type that matter here."""

    stack: str
    size: int
    role: str
    addr: str
    socket: str


def make_text(size: int) -> bytes:
    block = random.Random(0).randbytes(PERIOD)
    return block * ((size + SHIFTS * STEP) // PERIOD + 1)


def offset(n: int) -> int:
    return n % SHIFTS * STEP


def reply(value: object) -> None:
    print(json.dumps(value), flush=True)


def expect_done(answer: bytes) -> None:
    if answer != DONE:
        sys.exit(f"the peer sent {answer!r} in place of {DONE!r}")


def host_and_port(addr: str) -> tuple[str, int]:
    host, _, port = addr.rpartition(":")
    return host, int(port)


def serve_socket(job: Job) -> Callable[[], memoryview]:
    listener = socket.create_server(host_and_port(job.addr))
    reply("{}:{}".format(*listener.getsockname()))
    conn, _ = listener.accept()
    into = memoryview(bytearray(job.size))

    def receive() -> memoryview:
        got = conn.recv_into(into, job.size, socket.MSG_WAITALL)
        conn.sendall(DONE)
        return into[:got]

    return receive


def dial_socket(job: Job, text: bytes) -> Callable[[int], None]:
    conn = socket.create_connection(host_and_port(job.addr))
    source = memoryview(text)

    def transfer(start: int) -> None:
        conn.sendall(source[start : start + job.size])
        expect_done(conn.recv(1))

    return transfer


def serve_warpcm(job: Job) -> Callable[[], memoryview]:
    listener = warpcm.listen(job.addr)
    reply(listener.address)
    conn = next(iter(listener)).accept()
    listener.close()
    region = conn.register(job.size, write=True)
    conn.send(bytes(region.remote))

    def receive() -> memoryview:
        expect_done(conn.recv())  # which follows the Write
        conn.send(DONE)
        return region.buffer

    return receive


def dial_warpcm(job: Job, text: bytes) -> Callable[[int], None]:
    conn = warpcm.connect(job.addr)
    target = warpcm.Remote.from_bytes(conn.recv())
    source = memoryview(text)
    if job.stack == "python":
        source = conn.register(len(text)).buffer
        source[:] = text

    def transfer(start: int) -> None:
        conn.write(source[start : start + job.size], target)
        conn.send(DONE)
        expect_done(conn.recv())

    return transfer


def commands() -> map[str]:
    return map(bytes.decode, iter(lambda: os.read(0, 1), b""))


def server(job: Job, text: bytes) -> None:
    receive = (serve_socket if job.stack == "pysocket" else serve_warpcm)(job)
    n, got = 0, memoryview(b"")
    for command in commands():
        if command == "e":
            # Unlike comparing two memoryviews, this is one memcmp.
            if len(got) != job.size or not text.startswith(got, offset(n)):
                sys.exit(f"message {n}, of {job.size} bytes, arrived damaged")
            n += 1
        reply({})
        if command == "b":
            got = receive()


def client(job: Job, text: bytes) -> None:
    transfer = (dial_socket if job.stack == "pysocket" else dial_warpcm)(job, text)
    reply("")
    n = 0
    for command in commands():
        sample = {}
        if command == "r":
            began = time.perf_counter_ns()
            transfer(offset(n))
            sample = {"Ops": 1, "Elapsed": time.perf_counter_ns() - began}
            n += 1
        reply(sample)


def main() -> None:
    fields = json.loads(os.environ["WARPCM_BENCH_JOB"])
    job = Job(*(fields[name] for name in ("Stack", "Size", "Role", "Addr", "Socket")))
    os.environ["WARPCM_SOCKET"] = job.socket
    (server if job.role == "server" else client)(job, make_text(job.size))


if __name__ == "__main__":
    main()
