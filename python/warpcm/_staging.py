"""Shared memory through which a connection copies plain buffers, so that their bytes need not cross gRPC."""

from __future__ import annotations

import collections
import time

from ._memory import Domain, Region
from ._process import log
from .errors import Error
from .v1 import hosted_pb2

CHUNK = 1 << 20
"""The most bytes in one gRPC message, and the size of a receive's buffer."""
_SMALLEST = 16 << 10


class Staging:
    """A connection's staging buffers. They are made when first needed, and freed when it is idle.

    The connection's lock guards it, except in the two calls that block.
    """

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._free: collections.defaultdict[int, list[Region]] = collections.defaultdict(list)  # by size
        self._reserved: set[Region] = set()  # those that count against the process's allowance
        self._surplus: collections.deque[Region] = collections.deque()
        self._wanted, self._wanted_whole = 0, False
        self._last_used = time.monotonic()
        self.available = domain.daemon.shares_memory
        """False while more buffers cannot be had, so that bytes must travel inline."""

    def take(self, length: int, *, whole: bool = False) -> Region | None:
        """Returns a free buffer. If there is none and `available` is true, `maintain` tries to make one.

        whole says that the bytes are one message, which the daemon would have to hold even if it came inline.
        """
        for size in _round_up(length), length:
            if self._free.get(size):
                self._last_used = time.monotonic()
                return self._free[size].pop()
        if self.available:
            self._wanted, self._wanted_whole, self._last_used = length, whole, time.monotonic()
        return None

    def give_back(self, buffer: Region) -> None:
        """Takes back a buffer that the daemon has finished with."""
        self._last_used = time.monotonic()
        if buffer in self._reserved:
            self._free[len(buffer.memory)].append(buffer)
        else:
            self._surplus.append(buffer)

    def in_use(self) -> bool:
        """Reports whether `trim` could change anything."""
        return any(self._free.values()) or self.available != self._domain.daemon.shares_memory

    def unused_for(self) -> float:
        """Returns the seconds since a buffer was last asked for, taken, given back or trimmed."""
        return time.monotonic() - self._last_used

    def trim(self) -> None:
        """Leaves the free buffers for `maintain` to deregister, and allows new attempts to make some."""
        for buffers in self._free.values():
            self._surplus.extend(buffers)
        self._free.clear()
        self._last_used = time.monotonic()
        self.available = self._domain.daemon.shares_memory

    def needs_maintenance(self) -> bool:
        """Reports whether `maintain` has anything to do."""
        return bool(self._wanted or self._surplus)

    def maintain(self) -> Region | None:
        """Frees surplus buffers, and makes the one that was wanted, for `add`. It blocks."""
        while self._surplus:
            self._deregister(self._surplus.popleft())
        length, self._wanted = self._wanted, 0
        if not length:
            return None
        daemon = self._domain.daemon
        size = _round_up(length)
        reserved = daemon.reserve_staging(size)
        if reserved or (self._wanted_whole and length > CHUNK):  # the second gets a buffer for one use
            try:
                request = hosted_pb2.RegisterRequest(domain_id=self._domain.id, length=size if reserved else length)
                buffer = self._domain.share(request)
            except Error as error:
                log.debug("no staging buffer, so bytes travel inline: %s", error.message)
                daemon.return_staging(size if reserved else 0)
            else:
                if reserved:
                    self._reserved.add(buffer)
                return buffer
        self.available = False
        return None

    def add(self, buffer: Region) -> None:
        """Takes the buffer that `maintain` made."""
        self._free[len(buffer.memory)].append(buffer)

    def close(self) -> None:
        """Frees every buffer, after all have been given back. It blocks."""
        self.trim()
        self._wanted = 0
        self.maintain()

    def _deregister(self, buffer: Region) -> None:
        self._domain.deregister(buffer)
        if buffer in self._reserved:
            self._reserved.remove(buffer)
            self._domain.daemon.return_staging(len(buffer.memory))


def _round_up(length: int) -> int:
    """Returns a power of two, so that a buffer serves lengths that are alike."""
    return max(_SMALLEST, 1 << (length - 1).bit_length())
