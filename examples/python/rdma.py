"""What client.py and server.py share: a few calls of warpcmd, wrapped for asyncio."""

import os
import struct
from dataclasses import dataclass
from typing import Any

import grpc

from warpcm.v1 import hosted_pb2, service_pb2_grpc, types_pb2

Daemon = service_pb2_grpc.ConnectionManagerServiceStub

# One gRPC message holds at most 4 MiB, so longer data travels in parts.
PART = 1 << 20


def default_socket() -> str:
    """Returns $WARPCM_SOCKET, else the user's daemon if there is one, else the system's."""
    own = os.path.join(os.environ.get("XDG_RUNTIME_DIR", "/run"), "warpcm", "warpcm.sock")
    return os.environ.get("WARPCM_SOCKET") or (own if os.path.exists(own) else "/run/warpcm/warpcm.sock")


def explain(failure: grpc.aio.AioRpcError) -> str:
    """Describes a failed call, with the daemon's own code and phase if it gave them."""
    for key, value in failure.trailing_metadata() or ():
        if key == "warpcm-error-bin":
            error = types_pb2.Error.FromString(value)
            text = f"{types_pb2.Code.Name(error.code)} in {types_pb2.Phase.Name(error.phase)}: {error.message}"
            if error.HasField("reject"):
                text += f"; the peer says {error.reject.private_data!r}"
            return text
    return f"{failure.code().name}: {failure.details()}"


@dataclass(frozen=True)
class Remote:
    """Names a peer's memory."""

    offset: int
    stag: int
    length: int

    @classmethod
    def unpack(cls, data: bytes) -> "Remote":
        """Reads the 16 bytes of RegisterResponse.packed_region, or raises struct.error."""
        return cls(*struct.unpack(">QII", data))


class Connection:
    """A hosted connection, which does one thing at a time."""

    def __init__(self, daemon: Daemon) -> None:
        self._call = daemon.Open()
        self._early: list[hosted_pb2.Message] = []

    async def start(self, first: hosted_pb2.OpenRequest) -> types_pb2.Connection:
        """Connects or accepts, as the first message says."""
        await self._call.write(first)
        return await self._next("established")

    async def send(self, data: bytes) -> None:
        for start in range(0, max(len(data), 1), PART):
            part = hosted_pb2.Send(data=data[start : start + PART], more=start + PART < len(data))
            await self._call.write(hosted_pb2.OpenRequest(send=part))
        await self._next("completion")

    async def receive(self) -> bytes:
        data = bytearray()
        while True:
            part = self._early.pop(0) if self._early else await self._next("message")
            data += part.data
            if not part.more:
                return bytes(data)

    async def write(self, data: bytes, to: Remote) -> None:
        starts = range(0, len(data), PART)
        for start in starts:  # pipelined: no part waits for the one before
            part = hosted_pb2.Write(stag=to.stag, offset=to.offset + start, data=data[start : start + PART])
            await self._call.write(hosted_pb2.OpenRequest(write=part))
        for _ in starts:
            await self._next("completion")

    async def read(self, source: Remote) -> bytes:
        read = hosted_pb2.Read(stag=source.stag, offset=source.offset, length=source.length)
        await self._call.write(hosted_pb2.OpenRequest(read=read))
        data = bytearray()
        while True:
            part = await self._next("completion")
            data += part.data
            if not part.more:
                return bytes(data)

    async def close(self) -> None:
        """Disconnects in order, and raises AioRpcError if the end was not orderly."""
        await self._call.done_writing()
        while await self._call.read() is not grpc.aio.EOF:
            pass

    def abort(self) -> None:
        """Resets the connection, unless it has ended."""
        self._call.cancel()

    async def _next(self, wanted: str) -> Any:
        """Returns the next event of one kind. A failure raises AioRpcError."""
        while (response := await self._call.read()) is not grpc.aio.EOF:
            if response.HasField(wanted):
                return getattr(response, wanted)
            if response.HasField("message"):
                self._early.append(response.message)
        raise EOFError("the peer closed the connection")
