"""The blocking API. `warpcm.aio` has the same calls, and a test holds the two alike."""

from __future__ import annotations

from . import _listener, _process, _setup
from ._address import Address
from ._arguments import Options, SocketPath
from ._base import BaseConnection, BaseDomain, BaseListener, BaseRegion, BaseRequest, buffer_of, core_of, succeeded
from ._connection import CLOSE_TIMEOUT
from ._setup import SETUP_TIMEOUT
from ._typing import Buffer, Self, Unpack
from ._values import Remote
from ._wait import block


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
) -> Connection:
    """Connects to a listener, trying each address of a host name in turn.

    Args:
        address: "host:port", "[IPv6]:port" or (host, port).
        private_data: Up to 252 bytes that the peer sees before it answers.
        timeout: Seconds for the whole set-up.
        domain: A domain whose regions the peer may reach.
        source: The local IP address, with or without a port.
        device: The network interface to use.
        tos: The IPv4 type of service or IPv6 traffic class.
        socket: The daemon's socket. Without it, $WARPCM_SOCKET is used, or else a daemon at a
            default socket, or else a private daemon.
        **options: See `Options`.

    Raises:
        ConnectionRefusedError: Nothing listens there, or the peer rejected the request.
        TimeoutError: The set-up took too long.
        Error: Any failure, those above included.
    """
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
    return Connection(block(setup), domain)


def listen(
    address: Address,
    *,
    backlog: int = 4096,
    answer_timeout: float | None = SETUP_TIMEOUT,
    ipv6_only: bool = False,
    device: str | None = None,
    tos: int = 0,
    socket: SocketPath | None = None,
) -> Listener:
    """Listens for requests to connect.

    Args:
        address: As for `connect`, or ":port" for all of this host's addresses. Port 0 picks a free port.
        backlog: The most unanswered requests.
        answer_timeout: Seconds after which an unanswered request is rejected.
        ipv6_only: Whether a wildcard address leaves IPv4 alone.
        device: As for `connect`.
        tos: As for `connect`.
        socket: As for `connect`.
    """
    setup = _listener.listen(
        address,
        backlog=backlog,
        answer_timeout=answer_timeout,
        ipv6_only=ipv6_only,
        device=device,
        tos=tos,
        socket=socket,
    )
    return Listener(block(setup))


def open_domain(*, socket: SocketPath | None = None) -> Domain:
    """Makes a protection domain, for regions that precede or outlast a connection. `socket` is as for `connect`."""
    return Domain(block(_setup.open_domain(socket)))


class Region(BaseRegion):
    """Registered memory, from `Connection.register` or `Domain.register`.

    It may be passed wherever a buffer is taken. Sends, Writes and Reads use it, and any writable
    view of it, without a copy. It stays registered until it or its owner is closed.
    """

    def sync(self) -> None:
        """Makes the daemon's copy and `buffer` alike, if the region is not `shared`.

        Sending anything does that for this side's changes, and receiving a message does it for
        the peer's. So this call is needed only where no message orders the two sides.
        """
        block(self._sync())

    def close(self) -> None:
        """Deregisters the region. Once this has returned no peer reaches it, and `buffer` stays valid."""
        if not _process.threads_gone():
            block(self._close())

    def __enter__(self) -> Self:
        """Returns the region."""
        return self

    def __exit__(self, *_exception: object) -> None:
        """Closes the region."""
        self.close()


class Domain(BaseDomain):
    """Regions that the peers of several connections may reach. Pass it to `connect` or `Request.accept`."""

    def register(self, size: int, *, read: bool = False, write: bool = False, atomic: bool = False) -> Region:
        """Is `Connection.register` for all the domain's connections, present and future."""
        return Region(block(self._register(size, read, write, atomic)), self._core, self)

    def close(self) -> None:
        """Closes all the domain's regions. Its connections stay open."""
        if not _process.threads_gone():
            block(self._close())

    def __enter__(self) -> Self:
        """Returns the domain."""
        return self

    def __exit__(self, *_exception: object) -> None:
        """Closes the domain."""
        self.close()


