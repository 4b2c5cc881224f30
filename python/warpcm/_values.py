"""The plain values that cross a connection."""

from __future__ import annotations

import dataclasses
import struct

from ._arguments import integer
from ._buffers import readable
from ._typing import Buffer
from .errors import Error

_PACKED = struct.Struct(">QII")


@dataclasses.dataclass(frozen=True)
class Remote:
    """Names registered memory to a peer. `remote[start:stop]` names a part of it.

    `bytes(remote)` is 16 bytes in the layout of rping and of warpcm's Go API: the offset (8),
    the STag (4) and the length (4), all big-endian.
    """

    stag: int
    """The key that gives access to the region."""
    offset: int
    """The number by which the first byte is addressed."""
    length: int
    """The size in bytes."""

    def __post_init__(self) -> None:
        """Checks the ranges, and turns integers of other types, such as NumPy's, into int."""
        object.__setattr__(self, "stag", integer("stag", self.stag, 0, (1 << 32) - 1))
        object.__setattr__(self, "offset", integer("offset", self.offset, 0, (1 << 64) - 1))
        object.__setattr__(self, "length", integer("length", self.length, 0, (1 << 64) - 1 - self.offset))

    @classmethod
    def from_bytes(cls, data: Buffer) -> Remote:
        """Decodes the 16 bytes that `bytes(remote)` gives."""
        with readable("data", data) as view:
            if len(view) != _PACKED.size:
                message = f"a Remote is described by {_PACKED.size} bytes, not {len(view)}"
                raise Error("invalid", "data", message, "Check that the peer sent bytes(region.remote).")
            offset, stag, length = _PACKED.unpack(view)
        return cls(stag, offset, length)

    def __bytes__(self) -> bytes:
        """Returns the 16 bytes to send to a peer."""
        if self.length >> 32:
            message = f"a length of {self.length} does not fit the 32 bits of a Remote's binary form"
            raise Error("invalid", "data", message, "Send it in slices of less than 4 GiB.")
        return _PACKED.pack(self.offset, self.stag, self.length)

    def __getitem__(self, part: slice) -> Remote:
        """Returns the bytes that the same slice of the region's buffer would hold."""
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("a Remote takes only a slice without a step, as in remote[8:16]")
        start, stop, _ = part.indices(self.length)
        return Remote(self.stag, self.offset + start, max(0, stop - start))


class Immediate(bytes):
    """What `recv` returns for a peer's immediate data (RFC 7306): its eight bytes, big-endian."""

    __slots__ = ()

    @property
    def value(self) -> int:
        """The number that the peer gave to its Write."""
        return int.from_bytes(self, "big")
