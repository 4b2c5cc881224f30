"""Regions on a daemon that cannot share memory, which keeps a copy of its own.

A third copy, the base, holds what both had when they were last compared. It shows which side
has changed a byte since.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator

from ._daemon import Daemon
from .v1 import hosted_pb2

_CHUNK = 1 << 20
_GAP = 8  # unchanged bytes that end a run of changes; fewer are taken to lie inside one number
_MAX_STORES = 64  # for one chunk
_NONZERO = re.compile(rb"[^\0]")


class Mirror:
    """Keeps a region's memory and the daemon's copy alike. Its calls block."""

    def __init__(self, daemon: Daemon, region_id: int, memory: memoryview, peer_writes: bool) -> None:
        self.peer_writes = peer_writes
        self._daemon, self._region_id, self._memory = daemon, region_id, memory
        self._lock = threading.Lock()  # guards _base
        self._base = bytearray(len(memory))

    def sync(self, *, push: bool, pull: bool) -> None:
        """Gives the daemon this side's changes, takes the peers' changes from it, or both."""
        with self._lock:
            for start in range(0, len(self._base), _CHUNK):
                chunk = self._memory[start : start + _CHUNK]
                changed = push and not self._base.startswith(chunk, start)
                if self.peer_writes and (pull or changed):
                    self._pull(start, chunk)
                if changed:
                    self._push(start, bytes(chunk))

    def close(self) -> None:
        """Waits for a sync that is under way, and makes later ones do nothing."""
        with self._lock:
            self._base = bytearray()

    def _pull(self, start: int, chunk: memoryview) -> None:
        theirs = self._daemon.load(self._region_id, start, len(chunk))
        if self._base.startswith(theirs, start):
            return
        base = self._base[start : start + len(chunk)]
        for begin, end in _runs(_difference(base, theirs), _GAP):
            if base.startswith(chunk[begin:end], begin):
                chunk[begin:end] = theirs[begin:end]
                continue
            for i in range(begin, end):  # both sides have written here
                if theirs[i] != base[i]:
                    chunk[i] = theirs[i]
        self._base[start : start + len(chunk)] = theirs

    def _push(self, start: int, ours: bytes) -> None:
        runs = [(0, len(ours))]
        if self.peer_writes:  # store as little else as may be, since that would undo a Write that lands meanwhile
            difference, gap = _difference(self._base[start : start + len(ours)], ours), _GAP
            while len(runs := list(_runs(difference, gap))) > _MAX_STORES:
                gap *= 8
        for begin, end in runs:
            request = hosted_pb2.StoreRequest(region_id=self._region_id, position=start + begin, data=ours[begin:end])
            self._daemon.call("Store", request)
            self._base[start + begin : start + end] = ours[begin:end]


def _difference(a: bytearray, b: bytes) -> bytes:
    """Returns bytes that are zero where a and b agree."""
    return (int.from_bytes(a, "little") ^ int.from_bytes(b, "little")).to_bytes(len(b), "little").rstrip(b"\0")


def _runs(difference: bytes, gap: int) -> Iterator[tuple[int, int]]:
    """Yields the ranges of bytes that differ, joining those that are less than gap apart."""
    zeros, end = bytes(gap), 0
    while first := _NONZERO.search(difference, end):
        end = difference.find(zeros, first.start())
        if end < 0:
            end = len(difference)
        yield first.start(), end
