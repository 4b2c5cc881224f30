"""The package's threads, and what it knows about this process.

gRPC is only ever called from these threads. Ctrl-C can interrupt the main thread between any
two statements, and would leave gRPC's own state half changed.
"""

from __future__ import annotations

import ctypes
import logging
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from .errors import Error, ForkError

T = TypeVar("T")

log = logging.getLogger("warpcm")

grpc_started = False
"""gRPC may have been started in this process."""
forked = False
"""This process is a fork of one in which gRPC was running."""
exiting = False
"""The interpreter is exiting, and the package has begun to close what is open."""

_grpc_objects: set[weakref.ref[object]] = set()  # unlike a WeakSet, it can be copied while threads change it
_deferred: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()


def threads_gone() -> bool:
    """Reports whether a fork or the interpreter's end has stopped the other threads, which may have held locks."""
    return forked or sys.is_finalizing()


def check_usable() -> None:
    """Raises an error if the threads are gone."""
    if sys.is_finalizing():
        raise Error("closed", "daemon", "the interpreter is exiting", "Make the call earlier, or from atexit.")
    if forked:
        raise ForkError(
            "invalid",
            "daemon",
            "this process was forked after its parent had begun to use warpcm or gRPC, which do not survive a fork",
            "Use multiprocessing.get_context('spawn') or 'forkserver', or fork before the first call.",
        )


def track(grpc_object: T) -> T:
    """Notes a new channel or stream for keep_grpc_objects, and returns it."""
    _grpc_objects.add(weakref.ref(grpc_object, _grpc_objects.discard))
    if exiting:
        keep(grpc_object)
    return grpc_object


def keep_grpc_objects() -> None:
    """Keeps every channel and stream, closed ones too, for when the threads are gone.

    Their destructors take locks that gRPC's threads use. In a forked child they would also act on
    sockets and an epoll set that the parent shares.
    """
    keep([reference() for reference in _grpc_objects.copy()])


def keep(value: object) -> None:
    """Ensures that value is never destroyed, not even when the interpreter ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def spawn(name: str, work: Callable[[], object]) -> None:
    """Runs work in a new thread, which does not keep the interpreter from exiting."""
    threading.Thread(target=work, name=f"warpcm-{name}", daemon=True).start()


def defer(work: Callable[[], object]) -> None:
    """Has the cleanup thread run work, which must not block. This is safe in a destructor."""
    _deferred.put(work)


def defer_blocking(work: Callable[[], object]) -> None:
    """Is defer for work that may block."""
    defer(lambda: None if exiting else spawn("call", work))


def start_cleanup_thread() -> None:
    """Starts the thread behind defer. It is called once."""
    spawn("cleanup", _run_deferred)


def _run_deferred() -> None:
    while True:
        try:
            _deferred.get()()
        except Exception:
            log.exception("cannot clean up")
