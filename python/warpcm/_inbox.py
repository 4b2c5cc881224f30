"""The peer's messages, from the daemon to `recv`.

Messages are fetched ahead of the calls that take them, so a call that gives up has nothing to
undo. Short ones come inline. While long ones are arriving, they come through staging buffers.
"""

from __future__ import annotations

import collections
from typing import NamedTuple

from ._memory import Region
from ._sendqueue import QUEUE_DEPTH
from ._staging import CHUNK, Staging
from ._values import Immediate
from .errors import Error
from .v1 import hosted_pb2

READ_AHEAD = 4 << 20
"""Bytes of unread messages at which no more are fetched."""
MAX_BACKLOG = 64 << 20
"""The same while an operation is under way, whose completion may be behind them."""

_OVERHEAD = 256  # counted for each message besides its bytes
_LONG = 64 << 10
_BUFFERS = 4
_SHORT_STREAK = 16  # short messages in a row that end the use of staging buffers


class Message(NamedTuple):
    """A whole message, in the parts in which it came."""

    parts: list[bytes]
    length: int
    number: int
    """Counted from 1."""


class Inbox:
    """Posts receives, and holds the messages that answer them. The connection's lock guards it."""

    def __init__(self, staging: Staging, max_message: int) -> None:
        self._staging, self._max_message = staging, max_message
        self.messages: collections.deque[Message] = collections.deque()
        self.backlog = 0
        self.arrived = 0
        """How many messages have come."""
        self._discarding = False
        self._parts: list[bytes] = []
        self._length = 0  # of _parts
        self._posted: dict[int, Region | None] = {}  # the receives by id, each with its buffer
        self._last_id = 1 << 62  # apart from the ids of operations
        self._staged = False  # the receives that are posted now get buffers
        self._short_streak = _SHORT_STREAK

    @property
    def incomplete(self) -> bool:
        """A message has begun, and lacks its end."""
        return bool(self._parts)

    @property
    def holds_buffers(self) -> bool:
        """`idle` could free something."""
        return self._short_streak < _SHORT_STREAK

    def idle(self) -> None:
        """Goes back to inline messages, so that the staging buffers can be freed."""
        self._short_streak = _SHORT_STREAK

    def needs_receives(self) -> bool:
        """Reports whether `post` is worth a message of its own to the daemon."""
        return self._staged != self.holds_buffers or len(self._posted) <= self._depth() // 2

    def post(self, requests: list[hosted_pb2.OpenRequest], *, room: bool) -> None:
        """Appends the requests that keep receives posted, if there is room for more messages."""
        if self._staged != self.holds_buffers:
            self._staged = not self._staged
            for receive_id in self._posted:
                requests.append(hosted_pb2.OpenRequest(id=receive_id, cancel_receive=hosted_pb2.CancelReceive()))
        while room and len(self._posted) < self._depth():
            buffer = self._staging.take(CHUNK) if self._staged else None
            if self._staged and not buffer and self._staging.available:
                return  # until it has been made
            self._last_id += 1
            self._posted[self._last_id] = buffer
            receive = hosted_pb2.Receive(span=buffer.span(0, CHUNK), partial=True) if buffer else hosted_pb2.Receive()
            requests.append(hosted_pb2.OpenRequest(id=self._last_id, receive=receive))

    def _depth(self) -> int:
        return _BUFFERS if self._staged else QUEUE_DEPTH

    def add(self, part: hosted_pb2.Message) -> None:
        """Takes a part of a message, or the answer to a cancelled receive."""
        buffer = self._posted.get(part.receive_id)
        data = bytes(buffer.memory[: part.length]) if buffer else part.data
        if buffer or part.canceled or not part.more:  # an inline receive takes any number of parts
            self._posted.pop(part.receive_id, None)
        if buffer:
            self._staging.give_back(buffer)
        if part.canceled and not part.more:
            return
        if part.HasField("immediate"):
            data = Immediate(part.immediate.value.to_bytes(8, "big"))
        elif self._length + len(data) > self._max_message:  # the daemon checks only inline messages
            message = f"the peer sent a message that is longer than max_message_size, {self._max_message} bytes"
            raise Error("limit", "data", message, "Raise max_message_size, or move the bytes by a Write or a Read.")
        self._parts.append(data)
        self._length += len(data)
        if self._length >= _LONG:
            self._short_streak = 0
        if not part.more:
            self._finish_message()

    def _finish_message(self) -> None:
        if self._length < _LONG:
            self._short_streak += 1
        self.arrived += 1
        if not self._discarding:
            self.messages.append(Message(self._parts, self._length, self.arrived))
            self.backlog += self._length + _OVERHEAD
        self._parts, self._length = [], 0

    def pop(self) -> Message:
        """Removes the oldest message."""
        self.backlog -= self.messages[0].length + _OVERHEAD
        return self.messages.popleft()

    def discard(self) -> None:
        """Drops the unread messages, and those to come."""
        self._discarding = True
        self.messages.clear()
        self.backlog = 0

    def end(self) -> None:
        """Gives up the posted receives, once the call has ended."""
        for buffer in self._posted.values():
            if buffer:
                self._staging.give_back(buffer)
        self._posted.clear()
        self._parts = []
