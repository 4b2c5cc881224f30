"""Making connections and domains."""

from __future__ import annotations

import copy

from . import _address, _arguments, _discovery, _process
from ._arguments import Options, SocketPath
from ._connection import Connection
from ._daemon import CALL_TIMEOUT, Daemon
from ._memory import Domain
from ._session import Session
from ._typing import Buffer
from ._wait import Deadline, Job, microseconds
from .errors import Error
from .v1 import hosted_pb2, types_pb2

SETUP_TIMEOUT = 30.0

_GRACE = 0.5  # seconds for the daemon to report its own timeout, which names the step that was slow
_LEAST_PER_ADDRESS = 1.5  # seconds: enough to send a lost SYN again
_BEFORE_THE_PEER = ("route", "neighbor", "bind", "tcp")


async def open_domain(socket: SocketPath | None) -> Domain:
    """Makes a domain that several connections can share."""
    deadline = Deadline(CALL_TIMEOUT)
    return await _new_domain(await _discovery.find(socket, deadline), deadline)


async def _new_domain(daemon: Daemon, deadline: Deadline) -> Domain:
    return await Job(lambda: Domain(daemon), Domain.close).run(deadline)


async def connect(
    address: _address.Address,
    *,
    private_data: Buffer,
    timeout: float | None,
    domain: Domain | None,
    source: _address.Address | None,
    device: str | None,
    tos: int,
    socket: SocketPath | None,
    options: Options,
) -> Connection:
    """Connects to each of the host's addresses in turn, until a peer answers."""
    deadline = Deadline(timeout)
    endpoint = _address.parse_remote(address)
    local = None if source is None else _address.parse_source(source)
    first = _arguments.first_request(options)
    first.connect.CopyFrom(
        types_pb2.Connect(
            local=str(local or ""),
            options=_arguments.socket_options(device, tos),
            offer=_arguments.offer(private_data, options),
        )
    )
    if domain and socket is not None:
        raise Error("invalid", "daemon", "socket cannot be given with domain, which has its daemon already")
    remotes = await _address.look_up(endpoint, deadline)
    if local and local.host not in ("", "::"):  # if none is of its IP version, the daemon says so
        remotes = [remote for remote in remotes if (":" in remote.host) == (":" in local.host)] or remotes
    daemon = domain.daemon if domain else await _discovery.find(socket, deadline)

    failures: list[Error] = []
    for index, remote in enumerate(remotes):
        attempt = copy.deepcopy(first)
        attempt.connect.remote = str(remote)
        if (left := len(remotes) - index) > 1:  # so that a silent address cannot use all the time
            attempt.connect.tcp_timeout_us = microseconds(max(deadline.left() / left, _LEAST_PER_ADDRESS))
        try:
            return await establish(daemon, domain, attempt, deadline)
        except Error as error:
            if error.phase not in _BEFORE_THE_PEER:
                raise
            failures.append(copy.copy(error))
        if not deadline.left():
            break
    raise min(failures, key=lambda error: error.code == "no_route")  # an address without a route tells the least


async def establish(
    daemon: Daemon, domain: Domain | None, first: hosted_pb2.OpenRequest, deadline: Deadline
) -> Connection:
    """Connects or accepts, in the given domain or in one of the connection's own."""
    patience = Deadline(deadline.left() + _GRACE)
    used = domain or await _new_domain(daemon, patience)
    session = Session(used, first, owns_domain=domain is None)
    try:
        (first.connect if first.HasField("connect") else first.accept).timeout_us = microseconds(deadline.left())
        session.start()
        if not await session.changed.until(lambda: session.info is not None or session.ended, patience):
            raise deadline.error("daemon", f"the daemon at {daemon.path} did not finish the set-up")
        if session.info is None:
            raise copy.copy(session.failure) or Error("no_daemon", "daemon", "the daemon ended the call without a word")
        return Connection(session, session.info)
    except BaseException:
        if not _process.threads_gone():
            session.abort()
            _process.defer_blocking(session.start)  # its thread frees the domain, and may not have been started
        raise
