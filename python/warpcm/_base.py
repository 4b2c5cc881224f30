"""What the blocking and the asyncio classes have in common: every member that does not wait.

These objects belong to the user. The package's threads hold only the core objects behind them, so
one that the user drops is collected, and its destructor frees what the daemon held for it.
"""

from __future__ import annotations

import warnings

from . import _connection, _listener, _memory, _process
from ._typing import Buffer
from ._values import Remote
from ._wait import Job
from .errors import Error


class Handle:
    """An object that stands for something in the daemon."""

    def __reduce__(self) -> str:
        """Refuses to be copied or pickled."""
        raise TypeError(f"a {type(self).__name__} belongs to one process, and cannot be copied or pickled")

    def _warn_unclosed(self) -> None:
        warnings.warn(f"unclosed {self!r}", ResourceWarning, stacklevel=2, source=self)


class BaseRegion(Handle):
    """Registered memory."""

    def __init__(self, core: _memory.Region, domain: _memory.Domain, owner: Handle) -> None:
        self._core, self._domain = core, domain
        self._owner = owner  # which must not be collected while the user has the region

    @property
    def buffer(self) -> memoryview:
        """A writable view of the bytes, as for `numpy.frombuffer`.

        The memory is valid for as long as any view of it exists, even after the region and its
        connection are closed and the daemon has gone.
        """
        return self._core.memory[:]

    @property
    def remote(self) -> Remote:
        """What a peer needs in order to reach the region. Send it as `bytes(region.remote)`."""
        if self._core.remote is None:
            advice = "Register it with read=True, write=True or atomic=True."
            raise Error("invalid", "data", "no peer may reach this region", advice)
        return self._core.remote

    @property
    def shared(self) -> bool:
        """Whether the daemon maps this very memory. Otherwise it has a copy: see `sync`."""
        return self._core.shared

    @property
    def closed(self) -> bool:
        """Whether the region has been closed, by itself or with its connection or domain."""
        return self._core.closed

    def __len__(self) -> int:
        """Returns the size in bytes."""
        return len(self._core.memory)

    def __repr__(self) -> str:
        """Describes the region."""
        return f"<warpcm.Region of {len(self)} bytes{', closed' if self.closed else ''}>"

    async def _sync(self) -> None:
        if mirror := self._core.mirror:
            await Job(lambda: mirror.sync(push=True, pull=True)).run()

    async def _close(self) -> None:
        await Job(lambda: self._domain.deregister(self._core)).run()


class BaseDomain(Handle):
    """A protection domain."""

    def __init__(self, core: _memory.Domain) -> None:
        self._core = core

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._core.closed

    def __repr__(self) -> str:
        """Describes the domain."""
        return f"<warpcm.Domain {self._core.id}{', closed' if self.closed else ''}>"

    def __del__(self) -> None:
        """Closes the domain in the background."""
        if not (self.closed or _process.forked or _process.exiting):
            _process.defer_blocking(self._core.close)
            self._warn_unclosed()

    async def _register(self, size: int, read: bool, write: bool, atomic: bool) -> _memory.Region:
        core, request = self._core, _connection.register_request(size, read, write, atomic)
        return await Job(lambda: core.register(request), core.deregister).run()

    async def _close(self) -> None:
        await Job(self._core.close).run()


class BaseConnection(Handle):
    """An established connection."""

    def __init__(self, core: _connection.Connection, domain: BaseDomain | None) -> None:
        self._core = core
        self._domain = domain  # which must not be collected while the user has the connection

    @property
    def id(self) -> int:
        """The number by which 'cmctl conns' and the daemon's log know the connection."""
        return self._core.info.id

    @property
    def local_address(self) -> str:
        """This side's IP address and port, such as "192.0.2.1:40000"."""
        return self._core.info.local

    @property
    def remote_address(self) -> str:
        """The peer's IP address and port."""
        return self._core.info.remote

    @property
    def private_data(self) -> bytes:
        """What the peer sent with its request or reply."""
        return self._core.info.peer.private_data

    @property
    def closed(self) -> bool:
        """Whether `close` or `abort` has been called."""
        return self._core.session.closing

    def abort(self) -> None:
        """Resets the connection, without waiting. The peer sees a failure, and data on its way may be lost."""
        if not (_process.forked or _process.exiting):
            self._core.session.abort()

    def __repr__(self) -> str:
        """Describes the connection."""
        return f"<warpcm.Connection {self.local_address} to {self.remote_address}{', closed' if self.closed else ''}>"

    def __del__(self) -> None:
        """Closes the connection in the background."""
        if not (self.closed or _process.forked or _process.exiting):
            self._core.abandon()
            self._warn_unclosed()


class BaseListener(Handle):
    """A listener."""

    def __init__(self, core: _listener.Listener) -> None:
        self._core = core

    @property
    def address(self) -> str:
        """The bound IP address and port, such as "192.0.2.1:7174"."""
        return self._core.info.local

    @property
    def port(self) -> int:
        """The bound port, which is useful after asking for port 0."""
        return self._core.info.tcp_port

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._core.closed

    def __repr__(self) -> str:
        """Describes the listener."""
        return f"<warpcm.Listener on {self.address}{', closed' if self.closed else ''}>"

    def __del__(self) -> None:
        """Closes the listener in the background."""
        if not (self.closed or _process.forked or _process.exiting):
            _process.defer_blocking(self._core.stop)
            self._warn_unclosed()


class BaseRequest(Handle):
    """A peer's request to connect."""

    def __init__(self, core: _listener.Request, listener: BaseListener) -> None:
        self._core = core
        self._listener = listener  # which must not be collected while the user has the request

    @property
    def local_address(self) -> str:
        """The IP address and port that the peer connected to."""
        return self._core.info.local

    @property
    def remote_address(self) -> str:
        """The peer's IP address and port."""
        return self._core.info.remote

    @property
    def private_data(self) -> bytes:
        """What the peer sent with its request."""
        return self._core.info.peer.private_data

    def __repr__(self) -> str:
        """Describes the request."""
        return f"<warpcm.Request from {self.remote_address}>"

    def __del__(self) -> None:
        """Rejects the request in the background, unless it was answered."""
        if self._core.open:
            self._core.abandon()


def succeeded(exception: BaseException | None) -> bool:
    """Reports whether a `with` block did its work. It has, if it ends in `sys.exit(0)`."""
    return exception is None or (isinstance(exception, SystemExit) and not exception.code)


def buffer_of(obj: Buffer | BaseRegion) -> Buffer:
    """Lets a region stand for its buffer."""
    return obj._core.memory if isinstance(obj, BaseRegion) else obj


def core_of(domain: BaseDomain | None) -> _memory.Domain | None:
    """Checks the argument `domain`."""
    if domain is not None and not isinstance(domain, BaseDomain):
        raise TypeError(f"domain must come from open_domain, and cannot be {type(domain).__name__}")
    return domain._core if domain else None