class Connection(BaseConnection):
    """An established connection, from `connect` or `Request.accept`.

    Any number of threads may call it at once. Operations take effect in the order of the calls.
    Iterating over it gives the peer's messages, until the peer closes.

    A `timeout` is in seconds, and None waits for as long as the connection lasts. A call that
    times out or is interrupted leaves the connection usable, and does not touch a plain buffer
    again. If its operation had begun, that may still take effect, and goes on using a region.
    """

    def register(self, size: int, *, read: bool = False, write: bool = False, atomic: bool = False) -> Region:
        """Makes a region of `size` zero bytes, which lasts until it or the connection is closed.

        `read`, `write` and `atomic` say what the peer may do to it. This side's own operations
        need none of them.
        """
        return Region(block(self._core.register(size, read, write, atomic)), self._core.session.domain, self)

    def send(self, data: Buffer | BaseRegion, *, wait: bool = True, timeout: float | None = None) -> None:
        """Sends `data` as one message, and returns once it is on its way.

        With `wait=False` it queues a copy and returns, which is far quicker for many short messages.
        A failure then shows in a later call, or in `close`. It waits even so if 1024 operations or
        4 MiB of such copies would be queued.
        """
        block(self._core.send(buffer_of(data), wait, timeout))

    def recv(self, *, timeout: float | None = None) -> bytes:
        """Returns the peer's next message, which may be empty, or an `Immediate`.

        Raises:
            EOFError: The peer has closed in order, and no message is left.
            TimeoutError: No message came in time. None is lost.
            Error: The connection has failed, and no message is left.
        """
        return block(self._core.recv(timeout))

    def recv_into(self, into: Buffer | BaseRegion, *, timeout: float | None = None) -> int:
        """Is `recv`, but copies the message to the start of `into` and returns its length.

        A message that does not fit raises ValueError, and is left for the next call.
        """
        return block(self._core.recv_into(buffer_of(into), timeout))

    def write(
        self,
        data: Buffer | BaseRegion,
        remote: Remote,
        *,
        immediate: int | None = None,
        wait: bool = True,
        timeout: float | None = None,
    ) -> None:
        """Writes all of `data` to the start of the peer's memory, and returns once it is on its way.

        The peer's program is not told. It has the bytes by the time that it receives a later
        message, or the 64-bit number `immediate`, which Linux's siw does not support.
        `wait` is as for `send`.
        """
        block(self._core.write(buffer_of(data), remote, immediate, wait, timeout))

    def read(self, into: Buffer | BaseRegion, remote: Remote, *, timeout: float | None = None) -> None:
        """Fills all of `into` from the start of the peer's memory."""
        block(self._core.read(buffer_of(into), remote, timeout))

    def fetch_add(self, remote: Remote, add: int, *, timeout: float | None = None) -> int:
        """Atomically adds to the 64-bit word at the start of `remote`, and returns its earlier value, unsigned."""
        return block(self._core.fetch_add(remote, add, timeout))

    def compare_swap(self, remote: Remote, compare: int, swap: int, *, timeout: float | None = None) -> int:
        """Atomically sets that word to `swap` if it equals `compare`, and returns its earlier value, unsigned."""
        return block(self._core.compare_swap(remote, compare, swap, timeout))

    def close(self, *, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Finishes the operations, closes in order and frees the regions. Unread messages are dropped.

        If it times out or is interrupted, the connection is reset. Later calls raise nothing.

        Raises:
            Error: The connection has failed, an operation was left undone, or the peer may lack
                something that was sent. The connection is closed even so.
        """
        if not _process.threads_gone():
            block(self._core.close(timeout))

    def __iter__(self) -> Self:
        """Returns the connection."""
        return self

    def __next__(self) -> bytes:
        """Is `recv`, but stops at the peer's orderly close."""
        try:
            return self.recv()
        except EOFError:
            raise StopIteration from None

    def __enter__(self) -> Self:
        """Returns the connection."""
        return self

    def __exit__(self, _kind: object, exception: BaseException | None, _traceback: object) -> None:
        """Closes the connection. After an exception it aborts, so that the peer does not take that for success."""
        if succeeded(exception):
            self.close()
        else:
            self.abort()


class Request(BaseRequest):
    """A peer's request to connect. It takes one answer, and is rejected if it is dropped without one."""

    def accept(
        self,
        private_data: Buffer = b"",
        *,
        timeout: float | None = SETUP_TIMEOUT,
        domain: Domain | None = None,
        **options: Unpack[Options],
    ) -> Connection:
        """Says yes, and waits until the connection is established. The arguments are as for `connect`."""
        return Connection(block(self._core.accept(private_data, timeout, core_of(domain), options)), domain)

    def reject(self, private_data: Buffer = b"") -> None:
        """Says no, with up to 252 bytes that tell the peer why."""
        block(self._core.reject(private_data))


class Listener(BaseListener):
    """A listener, from `listen`. Iterating over it gives requests, until it is closed."""

    def next_request(self, *, timeout: float | None = None) -> Request:
        """Waits for the next request.

        Raises:
            TimeoutError: None came in time. The listener carries on.
            Error: The listener is closed, or the daemon has gone.
        """
        request = block(self._core.next_request(timeout))
        if not request:
            raise self._core.closed_error()
        return Request(request, self)

    def close(self) -> None:
        """Rejects the unanswered requests and frees the address. Accepted connections stay open."""
        if not _process.threads_gone():
            block(self._core.close())

    def __iter__(self) -> Self:
        """Returns the listener."""
        return self

    def __next__(self) -> Request:
        """Is `next_request`, but stops when the listener is closed."""
        request = block(self._core.next_request(None))
        if not request:
            raise StopIteration
        return Request(request, self)

    def __enter__(self) -> Self:
        """Returns the listener."""
        return self

    def __exit__(self, *_exception: object) -> None:
        """Closes the listener."""
        self.close()
