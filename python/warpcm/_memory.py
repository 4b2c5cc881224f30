"""Protection domains and their regions. Calls block, unless they say otherwise."""

from __future__ import annotations

import contextlib
import mmap
import threading

import grpc

from ._buffers import address_of
from ._daemon import Daemon, system_error
from ._memfd import populate, sealed_memory
from ._mirror import Mirror
from ._process import log
from ._values import Remote
from .errors import Error
from .v1 import hosted_pb2

MAX_REGION = (1 << 32) - 1


class Region:
    """Registered memory. It is unmapped only when the last view of it has gone."""

    def __init__(self, memory: memoryview, region_id: int = 0, *, shared: bool = False) -> None:
        self.memory = memory
        self.address = address_of(memory)
        self.id = region_id
        """0 if the daemon knows nothing of the region."""
        self.shared = shared
        self.remote: Remote | None = None
        """None if no peer may reach the region."""
        self.mirror: Mirror | None = None
        self.closed = False

    def span(self, position: int, length: int) -> hosted_pb2.Span:
        """Names bytes of the region to the daemon, without blocking."""
        return hosted_pb2.Span(region_id=self.id, position=position, length=length)


class Domain:
    """A protection domain. The daemon keeps it until it is closed and no connection uses it."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self._stream = daemon.open_stream("OpenDomain", hosted_pb2.OpenDomainRequest())
        try:
            self.id: int = next(self._stream).domain_id
        except grpc.RpcError as failure:
            self._stream.cancel()
            raise daemon.explain(failure) from None
        self._lock = threading.Lock()  # guards the fields below; the last two may be copied without it
        self.closed = False
        self._users: set[object] = {None}  # the connections, and None until the domain is closed
        self._regions: dict[Region, object] = {}  # each with the user that it is for
        self.mirrors: set[Mirror] = set()

    def hold(self, user: object) -> None:
        """Keeps the domain in the daemon until `release`, without blocking."""
        with self._lock:
            self._check_open()
            self._users.add(user)

    def release(self, user: object) -> None:
        """Undoes hold, and frees the user's regions."""
        with self._lock:
            self._users.discard(user)
            last = not self._users
        for region, owner in self._regions.copy().items():
            if user is None or owner is user:
                self.deregister(region)
        if last:
            self._stream.cancel()

    def close(self) -> None:
        """Frees the regions."""
        with self._lock:
            self.closed = True
        self.release(None)

    def register(self, request: hosted_pb2.RegisterRequest, user: object = None) -> Region:
        """Makes a region, which lasts as long as user: a shared one if possible, and otherwise a mirrored one."""
        self._check_open()
        request.domain_id = self.id
        peer_writes = request.remote_write or request.remote_atomic
        reachable = peer_writes or request.remote_read
        region = None
        if self.daemon.shares_memory:
            try:
                region = self.share(request)
            except Error as error:
                if error.code in ("limit", "timeout"):
                    raise
                log.debug("cannot share memory with the daemon: %s", error.message)
        if not region:  # as behind a proxy that drops descriptors; any other fault shows again here
            answer = self.daemon.call("Register", request) if reachable else hosted_pb2.RegisterResponse()
            region = Region(memoryview(mmap.mmap(-1, request.length, mmap.MAP_PRIVATE)), answer.region_id)
            if reachable:
                region.remote = Remote(answer.stag, answer.offset, answer.length)
                region.mirror = Mirror(self.daemon, region.id, region.memory, peer_writes)
                log.info("the daemon at %s does not share memory, so a region is copied both ways", self.daemon.path)
        with self._lock:
            if not self.closed and user in self._users:
                self._regions[region] = user
                if region.mirror:
                    self.mirrors.add(region.mirror)
                return region
        self.deregister(region)
        raise _closed()

    def share(self, request: hosted_pb2.RegisterRequest) -> Region:
        """Makes a region that the daemon maps too."""
        try:
            with sealed_memory(request.length) as (memory, memfd):
                answer = self.daemon.share(request, memfd)
        except Error:
            raise
        except OSError as error:
            raise system_error(f"cannot make {request.length} bytes of shared memory", error) from None
        populate(memory)  # only now, so that the daemon's limit comes first
        region = Region(memory, answer.region_id, shared=True)
        if request.remote_read or request.remote_write or request.remote_atomic:
            region.remote = Remote(answer.stag, answer.offset, answer.length)
        return region

    def deregister(self, region: Region) -> None:
        """Takes a region away from the daemon and from peers. Its memory stays valid."""
        with self._lock:
            if region.closed:
                return
            region.closed = True
            self._regions.pop(region, None)
            self.mirrors.discard(region.mirror)
        if region.mirror:
            with contextlib.suppress(Error):  # the daemon has gone, and its copy with it
                region.mirror.sync(push=False, pull=True)
            region.mirror.close()
        if region.id:
            with contextlib.suppress(Error):  # likewise
                self.daemon.call("Deregister", hosted_pb2.DeregisterRequest(region_id=region.id))

    def locate(self, view: memoryview) -> hosted_pb2.Span | None:
        """Returns the span of a shared region that view shows, if it shows one, without blocking."""
        if not self._regions or view.readonly or not view:
            return None
        address = address_of(view)
        for region in tuple(self._regions):
            position = address - region.address
            if region.shared and 0 <= position <= len(region.memory) - len(view):
                return region.span(position, len(view))
        return None

    def sync(self, *, push: bool, pull: bool) -> None:
        """Does `Mirror.sync` for the regions that are not shared."""
        for mirror in self.mirrors.copy():
            mirror.sync(push=push, pull=pull)

    def _check_open(self) -> None:
        if self.closed:
            raise _closed()


def _closed() -> Error:
    return Error("closed", "data", "the connection or domain is closed", "Close it only after its last use.")
