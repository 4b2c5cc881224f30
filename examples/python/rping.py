"""Talks to rdma-core's rping, as its client or its server.

For each ping the client sends the name of a source buffer, which the server reads, and then that
of a sink, to which the server writes the same text. The server answers each with 16 zero bytes.
"""

import argparse
import sys

import warpcm

GO_ON = bytes(16)
MAX_SIZE = 65535


def text_of(data: bytes | bytearray | memoryview) -> bytes:
    """Returns a C string without its end."""
    return bytes(data).partition(b"\0")[0]


def ping(address: str, count: int, size: int) -> None:
    """Is `rping -c`."""
    with warpcm.connect(address) as conn:
        source, sink = conn.register(size, read=True), conn.register(size, write=True)
        for n in range(count):
            letters = bytes(ord("A") + (n + i) % 58 for i in range(size))
            source.buffer[:] = (b"rdma-ping-%d: " % n + letters)[: size - 1] + b"\0"
            for region in source, sink:
                conn.send(bytes(region.remote))
                conn.recv(timeout=30)
            if sink.buffer != source.buffer:
                sys.exit(f"ping {n} came back with different data")
            print(f"ping data: {text_of(sink.buffer).decode()}")


def serve(address: str) -> None:
    """Is `rping -s`, for one client."""
    with warpcm.listen(address) as listener:
        print(f"listening on {listener.address}", flush=True)
        conn = listener.next_request().accept()
    with conn:
        for message in conn:
            source = warpcm.Remote.from_bytes(message)
            data = bytearray(min(source.length, MAX_SIZE))
            conn.read(data, source)
            conn.send(GO_ON)
            sink = warpcm.Remote.from_bytes(conn.recv(timeout=30))
            conn.write(data[: len(text_of(data)) + 1], sink)
            conn.send(GO_ON)
            print(f"server ping data: {text_of(data)!r}")


def main() -> None:
    """Runs one of the two."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the server, as host:port")
    parser.add_argument("--server", action="store_true", help="listen on the address")
    parser.add_argument("--count", type=int, default=3, help="how many pings to send")
    parser.add_argument("--size", type=int, default=64, help="the bytes in each")
    args = parser.parse_args()
    try:
        if args.server:
            serve(args.address)
        else:
            ping(args.address, args.count, args.size)
    except (warpcm.Error, EOFError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
