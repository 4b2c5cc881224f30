"""Serves many clients at once with asyncio: reads each one's region, and writes it back in upper case."""

import argparse
import asyncio
import contextlib
import logging
import sys

import warpcm.aio

MAX_TEXT = 64 << 20
PART = 1 << 20


async def convert(conn: warpcm.aio.Connection, remote: warpcm.Remote) -> None:
    """Turns a part of the client's region into upper case."""
    text = bytearray(remote.length)
    await conn.read(text, remote)
    await conn.write(text.upper(), remote)


async def serve(request: warpcm.aio.Request) -> None:
    """Answers one request, and does what its client asks."""
    try:
        if request.private_data != b"upper":
            await request.reject(b"the only service is 'upper'")
            return
        async with request.accept() as conn:
            async for message in conn:  # until the client closes
                remote = warpcm.Remote.from_bytes(message)
                if remote.length > MAX_TEXT:
                    await conn.send(b"too long")
                    continue
                parts = (remote[start : start + PART] for start in range(0, remote.length, PART))
                await asyncio.gather(*(convert(conn, part) for part in parts))  # many Reads in flight
                await conn.send(b"done")  # it arrives after the Writes
                logging.info("served %s: %d bytes", conn.remote_address, remote.length)
    except warpcm.Error as error:
        logging.warning("%s failed: %s", request.remote_address, error)


async def listen(address: str) -> None:
    """Starts a task for each request."""
    tasks: set[asyncio.Task[None]] = set()
    async with warpcm.aio.listen(address) as listener:
        logging.info("listening on %s", listener.address)
        async for request in listener:
            task = asyncio.create_task(serve(request))
            tasks.add(task)
            task.add_done_callback(tasks.discard)


def main() -> None:
    """Runs the server until Ctrl-C."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="where to listen, as host:port or :port")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(listen(parser.parse_args().address))
    except warpcm.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
