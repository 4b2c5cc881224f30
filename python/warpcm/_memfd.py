"""Memory that can be passed to the daemon."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
from collections.abc import Iterator

from ._buffers import address_of

# A Python that was built on an old system, as conda's are, lacks os.memfd_create and these names.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4
_MAP_FIXED = 0x10
_MADV_POPULATE_WRITE = 23

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long


@contextlib.contextmanager
def sealed_memory(length: int) -> Iterator[tuple[memoryview, int]]:
    """Gives zeroed memory, and a memfd of it that can be neither shrunk nor grown. The memory outlasts the memfd."""
    if not hasattr(_libc, "memfd_create"):
        raise OSError(errno.ENOSYS, "the C library has no memfd_create")
    memfd = _checked(_libc.memfd_create(b"warpcm", _MFD_CLOEXEC | _MFD_ALLOW_SEALING))
    try:
        os.ftruncate(memfd, length)
        fcntl.fcntl(memfd, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
        # The file is mapped over anonymous memory, because an mmap object of it would keep a descriptor open.
        memory = memoryview(mmap.mmap(-1, length, mmap.MAP_PRIVATE))
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        _checked(_libc.mmap(address_of(memory), length, protection, mmap.MAP_SHARED | _MAP_FIXED, memfd, 0))
        yield memory, memfd
    finally:
        os.close(memfd)


def populate(memory: memoryview) -> None:
    """Allocates and maps all the pages at once, which is quicker than a fault for each in the first transfer."""
    _libc.madvise(address_of(memory), len(memory), _MADV_POPULATE_WRITE)  # before Linux 5.14, the faults remain


def _checked(result: int) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
