"""A connection's Sends, Writes, Reads and atomic operations, from the call to the completion."""

from __future__ import annotations

import collections
import dataclasses

from ._memory import Domain, Region
from ._staging import CHUNK, Staging
from ._wait import Signal
from .errors import Error
from .v1 import hosted_pb2

QUEUE_DEPTH = 64
"""The requests that the daemon takes at once, and the receives."""

_ALWAYS_INLINE = 256  # bytes, of which a full queue stays within _INLINE_WINDOW
_INLINE_WINDOW = 16 << 10  # with much more, the daemon stops reading the stream, and receives wait too
_MAX_QUEUED = 1024  # operations, beyond which a call waits even if it was asked not to
_MAX_DETACHED = 4 << 20  # bytes, likewise
_STAGED_PIECE = 4 << 20  # of a long Write or Read: enough to make a request's own cost small
_COPY_WINDOW = 3 * _STAGED_PIECE  # copied bytes in flight, beyond which no further request starts


class Operation:
    """One call of the user's. A long Write or Read of a plain buffer becomes several requests."""

    def __init__(self, request: hosted_pb2.OpenRequest, view: memoryview | None = None) -> None:
        self.request = request
        """What the user asked for, without the bytes."""
        self.kind = str(request.WhichOneof("operation"))
        self.view = view
        """The user's bytes. None for an atomic operation, and once the call has returned."""
        self.length = 0 if view is None else len(view)
        self.issued = 0
        """How many of the bytes requests have been made for."""
        self.started = False
        self.detached = False
        """Its call has not waited for it, and `view` is a copy."""
        self.finished = Signal()
        self.done = False
        self.error: Error | None = None
        self.original = 0
        """The word's value before an atomic operation."""

    def finish(self, error: Error | None = None) -> None:
        """Wakes the caller."""
        self.error, self.done = error, True
        self.finished.notify()


@dataclasses.dataclass
class _InFlight:
    """A request that awaits its completion."""

    operation: Operation
    position: int  # in the operation's bytes
    length: int
    last: bool
    inline: bool = False
    buffer: Region | None = None

    def limit(self, length: int) -> None:
        """Leaves what is beyond length for a later request, unless this is a Send."""
        if self.length > length and self.operation.kind != "send":
            self.length, self.last = length, False


class SendQueue:
    """Turns operations into requests, in order. The connection's lock guards it."""

    def __init__(self, domain: Domain, staging: Staging) -> None:
        self._domain, self._staging = domain, staging
        self.waiting: collections.deque[Operation] = collections.deque()
        self.in_flight: collections.deque[_InFlight] = collections.deque()
        self._last_id = 0
        self._inline_bytes = 0
        self._copied_bytes = 0  # inline or staged
        self._detached_bytes = 0

    def detach(self, operation: Operation) -> bool:
        """Queues a Send or Write with a copy of its bytes, so that its call need not wait, if there is room."""
        if len(self.waiting) >= _MAX_QUEUED or self._detached_bytes + operation.length > _MAX_DETACHED:
            return False
        operation.view, operation.detached = memoryview(bytes(operation.view or b"")), True
        self.waiting.append(operation)
        self._detached_bytes += operation.length
        return True

    def withdraw(self, operation: Operation) -> None:
        """Makes no further request for an operation, and never again touches its buffer."""
        if operation.detached:
            return
        operation.view = None
        if not operation.done and operation in self.waiting:
            self.waiting.remove(operation)

    def issue(self, requests: list[hosted_pb2.OpenRequest]) -> None:
        """Appends the requests that may be sent now, stopping after a chunk so that it travels at once."""
        before = self._copied_bytes
        while self.waiting and len(self.in_flight) < QUEUE_DEPTH and self._copied_bytes - before < CHUNK:
            operation = self.waiting[0]
            piece = self._issue_piece(operation, requests)
            if not piece:
                return
            operation.started = True
            operation.issued += piece.length
            self.in_flight.append(piece)
            self._count(piece, 1)
            if piece.last:
                self.waiting.popleft()
                if operation.detached:
                    self._detached_bytes -= operation.length
                    operation.view = None

    def _issue_piece(self, operation: Operation, requests: list[hosted_pb2.OpenRequest]) -> _InFlight | None:
        kind, view, position = operation.kind, operation.view, operation.issued
        piece = _InFlight(operation, position, operation.length - position, last=True)
        span = self._domain.locate(view[position:]) if view is not None and piece.length > _ALWAYS_INLINE else None
        if view is not None and span is None:
            if not self._choose_carrier(piece):
                return None
            view = view[position : position + piece.length]
            if piece.buffer:
                span = piece.buffer.span(0, piece.length)
                if kind != "read":
                    piece.buffer.memory[: piece.length] = view

        request = hosted_pb2.OpenRequest()
        request.CopyFrom(operation.request)
        self._last_id += 1
        request.id = self._last_id
        body = getattr(request, kind)
        if position:
            body.offset += position
        if kind == "write" and not piece.last:
            body.ClearField("immediate")
        if span is not None:
            body.span.CopyFrom(span)
        elif kind == "read":
            body.length = piece.length
        elif view is not None:
            while len(view) > CHUNK:  # only a Send, which the daemon puts together again
                requests.append(hosted_pb2.OpenRequest(send=hosted_pb2.Send(data=bytes(view[:CHUNK]), more=True)))
                view = view[CHUNK:]
            body.data = bytes(view)
        requests.append(request)
        return piece

    def _choose_carrier(self, piece: _InFlight) -> bool:
        """Decides how long a piece is, and whether it travels inline or staged. False means that it must wait."""
        if self._copied_bytes >= _COPY_WINDOW:
            return False
        if self._inline_bytes + piece.length > _INLINE_WINDOW and piece.length > _ALWAYS_INLINE:
            piece.limit(_STAGED_PIECE)
            piece.buffer = self._staging.take(piece.length, whole=piece.operation.kind == "send")
            if piece.buffer or self._staging.available:
                return piece.buffer is not None
        piece.limit(CHUNK)
        piece.inline = True
        return self._inline_bytes <= _INLINE_WINDOW or not self._domain.daemon.takes_receives

    def complete(self, completion: hosted_pb2.Completion) -> None:
        """Takes the completion of the oldest request, or a part of it."""
        if not self.in_flight or completion.id != self._last_id - len(self.in_flight) + 1:
            raise Error("protocol", "daemon", f"the daemon completed operation {completion.id} out of turn", "")
        piece = self.in_flight[0]
        operation = piece.operation
        if operation.kind == "read" and operation.view is not None:
            data = piece.buffer.memory[: piece.length] if piece.buffer else completion.data
            operation.view[piece.position : piece.position + len(data)] = data
            piece.position += len(data)
        if completion.more:
            return
        self._retire()
        if piece.last:
            operation.original = completion.original
            operation.finish()

    def fail(self, error: Error) -> bool:
        """Ends every operation with error, and reports whether there was any."""
        operations = [piece.operation for piece in self.in_flight] + list(self.waiting)
        self.waiting.clear()
        while self.in_flight:
            self._retire()
        for operation in operations:
            operation.finish(error)
        return bool(operations)

    def _retire(self) -> None:
        piece = self.in_flight.popleft()
        self._count(piece, -1)
        if piece.buffer:
            self._staging.give_back(piece.buffer)

    def _count(self, piece: _InFlight, sign: int) -> None:
        if piece.inline:
            self._inline_bytes += sign * piece.length
        if piece.inline or piece.buffer:
            self._copied_bytes += sign * piece.length
