"""What happens when the interpreter exits or forks."""

from __future__ import annotations

import atexit
import contextlib
import glob
import os
import sys
import threading
import time

from . import _discovery, _process, _session
from ._wait import Deadline, block

_EXIT_TIMEOUT = 5.0
_THREADS_TIMEOUT = 0.5

# How Linux shortens the names of the threads that gRPC starts at its first use.
_GRPC_THREADS = (b"grpc_global_tim", b"default-executo", b"event_engine", b"timer_manager")

_fork_is_unsafe = False


def install() -> None:
    """Registers the hooks. Doing so at import lets the program's own exit handlers run first."""
    atexit.register(_at_exit)
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def _at_exit() -> None:
    if _process.forked:
        return
    _process.exiting = True
    _process.keep_grpc_objects()
    try:
        _close_connections()
    finally:
        for daemon in list(_discovery.daemons):
            daemon.close()
        if _discovery.private:
            _discovery.private.stop()
    # A thread that is inside gRPC's C++ when the interpreter stops it can abort the process.
    end = time.monotonic() + _THREADS_TIMEOUT
    for thread in threading.enumerate():
        if thread.name in ("warpcm-connection", "warpcm-listener", "warpcm-call") and thread.is_alive():
            thread.join(max(0.0, end - time.monotonic()))


def _close_connections() -> None:
    # A peer must not take the end of a program that crashed for an orderly close.
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    sessions = _session.unreleased.copy()
    unclosed = [session for session in sessions if not (session.closing or session.ended)]
    for session in sessions:
        if session in unclosed and (crashed or session.info is None):
            session.abort()
        session.close()
    deadline = Deadline(_EXIT_TIMEOUT)
    for session in sessions:
        if not block(session.wait_released(deadline)):
            session.end(deadline.error("data", "it did not close"))
        error = session.failure or session.undone
        if session in unclosed and session.info and error and not crashed:
            _process.log.warning("the connection to %s was open at exit: %s", session.info.remote, error.message)


def _before_fork() -> None:
    global _fork_is_unsafe
    _fork_is_unsafe = _process.grpc_started or _program_uses_grpc()


def _program_uses_grpc() -> bool:
    for path in glob.glob("/proc/self/task/*/comm"):
        with contextlib.suppress(OSError), open(path, "rb") as name:  # the thread may have ended
            if name.read().startswith(_GRPC_THREADS):
                return True
    return False


def _in_child() -> None:
    """Lets go of all that belongs to the parent, without a word to gRPC or to the daemon."""
    if not _fork_is_unsafe or _process.forked:
        return
    _process.forked = True
    _process.keep_grpc_objects()
    if _discovery.private:
        _process.keep(_discovery.private)  # its destructor would warn of a process that is the parent's
        _discovery.private.close_pipe()
    with contextlib.suppress(OSError):  # without /proc or a free descriptor, the sockets stay open
        _drop_daemon_sockets()


def _drop_daemon_sockets() -> None:
    """Closes this process's copies, which would hide the parent's death from the daemon."""
    with open(os.devnull, "r+b", 0) as null:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if _discovery.peer_name(descriptor) in _discovery.socket_names:
                os.dup2(null.fileno(), descriptor, inheritable=False)  # the number stays taken
