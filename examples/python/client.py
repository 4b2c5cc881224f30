"""Lends server.py a region of memory, and checks that it comes back in upper case."""

import argparse
import sys

import warpcm


def lend(address: str, text: bytes) -> bytes:
    """Returns what the server makes of text."""
    with warpcm.connect(address, private_data=b"upper") as conn:
        print(f"connected to {conn.remote_address}")
        region = conn.register(len(text), read=True, write=True)
        region.buffer[:] = text
        conn.send(bytes(region.remote))
        # The server reads and writes the region while this side only waits.
        print(f"the server says {conn.recv(timeout=30)!r}")
    return bytes(region.buffer)  # the memory outlives the connection


def main() -> None:
    """Runs the client."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the server, as host:port")
    parser.add_argument("--lines", type=int, default=500_000, help="how much text to lend")
    args = parser.parse_args()

    text = b"".join(b"line %d\n" % n for n in range(args.lines))
    try:
        result = lend(args.address, text)
    except EOFError:
        sys.exit("the server left early")
    except warpcm.Error as error:
        reason = f" The server says {error.private_data!r}." if error.private_data else ""
        sys.exit(f"{error.code} in phase {error.phase}: {error}{reason}")
    if result != text.upper():
        sys.exit("the text came back wrong")
    print(f"{len(result)} bytes came back in upper case")


if __name__ == "__main__":
    main()
