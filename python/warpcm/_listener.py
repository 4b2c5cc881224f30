"""Listeners and their requests, for both the blocking and the asyncio classes."""

from __future__ import annotations

import collections
import contextlib
import copy
import threading

import grpc

from . import _address, _arguments, _discovery, _process, _setup
from ._arguments import Options, SocketPath
from ._connection import Connection
from ._daemon import CALL_TIMEOUT, Daemon, Stream, decode_error
from ._memory import Domain
from ._process import log
from ._typing import Buffer
from ._wait import Deadline, Job, Signal, microseconds, seconds
from .errors import Error
from .v1 import service_pb2, types_pb2


async def listen(
    address: _address.Address,
    *,
    backlog: int,
    answer_timeout: float | None,
    ipv6_only: bool,
    device: str | None,
    tos: int,
    socket: SocketPath | None,
) -> Listener:
    """Starts a listener."""
    deadline = Deadline(CALL_TIMEOUT)
    request = service_pb2.ListenRequest(
        options=_arguments.socket_options(device, tos),
        ipv6_only=bool(ipv6_only),
        backlog=_arguments.integer("backlog", backlog, 1, (1 << 31) - 1),
        answer_timeout_us=microseconds(seconds("answer_timeout", answer_timeout)),
    )
    candidates = await _address.look_up(_address.parse(address), deadline)
    request.local = str(min(candidates, key=lambda local: ":" in local.host))  # IPv4 first, as in Go
    daemon = await _discovery.find(socket, deadline)
    return await Job(lambda: Listener(daemon, request), Listener.stop).run(deadline)


class Listener:
    """A `Listen` call, and the thread that reads it."""

    def __init__(self, daemon: Daemon, request: service_pb2.ListenRequest) -> None:
        """Blocks until the listener is ready."""
        self.daemon = daemon
        self._changed = Signal()
        self._lock = threading.Lock()  # guards the fields below
        self._unanswered: dict[int, Request] = {}  # by id; the daemon's backlog bounds them
        self._new: collections.OrderedDict[int, Request] = collections.OrderedDict()  # those not yet given out
        self.closed = False
        self._failure: Error | None = None
        self._stream: Stream[service_pb2.ListenResponse] = daemon.open_stream("Listen", request)
        try:
            self.info = next(self._stream).listening
        except grpc.RpcError as failure:
            self._stream.cancel()
            raise daemon.explain(failure) from None
        _process.spawn("listener", self._run)

    def _run(self) -> None:
        failure = Error("closed", "daemon", f"the listener on {self.info.local} was closed in the daemon")
        try:
            for event in self._stream:
                self._take(event)
        except grpc.RpcError as error:
            failure = self.daemon.explain(error)
        self._stream.cancel()
        with self._lock:
            self._failure = failure
            self._new.clear()
            for request in self._unanswered.values():
                request.expired = self.closed_error() if self.closed else failure
            self._unanswered.clear()
        self._changed.notify()

    def _take(self, event: service_pb2.ListenResponse) -> None:
        kind = event.WhichOneof("event")
        if kind == "request":
            with self._lock:
                self._new[event.request.id] = self._unanswered[event.request.id] = Request(self, event.request)
            self._changed.notify()
        elif kind == "expired":
            log.info("a request to %s expired: %s", self.info.local, event.expired.error.message)
            if request := self.forget(event.expired.request_id):
                request.expired = decode_error(event.expired.error)
        elif kind == "dropped":
            dropped = event.dropped
            log.info("%s dropped a connection from %s: %s", self.info.local, dropped.remote, dropped.error.message)

    def forget(self, request_id: int) -> Request | None:
        """Removes a request that can no longer be answered."""
        with self._lock:
            self._new.pop(request_id, None)
            return self._unanswered.pop(request_id, None)

    async def next_request(self, timeout: float | None) -> Request | None:
        """Returns the oldest new request, or None once the user has closed the listener."""
        deadline = Deadline(timeout)
        while await self._changed.until(lambda: self._new or self.closed or self._failure, deadline):
            with self._lock:
                if self.closed:
                    return None
                if self._failure:
                    raise copy.copy(self._failure)
                if self._new:
                    return self._new.popitem(last=False)[1]
        raise deadline.error("handshake", f"no request came to {self.info.local}")

    def closed_error(self) -> Error:
        """Returns the error for a call that follows `close`."""
        message = f"the listener on {self.info.local} is closed"
        return Error("closed", "handshake", message, "Answer its requests before closing it.")

    async def close(self) -> None:
        """Stops listening, and waits until the address is free."""
        await Job(self.stop).run()

    def stop(self) -> None:
        """Is `close` for the package's own threads."""
        self.closed = True
        self._changed.notify()
        if not self._failure:
            with contextlib.suppress(Error):  # it has ended already
                self.daemon.call("Disconnect", service_pb2.DisconnectRequest(id=self.info.id))
        self._stream.cancel()


class Request:
    """A peer's request to connect."""

    def __init__(self, listener: Listener, info: types_pb2.Connection) -> None:
        self._listener, self.info = listener, info
        self._answering = threading.Lock()  # taken by the answer, and kept unless the request can take another
        self.expired: Error | None = None

    @property
    def open(self) -> bool:
        """The request still needs an answer."""
        return not (self._answering.locked() or self.expired or self._listener.closed)

    async def accept(
        self, private_data: Buffer, timeout: float | None, domain: Domain | None, options: Options
    ) -> Connection:
        """Says yes, and waits for the connection."""
        deadline, daemon = Deadline(timeout), self._listener.daemon
        first = _arguments.first_request(options)
        first.accept.request_id = self.info.id
        first.accept.offer.CopyFrom(_arguments.offer(private_data, options))
        if domain and domain.daemon.pid != daemon.pid:
            raise Error("invalid", "daemon", "the domain belongs to another daemon than the listener")
        self._begin_answer()
        try:
            connection = await _setup.establish(daemon, domain, first, deadline)
        except BaseException as error:
            self._answer_failed(error)
            raise
        self._listener.forget(self.info.id)
        return connection

    async def reject(self, private_data: Buffer) -> None:
        """Says no."""
        request = service_pb2.RejectRequest(request_id=self.info.id, offer=_arguments.offer(private_data, {}))
        self._begin_answer()
        try:
            await Job(lambda: self._listener.daemon.call("Reject", request)).run()
        except Error as error:
            self._answer_failed(error)
            raise
        finally:
            if self._answering.locked():
                self._listener.forget(self.info.id)

    def abandon(self) -> None:
        """Rejects the request in the background, unless the daemon has seen an answer."""

        def reject() -> None:
            self._listener.forget(self.info.id)
            with contextlib.suppress(Error):
                self._listener.daemon.call("Reject", service_pb2.RejectRequest(request_id=self.info.id))

        _process.defer_blocking(reject)

    def _begin_answer(self) -> None:
        if self.expired:
            raise copy.copy(self.expired)
        if not self._answering.acquire(blocking=False):
            message = f"the request from {self.info.remote} has been answered already"
            raise Error("invalid", "handshake", message, "Call accept or reject once.")
        if self._listener.closed:
            raise self._listener.closed_error()

    def _answer_failed(self, error: BaseException) -> None:
        if isinstance(error, Error) and error.code in ("invalid", "limit"):
            self._answering.release()  # the daemon has refused the answer, and takes another
        else:
            self.abandon()
