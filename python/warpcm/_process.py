"""The package's threads, and what it knows about this process.

gRPC is only ever called from these threads. Ctrl-C can interrupt the main thread between any
two statements, and would leave gRPC's own state half changed.
"""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable

from .errors import ForkError

log = logging.getLogger("warpcm")

grpc_started = False
"""gRPC may have been started in this process."""
forked = False
"""This process is a fork of one in which gRPC was running."""
exiting = False
"""The interpreter is exiting, and the package has begun to close what is open."""

grpc_objects: set[object] = set()
"""The open channels and streams. A forked child must not run their destructors."""

_deferred: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()


def check_not_forked() -> None:
    """Raises ForkError in a process that cannot use gRPC."""
    if forked:
        raise ForkError(
            "invalid",
            "daemon",
            "this process was forked after its parent had begun to use warpcm or gRPC, which do not survive a fork",
            "Use multiprocessing.get_context('spawn') or 'forkserver', or fork before the first call.",
        )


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
