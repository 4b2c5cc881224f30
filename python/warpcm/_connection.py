"""The calls of a connection, for both the blocking and the asyncio classes."""

from __future__ import annotations

import copy
from collections.abc import Callable

from . import _process
from ._arguments import integer, word
from ._buffers import readable, writable
from ._inbox import Message
from ._memory import MAX_REGION, Region
from ._sendqueue import Operation
from ._session import Session
from ._typing import Buffer
from ._values import Remote
from ._wait import Deadline, Job, block
from .errors import Error, InvalidError
from .v1 import hosted_pb2, types_pb2

CLOSE_TIMEOUT = 30.0

_NAMES = {"send": "Send", "write": "Write", "read": "Read"}


class Connection:
    """An established connection."""

    def __init__(self, session: Session, info: types_pb2.Connection) -> None:
        self.session, self.info = session, info
        self._pulled = 0  # mirrored regions have all that the peer wrote before this many messages

    async def send(self, data: Buffer, wait: bool, timeout: float | None) -> None:
        """Sends a message."""
        with readable("data", data) as view:
            integer("a message's length", len(view), 0, MAX_REGION)
            await self._perform(Operation(hosted_pb2.OpenRequest(send=hosted_pb2.Send()), view), timeout, wait)

    async def write(
        self, data: Buffer, remote: Remote, immediate: int | None, wait: bool, timeout: float | None
    ) -> None:
        """Writes to the peer's memory."""
        with readable("data", data) as view:
            _check_fits(len(view), remote)
            write = hosted_pb2.Write(stag=remote.stag, offset=remote.offset)
            if immediate is not None:
                write.immediate.value = word("immediate", immediate)
            await self._perform(Operation(hosted_pb2.OpenRequest(write=write), view), timeout, wait)

    async def read(self, into: Buffer, remote: Remote, timeout: float | None) -> None:
        """Reads the peer's memory."""
        with writable("into", into) as view:
            _check_fits(len(view), remote)
            self._check_reads_allowed()
            read = hosted_pb2.Read(stag=remote.stag, offset=remote.offset)
            await self._perform(Operation(hosted_pb2.OpenRequest(read=read), view), timeout)

    async def fetch_add(self, remote: Remote, add: int, timeout: float | None) -> int:
        """Adds to a word of the peer's memory."""
        self._check_word(remote)
        body = hosted_pb2.FetchAdd(stag=remote.stag, offset=remote.offset, add=word("add", add))
        return await self._perform(Operation(hosted_pb2.OpenRequest(fetch_add=body)), timeout)

    async def compare_swap(self, remote: Remote, compare: int, swap: int, timeout: float | None) -> int:
        """Replaces a word of the peer's memory."""
        self._check_word(remote)
        body = hosted_pb2.CompareSwap(
            stag=remote.stag, offset=remote.offset, compare=word("compare", compare), swap=word("swap", swap)
        )
        return await self._perform(Operation(hosted_pb2.OpenRequest(compare_swap=body)), timeout)

    async def _perform(self, operation: Operation, timeout: float | None, wait: bool = True) -> int:
        session, deadline = self.session, Deadline(timeout)
        try:
            with session.lock:
                self._check_usable()
                if wait or not session.operations.detach(operation):
                    session.operations.waiting.append(operation)
            session.sender.set()
            session.reader.set()  # the completion may be behind unread messages
            if operation.detached:
                return 0
            await operation.finished.until(lambda: operation.done, deadline)
        finally:
            if not _process.threads_gone():
                with session.lock:
                    session.operations.withdraw(operation)
                if not operation.done:
                    session.sender.set()  # those behind it may be able to start
        if operation.error:
            raise copy.copy(operation.error)
        if not operation.done:
            name = _NAMES.get(operation.kind, "atomic operation")
            state = "may yet take effect, and did not complete" if operation.started else "could not be started"
            raise deadline.error("data", f"the {name} to {self.info.remote} {state}")
        return operation.original

    async def recv(self, timeout: float | None) -> bytes:
        """Returns the next message."""
        parts = (await self._next_message(timeout, lambda _: None)).parts
        return parts[0] if len(parts) == 1 else b"".join(parts)

    async def recv_into(self, into: Buffer, timeout: float | None) -> int:
        """Copies the next message."""
        with writable("into", into) as view:

            def check(message: Message) -> None:
                if message.length > len(view):
                    text = f"the next message has {message.length} bytes, and the buffer holds {len(view)}"
                    raise Error("invalid", "data", text, "The message is still there: pass a larger buffer.")

            position = 0
            for part in (await self._next_message(timeout, check)).parts:
                view[position : position + len(part)] = part
                position += len(part)
            return position

    async def _next_message(self, timeout: float | None, check: Callable[[Message], None]) -> Message:
        session, deadline = self.session, Deadline(timeout)
        inbox, domain, late = session.inbox, session.domain, f"no message came from {self.info.remote}"
        if domain.mirrors and not (inbox.messages or session.ended or session.closing):
            await Job(lambda: domain.sync(push=True, pull=False)).run(deadline, "data", late)
        while await session.changed.until(lambda: inbox.messages or session.ended or session.closing, deadline):
            with session.lock:
                self._check_not_closed()
                # The end counts as one more message.
                number = inbox.messages[0].number if inbox.messages else inbox.arrived + 1
                known = inbox.arrived + session.ended
                if number > known:
                    continue  # another caller took it
                if number <= self._pulled or not domain.mirrors:
                    if not inbox.messages:
                        raise copy.copy(session.failure) or EOFError(f"{self.info.remote} has closed the connection")
                    check(inbox.messages[0])
                    message = inbox.pop()
                    session.message_taken()
                    return message
            try:
                await Job(lambda: domain.sync(push=False, pull=True)).run()
            except Error:
                if inbox.messages or not session.failure:  # otherwise the connection's own error says more
                    raise
            self._pulled = max(self._pulled, known)
        raise deadline.error("data", late)

    async def register(self, size: int, read: bool, write: bool, atomic: bool) -> Region:
        """Makes a region that only this connection's peer may reach."""
        session = self.session
        request = register_request(size, read, write, atomic)
        self._check_not_closed()
        if session.failure:
            raise copy.copy(session.failure)
        return await Job(lambda: self._register(request), session.domain.deregister).run()

    def _register(self, request: hosted_pb2.RegisterRequest) -> Region:
        request.connection_id = self.info.id  # which also lets the peer invalidate it
        try:
            return self.session.domain.register(request, self.session)
        except InvalidError:
            # The peer may have closed already. That must not fail a program that has messages left to read.
            if not self.session.owns_domain:
                raise Error("closed", "data", f"the connection to {self.info.remote} has ended") from None
            request.connection_id = 0
            return self.session.domain.register(request, self.session)

    async def close(self, timeout: float | None) -> None:
        """Closes in order, and raises if anything was lost."""
        session, deadline = self.session, Deadline(timeout)
        first = not session.closing
        try:
            session.close()
            in_time = await session.changed.until(lambda: session.ended, deadline)
        finally:
            if first and not session.ended and not _process.threads_gone():
                session.abort()
        if first and not in_time:
            raise deadline.error("data", f"the connection to {self.info.remote} was reset, as it did not close")
        await session.wait_released(deadline)
        error = session.failure or session.undone
        if first and error:
            raise copy.copy(error)

    def abandon(self) -> None:
        """Closes in the background, as a socket does when it is collected. This is safe in a destructor."""

        def close() -> None:
            try:
                block(self.close(CLOSE_TIMEOUT))
            except Error as error:
                _process.log.warning("the connection to %s was never closed: %s", self.info.remote, error.message)

        _process.defer_blocking(close)

    def _check_not_closed(self) -> None:
        if self.session.closing:
            message = f"the connection to {self.info.remote} is closed"
            raise Error("closed", "data", message, "Close it only after its last use.")

    def _check_usable(self) -> None:
        self._check_not_closed()
        if self.session.ended:
            raise copy.copy(self.session.failure) or Error(
                "closed", "data", f"{self.info.remote} has closed the connection"
            )

    def _check_reads_allowed(self) -> None:
        if self.info.ord <= 0:
            message = f"the connection to {self.info.remote} allows no Reads or atomic operations"
            raise Error("invalid", "data", message, "They need ord above 0 on this side, and ird above 0 on the other.")

    def _check_word(self, remote: Remote) -> None:
        _check_fits(8, remote)
        if remote.offset % 8:
            message = f"offset {remote.offset} is not a multiple of 8, as that of an atomic operation must be"
            raise Error("invalid", "data", message)
        self._check_reads_allowed()


def register_request(size: int, read: bool, write: bool, atomic: bool) -> hosted_pb2.RegisterRequest:
    """Checks the arguments of `register`."""
    return hosted_pb2.RegisterRequest(
        length=integer("size", size, 1, MAX_REGION),
        remote_read=bool(read),
        remote_write=bool(write),
        remote_atomic=bool(atomic),
    )


def _check_fits(length: int, remote: Remote) -> None:
    if not isinstance(remote, Remote):
        raise TypeError(f"remote must be a warpcm.Remote, as from Remote.from_bytes, not {type(remote).__name__}")
    if length > remote.length:
        message = f"{length} bytes do not fit the peer's region, which has {remote.length}"
        raise Error("invalid", "data", message, "Pass a slice of the buffer, as in memoryview(buffer)[:n].")
