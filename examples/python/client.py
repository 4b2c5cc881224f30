"""Lends server.py a region of memory, and checks that it comes back in upper case."""

import argparse
import asyncio
import sys

import grpc

import rdma
from warpcm.v1 import hosted_pb2, service_pb2, types_pb2


async def run(socket: str, host: str, port: int, text: bytes) -> bytes:
    async with grpc.aio.insecure_channel(f"unix:{socket}") as channel:
        daemon = rdma.Daemon(channel)
        path = (await daemon.Resolve(service_pb2.ResolveRequest(destination=host))).path
        print(f"{path.destination} is reached by {path.port}, from {path.source}")

        # The domain and its regions last as long as this call does.
        domain_call = daemon.OpenDomain(hosted_pb2.OpenDomainRequest())
        domain = (await domain_call.read()).domain_id
        region = await daemon.Register(
            hosted_pb2.RegisterRequest(domain_id=domain, length=len(text), remote_read=True, remote_write=True)
        )
        for start in range(0, len(text), rdma.PART):
            part = text[start : start + rdma.PART]
            await daemon.Store(hosted_pb2.StoreRequest(region_id=region.region_id, position=start, data=part))

        ip = f"[{path.destination}]" if ":" in path.destination else path.destination
        connect = types_pb2.Connect(remote=f"{ip}:{port}", offer=types_pb2.Offer(private_data=region.packed_region))
        conn = rdma.Connection(daemon)
        info = await conn.start(hosted_pb2.OpenRequest(connect=connect, domain_id=domain))
        print(f"connected to {info.remote} with MPA revision {info.mpa_revision}")
        await conn.send(b"ready")
        print(f"the server says {await conn.receive()!r}")
        await conn.close()

        load = daemon.Load(hosted_pb2.LoadRequest(region_id=region.region_id, length=len(text)))
        return b"".join([part.data async for part in load])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", help="the server's name or IP address")
    parser.add_argument("port", type=int, help="the server's port")
    parser.add_argument("--lines", type=int, default=500_000, help="how much text to lend")
    parser.add_argument("--socket", default=rdma.default_socket(), help="warpcmd's socket")
    args = parser.parse_args()

    text = b"".join(b"line %d\n" % n for n in range(args.lines))
    try:
        result = asyncio.run(run(args.socket, args.host, args.port, text))
    except grpc.aio.AioRpcError as failure:
        sys.exit(rdma.explain(failure))
    except (EOFError, asyncio.InvalidStateError):  # the second is a write to a call that has ended
        sys.exit("the server left early")
    if result != text.upper():
        sys.exit("the text came back wrong")
    print(f"{len(result)} bytes came back in upper case")


if __name__ == "__main__":
    main()
