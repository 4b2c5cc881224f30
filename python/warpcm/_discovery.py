"""Finding a daemon, in the same places and order as cmctl."""

from __future__ import annotations

import ctypes
import os
import socket
import threading
import weakref

from . import _process
from ._arguments import SocketPath
from ._daemon import Daemon, system_error
from ._private import PrivateDaemon
from ._wait import Deadline, Job
from .errors import Error, NoDaemonError

SYSTEM_SOCKET = "/run/warpcm/warpcm.sock"
_MAX_PATH = 107  # sockaddr_un, less the terminating zero

daemons: weakref.WeakSet[Daemon] = weakref.WeakSet()
"""Every daemon that something in this process still uses."""
private: PrivateDaemon | None = None
socket_names: set[bytes] = set()
"""The `peer_name` of each daemon. It is not the path, since a daemon renames its socket."""

_getpeername = ctypes.CDLL(None).getpeername

_lock = threading.Lock()  # guards the variables above and below, and is not held during a gRPC call
_latest: dict[str, tuple[tuple[int, int], Daemon]] = {}  # by path, with the identity of the socket file
_opening: dict[str, threading.Lock] = {}  # by path, held while a channel is made


async def find(named: SocketPath | None, deadline: Deadline) -> Daemon:
    """Returns the daemon at the named socket, or at $WARPCM_SOCKET or a default one, or else a private daemon."""
    path = os.fsdecode(named if named is not None else "") or os.environ.get("WARPCM_SOCKET")
    return await Job(lambda: _reach(_without_scheme(path)) if path else _search()).run(deadline)


def _without_scheme(name: str) -> str:
    """Takes gRPC's unix:PATH and unix:///PATH, as cmctl and warpcmd do."""
    if name.startswith("unix://") and not name.startswith("unix:///"):
        raise Error("invalid", "daemon", f"{name!r} needs three slashes for an absolute path, as in unix:///run/a.sock")
    return name.removeprefix("unix://").removeprefix("unix:")


def _search() -> Daemon:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    paths = [os.path.join(runtime, "warpcm", "warpcm.sock")] if runtime else []
    tried = []
    for path in dict.fromkeys([*paths, SYSTEM_SOCKET]):
        try:
            return _reach(path)
        except NoDaemonError as error:  # any other is a fault to mend, which a private daemon would hide
            tried.append(error.message)
    why = "; ".join(tried)
    own = _ensure_private(why)
    try:
        return _reach(own.socket)
    except NoDaemonError:
        if not own.await_end():  # a daemon closes its sockets some time before its process has ended
            raise
    return _reach(_ensure_private(why).socket)


def _ensure_private(why: str) -> PrivateDaemon:
    """Returns the private daemon, having started one if there is none or it has ended."""
    global private
    _process.grpc_started = True
    with _lock:
        if _process.exiting:
            raise Error("closed", "daemon", "the interpreter is exiting", "")
        if private and not private.running():
            private.stop()
            private = None
        private = private or PrivateDaemon(why)
        return private


def _reach(path: str) -> Daemon:
    if path.startswith("@") or "\0" in path:
        raise Error("invalid", "daemon", f"{path!r} is not a file name, as the daemon's socket must be")
    absolute = os.path.abspath(path)
    if len(os.fsencode(absolute)) > _MAX_PATH:
        raise Error("invalid", "daemon", f"the socket path {absolute!r} is longer than the kernel's {_MAX_PATH} bytes")
    identity = _probe(absolute)
    _process.grpc_started = True
    with _lock:
        if not _opening:
            _process.start_cleanup_thread()
        opening = _opening.setdefault(absolute, threading.Lock())
    with opening:
        known, daemon = _latest.get(absolute, (None, None))
        if not daemon or known != identity or daemon.lost:
            daemon = Daemon(absolute)
            with _lock:
                _latest[absolute] = identity, daemon
                daemons.add(daemon)
        return daemon


def _probe(path: str) -> tuple[int, int]:
    """Connects without gRPC, which would hide the reason for a failure. A restart changes the result."""
    try:
        with socket.socket(socket.AF_UNIX) as conn:
            conn.setblocking(False)
            conn.connect(path)
            socket_names.add(peer_name(conn.fileno()) or b"")
        file = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError) as error:
        raise system_error(f"no daemon is listening at {path}", error) from None
    except OSError as error:
        raise system_error(f"cannot use the daemon's socket {path}", error) from None
    return file.st_ino, file.st_ctime_ns


def peer_name(descriptor: int) -> bytes | None:
    """Returns the raw address of a socket's peer. A socket object would do, but may change the socket's flags."""
    name, length = ctypes.create_string_buffer(128), ctypes.c_uint32(128)
    return name.raw[: length.value] if _getpeername(descriptor, name, ctypes.byref(length)) == 0 else None
