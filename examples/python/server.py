"""Turns its clients' memory into upper case, by RDMA Read and Write.

A client names a region in its private data and sends a message when the region
is ready. The server reads it, writes it back, and sends a message in return.
"""

import argparse
import asyncio
import struct
import sys

import grpc

import rdma
from warpcm.v1 import hosted_pb2, service_pb2, types_pb2

MAX_LENGTH = 256 << 20


def check(request: types_pb2.Connection) -> rdma.Remote | None:
    """Returns the region that a request names, if it is one that we serve."""
    try:
        region = rdma.Remote.unpack(request.peer.private_data)
    except struct.error:
        return None
    return region if region.length <= MAX_LENGTH else None


async def answer(daemon: rdma.Daemon, request: types_pb2.Connection) -> None:
    region = check(request)
    if region is None:
        why = types_pb2.Offer(private_data=b"name a region of at most 256 MiB")
        await daemon.Reject(service_pb2.RejectRequest(request_id=request.id, offer=why))
        print(f"rejected {request.remote}", flush=True)
        return

    conn = rdma.Connection(daemon)
    try:
        await conn.start(hosted_pb2.OpenRequest(accept=types_pb2.Accept(request_id=request.id)))
        await conn.receive()
        text = await conn.read(region)
        await conn.write(text.upper(), region)
        await conn.send(b"done")  # a message never overtakes a Write
        await conn.close()
    finally:
        conn.abort()
    print(f"served {request.remote}: {len(text)} bytes", flush=True)


async def answer_or_report(daemon: rdma.Daemon, request: types_pb2.Connection) -> None:
    try:
        await answer(daemon, request)
    except grpc.aio.AioRpcError as failure:
        print(f"{request.remote}: {rdma.explain(failure)}", file=sys.stderr)
    except (EOFError, asyncio.InvalidStateError):  # the second is a write to a call that has ended
        print(f"{request.remote} left early", file=sys.stderr)


async def serve(socket: str, address: str) -> None:
    async with grpc.aio.insecure_channel(f"unix:{socket}") as channel:
        daemon = rdma.Daemon(channel)
        answering: set[asyncio.Task[None]] = set()
        async for event in daemon.Listen(service_pb2.ListenRequest(local=address)):
            if event.HasField("listening"):
                print(f"listening on {event.listening.local}", flush=True)
            elif event.HasField("request"):
                task = asyncio.create_task(answer_or_report(daemon, event.request))
                answering.add(task)
                task.add_done_callback(answering.discard)
            elif event.HasField("expired"):
                print(f"request {event.expired.request_id} expired: {event.expired.error.message}", file=sys.stderr)
            elif event.HasField("dropped"):
                print(f"dropped {event.dropped.remote}: {event.dropped.error.message}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="where to listen, such as 127.0.0.1:7174 or :7174")
    parser.add_argument("--socket", default=rdma.default_socket(), help="warpcmd's socket")
    args = parser.parse_args()
    try:
        asyncio.run(serve(args.socket, args.address))
    except grpc.aio.AioRpcError as failure:
        sys.exit(rdma.explain(failure))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
