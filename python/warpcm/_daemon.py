"""One daemon: the gRPC channel to it, what it supports, and its errors. Every call here blocks."""

from __future__ import annotations

import errno
import os
import socket
import threading
import urllib.parse
import weakref
from collections.abc import Iterator
from typing import Any, Protocol, TypeVar

import grpc

from . import _process
from .errors import Error, Terminate
from .v1 import hosted_pb2, service_pb2, service_pb2_grpc, types_pb2

CALL_TIMEOUT = 30.0
"""Seconds for a call that the daemon answers without waiting for a peer."""

_MAX_STAGING = 128 << 20

_CHANNEL_OPTIONS = (
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # In the shared pool, a new channel would inherit the back-off from a daemon that has gone.
    ("grpc.use_local_subchannel_pool", 1),
    # A fixed window bounds what gRPC buffers for a stream that is not being read.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2 << 20),
    ("grpc.max_metadata_size", 64 << 10),
)

T_co = TypeVar("T_co", covariant=True)


class Stream(Protocol[T_co]):
    """A streaming gRPC call."""

    def __iter__(self) -> Iterator[T_co]: ...
    def __next__(self) -> T_co: ...
    def cancel(self) -> object:
        """Ends the call, so that the daemon frees what it held."""


class Daemon:
    """A channel to one run of warpcmd. A restarted daemon gets a new one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lost = False
        """The channel has failed, and may be backing off."""
        channel = grpc.insecure_channel("unix:" + urllib.parse.quote(os.fsencode(path)), _CHANNEL_OPTIONS)
        self._channel = _process.track(channel)
        weakref.finalize(self, _process.defer, channel.close).atexit = False  # type: ignore[misc]
        self.stub: Any = service_pb2_grpc.ConnectionManagerServiceStub(channel)  # type: ignore[no-untyped-call]

        status: service_pb2.GetStatusResponse = self.call("GetStatus", service_pb2.GetStatusRequest())
        self.pid = status.pid
        self.shares_memory = service_pb2.FEATURE_SHARED_REGIONS in status.features
        self.takes_batches = service_pb2.FEATURE_PIPELINING in status.features
        self.takes_receives = service_pb2.FEATURE_POSTED_RECEIVES in status.features
        quotas = [quota.limit for quota in status.quotas if quota.resource == service_pb2.RESOURCE_HOSTED_MEMORY]
        self._staging_lock = threading.Lock()  # guards _staging_left
        self._staging_left = min([_MAX_STAGING, *(limit // 8 for limit in quotas)])

    def close(self) -> None:
        """Ends every call."""
        self._channel.close()

    def call(self, method: str, request: object) -> Any:
        """Makes a call that has one answer."""
        try:
            return getattr(self.stub, method)(request, timeout=CALL_TIMEOUT)
        except (grpc.RpcError, ValueError) as failure:
            raise self.explain(failure) from None

    def load(self, region_id: int, position: int, length: int) -> bytes:
        """Fetches bytes of a region that is in the daemon's memory."""
        request = hosted_pb2.LoadRequest(region_id=region_id, position=position, length=length)
        try:
            return b"".join(part.data for part in _process.track(self.stub.Load(request, timeout=CALL_TIMEOUT)))
        except (grpc.RpcError, ValueError) as failure:
            raise self.explain(failure) from None

    def open_stream(self, method: str, request: object) -> Stream[Any]:
        """Starts a call that lasts until it is cancelled."""
        try:
            stream: Stream[Any] = getattr(self.stub, method)(request)
        except (grpc.RpcError, ValueError) as failure:
            raise self.explain(failure) from None
        return _process.track(stream)

    def share(self, request: hosted_pb2.RegisterRequest, memfd: int) -> hosted_pb2.RegisterResponse:
        """Makes a region of a sealed memfd, which travels on a connection of its own."""
        body = request.SerializeToString()
        try:
            with socket.socket(socket.AF_UNIX) as conn:
                conn.connect(self.path)  # without a timeout, so that it waits while the backlog is full
                conn.settimeout(CALL_TIMEOUT)
                frame = b"WARPCMR\n" + len(body).to_bytes(2, "big") + body
                socket.send_fds(conn, [frame], [memfd], socket.MSG_NOSIGNAL)
                answer = hosted_pb2.ShareResponse.FromString(b"".join(iter(lambda: conn.recv(4096), b"")))
        except OSError as error:
            raise system_error(f"cannot pass memory to the daemon at {self.path}", error) from None
        if answer.HasField("error"):
            raise decode_error(answer.error)
        if not answer.HasField("region"):
            raise Error("no_daemon", "daemon", f"the daemon at {self.path} did not answer a request to share memory")
        return answer.region

    def reserve_staging(self, size: int) -> bool:
        """Claims a part of what this process may spend on staging buffers, if that much is left."""
        with self._staging_lock:
            if size > self._staging_left:
                return False
            self._staging_left -= size
            return True

    def return_staging(self, size: int) -> None:
        """Undoes reserve_staging."""
        with self._staging_lock:
            self._staging_left += size

    def explain(self, failure: Exception) -> Error:
        """Turns the exception of a gRPC call into ours."""
        if not isinstance(failure, grpc.Call):  # a ValueError, from a channel that was closed at exit
            return Error("closed", "daemon", f"cannot call the daemon at {self.path}: {failure}")
        for key, value in failure.trailing_metadata() or ():
            if key == "warpcm-error-bin":
                return decode_error(types_pb2.Error.FromString(value))
        status, details = failure.code(), failure.details()
        if status == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Error("timeout", "daemon", f"the daemon at {self.path} did not answer within {CALL_TIMEOUT:g} s")
        if status == grpc.StatusCode.UNIMPLEMENTED:
            message = f"the server at {self.path} is not warpcmd: {details!r}"
            return Error("invalid", "daemon", message, "Check the socket's path.")
        if status == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return Error("limit", "daemon", f"the daemon at {self.path} had no room for the call: {details!r}")
        if status != grpc.StatusCode.CANCELLED:
            self.lost = True
        return Error("no_daemon", "daemon", f"the daemon at {self.path} has gone away: {details!r}")


def decode_error(error: types_pb2.Error) -> Error:
    """Returns the exception for one of the daemon's errors."""
    cause = error.terminate
    return Error(
        _name(types_pb2.Code, error.code),
        _name(types_pb2.Phase, error.phase),
        error.message,
        errno=error.errno,
        private_data=error.reject.private_data,
        terminate=Terminate(cause.layer, cause.type, cause.code, cause.remote) if error.HasField("terminate") else None,
    )


def _name(enum: Any, number: int) -> str:
    try:
        return str(enum.Name(number)).partition("_")[2].lower()
    except ValueError:  # the daemon is newer than this package
        return str(number)


def system_error(what: str, error: OSError) -> Error:
    """Returns the exception for a failed system call on the way to the daemon."""
    message = f"{what}: {error.strerror or error}"
    if isinstance(error, TimeoutError):
        return Error("timeout", "daemon", message)
    if isinstance(error, PermissionError):
        advice = "Join the group that owns the daemon's socket ('ls -l' shows it)."
        return Error("permission", "daemon", message, advice, error.errno)
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN):
        advice = "Use less at once, or raise the limit ('ulimit -n' for descriptors)."
        return Error("limit", "daemon", message, advice, error.errno)
    return Error("no_daemon", "daemon", message, errno=error.errno)
