"""warpcm for asyncio: the same calls, arguments and exceptions, with `await`.

    async with warpcm.aio.connect("node2:7174") as conn:
        await conn.send(b"hello")
        print(await conn.recv())

What makes an object may be awaited, or used in `async with`, which also closes it. Cancelling a
task does to a call what a timeout does. The objects are not tied to one event loop.
"""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

from . import _listener, _process, _setup
from ._address import Address
from ._arguments import Options, SocketPath
from ._base import BaseConnection, BaseDomain, BaseListener, BaseRegion, BaseRequest, buffer_of, core_of, succeeded
from ._connection import CLOSE_TIMEOUT
from ._setup import SETUP_TIMEOUT
from ._typing import Buffer, Self, Unpack
from ._values import Immediate, Remote
from ._wait import run_async
from .errors import Error

__all__ = [
    "Connection",
    "Domain",
    "Error",
    "Immediate",
    "Listener",
    "Options",
    "Region",
    "Remote",
    "Request",
    "connect",
    "listen",
    "open_domain",
]

_T = TypeVar("_T", "Connection", "Domain", "Listener", "Region")


class _Opening(Coroutine[Any, Any, _T]):
    """A coroutine that is also a context manager for its result."""

    def __init__(self, coroutine: Coroutine[Any, Any, _T]) -> None:
        self._coroutine: Coroutine[Any, Any, _T] = coroutine

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, _T]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> _T:
        self._result: _T = await self._coroutine
        return self._result

    async def __aexit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        await self._result.__aexit__(kind, exception, traceback)


def connect(
    address: Address,
    *,
    private_data: Buffer = b"",
    timeout: float | None = SETUP_TIMEOUT,
    domain: Domain | None = None,
    source: Address | None = None,
    device: str | None = None,
    tos: int = 0,
    socket: SocketPath | None = None,
    **options: Unpack[Options],
) -> _Opening[Connection]:
    """Connects to a listener. See `warpcm.connect`."""

    async def opening() -> Connection:
        setup = _setup.connect(
            address,
            private_data=private_data,
            timeout=timeout,
            domain=core_of(domain),
            source=source,
            device=device,
            tos=tos,
            socket=socket,
            options=options,
        )
        return Connection(await run_async(setup), domain)

    return _Opening(opening())


def listen(
    address: Address,
    *,
    backlog: int = 4096,
    answer_timeout: float | None = SETUP_TIMEOUT,
    ipv6_only: bool = False,
    device: str | None = None,
    tos: int = 0,
    socket: SocketPath | None = None,
) -> _Opening[Listener]:
    """Listens for requests to connect. See `warpcm.listen`."""

    async def opening() -> Listener:
        setup = _listener.listen(
            address,
            backlog=backlog,
            answer_timeout=answer_timeout,
            ipv6_only=ipv6_only,
            device=device,
            tos=tos,
            socket=socket,
        )
        return Listener(await run_async(setup))

    return _Opening(opening())


def open_domain(*, socket: SocketPath | None = None) -> _Opening[Domain]:
    """Makes a protection domain. See `warpcm.open_domain`."""

    async def opening() -> Domain:
        return Domain(await run_async(_setup.open_domain(socket)))

    return _Opening(opening())


class Region(BaseRegion):
    """Registered memory. See `warpcm.Region`."""

    async def sync(self) -> None:
        """Makes the daemon's copy and `buffer` alike, if the region is not `shared`."""
        await run_async(self._sync())

    async def close(self) -> None:
        """Deregisters the region. Once this has returned no peer reaches it, and `buffer` stays valid."""
        if not _process.threads_gone():
            await run_async(self._close())

    async def __aenter__(self) -> Self:
        """Returns the region."""
        return self

    async def __aexit__(self, *_exception: object) -> None:
        """Closes the region."""
        await self.close()


class Domain(BaseDomain):
    """Regions that the peers of several connections may reach. See `warpcm.Domain`."""

    def register(self, size: int, *, read: bool = False, write: bool = False, atomic: bool = False) -> _Opening[Region]:
        """Is `Connection.register` for all the domain's connections, present and future."""

        async def opening() -> Region:
            return Region(await run_async(self._register(size, read, write, atomic)), self._core, self)

        return _Opening(opening())

    async def close(self) -> None:
        """Closes all the domain's regions. Its connections stay open."""
        if not _process.threads_gone():
            await run_async(self._close())

    async def __aenter__(self) -> Self:
        """Returns the domain."""
        return self

    async def __aexit__(self, *_exception: object) -> None:
        """Closes the domain."""
        await self.close()


