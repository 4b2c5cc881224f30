"""The exceptions that warpcm raises.

Each is an `Error`, and also the built-in exception that a socket would raise in its place.
"""

from __future__ import annotations

import errno as _errno
import socket
from typing import Any, NamedTuple

__all__ = [
    "AbortedError",
    "AccessError",
    "ClosedError",
    "Error",
    "ForkError",
    "InvalidError",
    "NoDaemonError",
    "NoHostError",
    "RefusedError",
    "ResetError",
    "Terminate",
    "TimedOutError",
]


class Terminate(NamedTuple):
    """The cause in an iWARP Terminate message (RFC 5040, section 4.8)."""

    layer: int
    """0 for RDMAP, 1 for DDP, 2 for MPA."""
    type: int
    """The error type within the layer."""
    code: int
    """The error code within the type."""
    remote: bool
    """The peer sent it; otherwise this side did."""


class Error(OSError):
    """A failure of any warpcm call. Its text is the message and then the advice.

    `code` chooses the class, as `errno` does for `OSError`: `Error("refused", ...)` is a
    `RefusedError`.

    Attributes:
        code: What went wrong, by the name that cmctl and the daemon's log use, such as "refused".
        phase: The step at which it went wrong, such as "tcp".
        message: The whole explanation.
        advice: What to try next. It may be empty.
        errno: The system's error number, or the nearest one for the code.
        private_data: What the peer sent with its refusal, if the code is "rejected".
        terminate: The Terminate message that was sent or received, if any.
    """

    def __new__(cls, code: str, *_args: object, **_kwargs: object) -> Error:
        """Picks the subclass for the code."""
        return super().__new__(_kind(code).cls if cls is Error else cls)

    def __init__(
        self,
        code: str,
        phase: str,
        message: str,
        advice: str | None = None,
        errno: int | None = None,
        private_data: bytes = b"",
        terminate: Terminate | None = None,
    ) -> None:
        """Makes an error. Without advice or an errno, it has those that are usual for the code."""
        # OSError.__init__ does nothing in a class that has its own __new__.
        self.args = self.errno, self.strerror = errno or _kind(code).errno, message
        self.code = code
        self.phase = phase
        self.message = message
        self.advice = _ADVICE_BY_PHASE.get((code, phase), _kind(code).advice) if advice is None else advice
        self.private_data = private_data
        self.terminate = terminate

    def __str__(self) -> str:
        """Returns the message and the advice."""
        return f"{self.message}. {self.advice}" if self.advice else self.message

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets the error be copied, and cross from a worker process to its parent."""
        fields = self.code, self.phase, self.message, self.advice, self.errno, self.private_data, self.terminate
        return type(self), fields, self.__dict__


class InvalidError(Error, ValueError):
    """An argument is wrong, or the call is out of order."""


class NoHostError(Error, socket.gaierror):
    """A name has no address."""


class RefusedError(Error, ConnectionRefusedError):
    """Nothing listens on the port (code "refused"), or the peer declined (code "rejected")."""


class TimedOutError(Error, TimeoutError):
    """Time ran out, or the peer stopped answering."""


class ResetError(Error, ConnectionResetError):
    """The TCP connection broke, or the peer gave the connection up."""


class AbortedError(Error, ConnectionAbortedError):
    """A Terminate message, a breach of the protocol or the loss of the port ended the connection."""


class ClosedError(Error, BrokenPipeError):
    """The connection, listener or domain was closed before the call was done."""


class AccessError(Error, PermissionError):
    """The caller may not do this."""


class NoDaemonError(Error, ConnectionError):
    """The daemon cannot be reached, is stopping or has died."""


class ForkError(InvalidError, RuntimeError):
    """This process was forked from one that was using gRPC, which does not survive a fork."""


class _Kind(NamedTuple):
    cls: type[Error]
    errno: int
    advice: str


_KINDS = {
    "invalid": _Kind(InvalidError, _errno.EINVAL, "Check the call's arguments."),
    "no_host": _Kind(NoHostError, socket.EAI_NONAME, "Check the name, or give an IP address."),
    "no_route": _Kind(Error, _errno.ENETUNREACH, "Check the address and 'ip route'."),
    "unreachable": _Kind(Error, _errno.EHOSTUNREACH, "Check that the host and the link to it are up."),
    "refused": _Kind(RefusedError, _errno.ECONNREFUSED, "Start a listener there, or check the port."),
    "rejected": _Kind(RefusedError, _errno.ECONNREFUSED, "The peer's program declined; private_data may say why."),
    "timeout": _Kind(TimedOutError, _errno.ETIMEDOUT, "Check that the peer is up, or raise the timeout."),
    "protocol": _Kind(AbortedError, _errno.EPROTO, "Check that the program at that port speaks iWARP."),
    "terminated": _Kind(
        AbortedError,
        _errno.ECONNABORTED,
        "Check that the region is still registered and allows the access, and that a message fits max_message_size.",
    ),
    "reset": _Kind(ResetError, _errno.ECONNRESET, "Check that the peer's program is still running."),
    "port_removed": _Kind(AbortedError, _errno.ENODEV, "'cmctl ports' lists the ports that exist."),
    "in_use": _Kind(Error, _errno.EADDRINUSE, "'ss -tanp' shows who has the address. Port 0 picks a free port."),
    "permission": _Kind(
        AccessError, _errno.EACCES, "Ports below 1024 need privileges, and a firewall may forbid the destination."
    ),
    "limit": _Kind(Error, _errno.ENOBUFS, "Use less at once, or raise the limit."),
    "canceled": _Kind(AbortedError, _errno.ECANCELED, "The daemon's log may say more."),
    "closed": _Kind(ClosedError, _errno.EPIPE, "The log of the side that closed may say why."),
    "no_daemon": _Kind(
        NoDaemonError, _errno.ENOTCONN, "Start warpcmd, or name its socket in $WARPCM_SOCKET, and connect again."
    ),
}

_ADVICE_BY_PHASE = {
    ("permission", "daemon"): "The daemon answered, and does not allow this caller to do that.",
    ("timeout", "daemon"): "Check this host's load, and the daemon's log.",
    ("timeout", "name"): "Check the name servers in /etc/resolv.conf, or give an IP address.",
    ("timeout", "data"): "Check that the peer's program is running and keeps up, or raise the timeout.",
}


def _kind(code: str) -> _Kind:
    return _KINDS.get(code, _Kind(Error, _errno.EIO, ""))  # a newer daemon may have more codes
