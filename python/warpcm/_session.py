"""One `Open` call: the two threads that run a connection.

Callers queue operations and take messages under one lock, and wait on signals. gRPC's sending
thread runs `_requests`, and a thread of ours runs `_run`, which reads the responses:

    connecting -> established -> ended -> released

`close` and `abort` may come at any time. A session is released after one of them, and after its end.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterator

import grpc

from . import _process
from ._arguments import DEFAULT_MAX_MESSAGE
from ._daemon import Stream, decode_error
from ._inbox import MAX_BACKLOG, READ_AHEAD, Inbox
from ._memory import Domain
from ._sendqueue import SendQueue
from ._staging import Staging
from ._wait import Deadline, Signal
from .errors import Error
from .v1 import hosted_pb2, types_pb2

_IDLE = 1.0  # seconds after their last use at which staging buffers are freed

unreleased: set[Session] = set()


class Wakeup:
    """Wakes one of a session's threads. Unlike threading.Event, it is safe to interrupt."""

    def __init__(self) -> None:
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        """Ends the present wait, or else the next."""
        if self._tokens.empty():
            self._tokens.put(None)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for `set`."""
        with contextlib.suppress(queue.Empty):
            self._tokens.get(timeout=timeout)


class Session:
    """The state that a connection's callers and threads share."""

    def __init__(self, domain: Domain, first: hosted_pb2.OpenRequest, *, owns_domain: bool) -> None:
        self.domain, self.daemon = domain, domain.daemon
        self.owns_domain = owns_domain
        self._first = first
        first.domain_id = domain.id
        first.batch_events = self.daemon.takes_batches
        first.posted_receives = self.daemon.takes_receives

        self.changed = Signal()
        """Notified of each new message, and of each change to the fields below."""
        self.sender, self.reader = Wakeup(), Wakeup()
        self._started = threading.Lock()  # taken for good by the thread that runs the session
        self._opened = threading.Event()  # set once _stream has its last value
        self._maintaining = threading.Lock()  # held during the calls of _staging that block
        # It guards all that follows. The collector may end an abandoned task's call in a thread that holds it.
        self.lock = threading.RLock()
        self._staging = Staging(domain)
        self.operations = SendQueue(domain, self._staging)
        self.inbox = Inbox(self._staging, first.max_message_size or DEFAULT_MAX_MESSAGE)
        self._stream: Stream[hosted_pb2.OpenResponse] | None = None
        self._idling = False  # the sending thread will wake by itself, to free staging buffers
        self.info: types_pb2.Connection | None = None
        """Set once the connection is established."""
        self.closing = False
        """The user has finished with the connection."""
        self.ended = False
        self.failure: Error | None = None
        """Why it ended, unless that was in order."""
        self.undone: Error | None = None
        """Set if it ended with operations that had not completed."""
        self.released = False

    def start(self) -> None:
        """Begins to connect or accept. Only the first call counts."""
        _process.spawn("connection", self._run)

    def close(self) -> None:
        """Begins an orderly close, which follows the queued operations."""
        with self.lock:
            self.closing = True
            self.inbox.discard()
        self._wake_all()

    def abort(self) -> None:
        """Resets the connection."""
        self.end(Error("closed", "data", "the connection was aborted", "Abort it only after its last use."))
        self.close()

    def end(self, failure: Error | None) -> None:
        """Ends the connection, unless it has ended."""
        with self.lock:
            if not self.ended:
                if not failure and self.inbox.incomplete:
                    failure = Error("reset", "data", "the peer closed in the middle of a message")
                error = failure or Error("closed", "data", "the peer closed before an operation was done")
                self.failure, self.ended = failure, True
                self.undone = error if self.operations.fail(error) else None
                self.inbox.end()
            if self._stream:
                _process.defer(self._stream.cancel)
        self._wake_all()

    async def wait_released(self, deadline: Deadline) -> bool:
        """Waits until the daemon holds nothing more for the connection."""
        return await self.changed.until(lambda: self.released, deadline)

    def has_room(self) -> bool:
        """Reports whether more of the peer's messages may be fetched."""
        busy = self.operations.in_flight or self.operations.waiting
        return self.inbox.backlog < (MAX_BACKLOG if busy else READ_AHEAD)

    def message_taken(self) -> None:
        """Lets the threads go on, if they were waiting for room."""
        self.reader.set()
        if self.daemon.takes_receives and self.inbox.needs_receives() and self.has_room():
            self.sender.set()

    def _wake_all(self) -> None:
        self.sender.set()
        self.reader.set()
        self.changed.notify()

    def _run(self) -> None:
        if not self._started.acquire(blocking=False):
            return
        unreleased.add(self)
        try:
            self.domain.hold(self)
            if not self.ended:
                self.domain.sync(push=True, pull=False)  # private data may name a region
                self.end(self._read_responses())
        except Exception as error:
            self.end(self._explain(error))
        self._opened.set()
        if self._stream:
            self._stream.cancel()
        with self._maintaining:
            self._staging.close()
        while not self.closing:  # until then, the user may want the regions
            self.reader.wait()
        if self.owns_domain:
            self.domain.close()
        self.domain.release(self)
        self.released = True
        unreleased.discard(self)
        self.changed.notify()

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return error
        if isinstance(error, grpc.RpcError):
            return self.daemon.explain(error)
        # Such as MemoryError, or no thread to be had. The callers must not wait for ever.
        _process.log.debug("a connection's thread failed", exc_info=error)
        return Error("limit", "daemon", f"the connection's thread failed: {error!r}")

    def _read_responses(self) -> Error | None:
        """Returns the reason for the end."""
        stream = self.daemon.open_stream("Open", self._requests())
        with self.lock:
            self._stream = stream
            self._opened.set()
            if self.ended:
                return None
        last: hosted_pb2.Disconnected | None = None
        try:
            for response in stream:
                if response.HasField("disconnected"):
                    last = response.disconnected
                else:
                    self._take(response)
                # With posted receives the daemon holds the messages back, and only long ones overshoot.
                while not self.ended and not self.has_room():
                    if self.daemon.takes_receives and self.inbox.backlog < 2 * MAX_BACKLOG:
                        break
                    self.reader.wait()
        except grpc.RpcError:
            if last is None:
                raise
        return decode_error(last.error) if last is not None and last.HasField("error") else None

    def _take(self, response: hosted_pb2.OpenResponse) -> None:
        with self.lock:
            if self.ended:
                return
            arrived = self.inbox.arrived
            for event in response.batch.responses or (response,):
                kind = event.WhichOneof("event")
                if kind == "completion":
                    self.operations.complete(event.completion)
                elif kind == "message":
                    self.inbox.add(event.message)
                elif kind == "established":
                    self.info = event.established
                    self.changed.notify()
            if self.inbox.arrived != arrived:
                self.changed.notify()
            receives = self.daemon.takes_receives and self.inbox.needs_receives()
            staging = self._staging.needs_maintenance() or (not self._idling and self._holds_staging())
            if self.operations.waiting or receives or staging:
                self.sender.set()

    def _holds_staging(self) -> bool:
        return self._staging.in_use() or (self.daemon.takes_receives and self.inbox.holds_buffers)

    def _requests(self) -> Iterator[hosted_pb2.OpenRequest]:
        """Yields the stream's messages. Returning closes the sending side."""
        if not self.ended:
            yield self._first
        try:
            while requests := self._await_requests():
                # The parts of a long Send are too much for one message.
                if self.daemon.takes_batches and len(requests) > 1 and not any(r.send.more for r in requests):
                    yield hosted_pb2.OpenRequest(batch=hosted_pb2.Operations(requests=requests))
                else:
                    yield from requests
        except Exception as error:
            self.end(self._explain(error))
        if self.ended:  # a half-close must not overtake the cancellation, or the peer would see an orderly end
            self._opened.wait()
            if self._stream:
                self._stream.cancel()

    def _await_requests(self) -> list[hosted_pb2.OpenRequest]:
        """Returns what to send next, and nothing once there will be no more."""
        requests: list[hosted_pb2.OpenRequest] = []
        while True:
            with self.lock:
                if self.ended or (self.closing and not self.operations.waiting):
                    return []
                if self._idling and self._staging.unused_for() >= _IDLE:
                    self.inbox.idle()
                    self._staging.trim()
                if self.info is not None:
                    self.operations.issue(requests)
                    if self.daemon.takes_receives and (self.inbox.needs_receives() or requests):
                        self.inbox.post(requests, room=self.has_room())
                maintain = self._staging.needs_maintenance()
                self._idling = self._holds_staging()
            if requests:
                if self.domain.mirrors:  # these may tell the peer to look at a region
                    self.domain.sync(push=True, pull=False)
                return requests
            if maintain:
                self._maintain_staging()
            else:
                self.sender.wait(max(0.0, _IDLE - self._staging.unused_for()) if self._idling else None)

    def _maintain_staging(self) -> None:
        with self._maintaining:
            buffer = None if self.ended else self._staging.maintain()
            if buffer:
                with self.lock:
                    self._staging.add(buffer)