class Connection(BaseConnection):
    """An established connection, which any number of tasks may call at once. See `warpcm.Connection`."""

    def register(self, size: int, *, read: bool = False, write: bool = False, atomic: bool = False) -> _Opening[Region]:
        """Makes a region of `size` zero bytes. `read`, `write` and `atomic` say what the peer may do to it."""

        async def opening() -> Region:
            region = await run_async(self._core.register(size, read, write, atomic))
            return Region(region, self._core.session.domain, self)

        return _Opening(opening())

    async def send(self, data: Buffer | BaseRegion, *, wait: bool = True, timeout: float | None = None) -> None:
        """Sends `data` as one message, and returns once it is on its way."""
        await run_async(self._core.send(buffer_of(data), wait, timeout))

    async def recv(self, *, timeout: float | None = None) -> bytes:
        """Returns the peer's next message, or raises EOFError after its orderly close. Cancelling loses none."""
        return await run_async(self._core.recv(timeout))

    async def recv_into(self, into: Buffer | BaseRegion, *, timeout: float | None = None) -> int:
        """Is `recv`, but copies the message to the start of `into` and returns its length."""
        return await run_async(self._core.recv_into(buffer_of(into), timeout))

    async def write(
        self,
        data: Buffer | BaseRegion,
        remote: Remote,
        *,
        immediate: int | None = None,
        wait: bool = True,
        timeout: float | None = None,
    ) -> None:
        """Writes all of `data` to the start of the peer's memory, and returns once it is on its way."""
        await run_async(self._core.write(buffer_of(data), remote, immediate, wait, timeout))

    async def read(self, into: Buffer | BaseRegion, remote: Remote, *, timeout: float | None = None) -> None:
        """Fills all of `into` from the start of the peer's memory."""
        await run_async(self._core.read(buffer_of(into), remote, timeout))

    async def fetch_add(self, remote: Remote, add: int, *, timeout: float | None = None) -> int:
        """Atomically adds to the 64-bit word at the start of `remote`, and returns its earlier value, unsigned."""
        return await run_async(self._core.fetch_add(remote, add, timeout))

    async def compare_swap(self, remote: Remote, compare: int, swap: int, *, timeout: float | None = None) -> int:
        """Atomically sets that word to `swap` if it equals `compare`, and returns its earlier value, unsigned."""
        return await run_async(self._core.compare_swap(remote, compare, swap, timeout))

    async def close(self, *, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Finishes the operations, closes in order and frees the regions. It raises if anything was lost."""
        if not _process.threads_gone():
            await run_async(self._core.close(timeout))

    def __aiter__(self) -> Self:
        """Returns the connection."""
        return self

    async def __anext__(self) -> bytes:
        """Is `recv`, but stops at the peer's orderly close."""
        try:
            return await self.recv()
        except EOFError:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        """Returns the connection."""
        return self

    async def __aexit__(self, _kind: object, exception: BaseException | None, _traceback: object) -> None:
        """Closes the connection, or aborts it after an exception or a cancellation."""
        if succeeded(exception):
            await self.close()
        else:
            self.abort()


class Request(BaseRequest):
    """A peer's request to connect. See `warpcm.Request`."""

    def accept(
        self,
        private_data: Buffer = b"",
        *,
        timeout: float | None = SETUP_TIMEOUT,
        domain: Domain | None = None,
        **options: Unpack[Options],
    ) -> _Opening[Connection]:
        """Says yes, and waits until the connection is established. The arguments are as for `connect`."""

        async def opening() -> Connection:
            setup = self._core.accept(private_data, timeout, core_of(domain), options)
            return Connection(await run_async(setup), domain)

        return _Opening(opening())

    async def reject(self, private_data: Buffer = b"") -> None:
        """Says no, with up to 252 bytes that tell the peer why."""
        await run_async(self._core.reject(private_data))


class Listener(BaseListener):
    """A listener. `async for` gives its requests, until it is closed."""

    async def next_request(self, *, timeout: float | None = None) -> Request:
        """Waits for the next request. Cancelling loses none."""
        request = await run_async(self._core.next_request(timeout))
        if not request:
            raise self._core.closed_error()
        return Request(request, self)

    async def close(self) -> None:
        """Rejects the unanswered requests and frees the address. Accepted connections stay open."""
        if not _process.threads_gone():
            await run_async(self._core.close())

    def __aiter__(self) -> Self:
        """Returns the listener."""
        return self

    async def __anext__(self) -> Request:
        """Is `next_request`, but stops when the listener is closed."""
        request = await run_async(self._core.next_request(None))
        if not request:
            raise StopAsyncIteration
        return Request(request, self)

    async def __aenter__(self) -> Self:
        """Returns the listener."""
        return self

    async def __aexit__(self, *_exception: object) -> None:
        """Closes the listener."""
        await self.close()
