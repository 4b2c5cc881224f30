"""Names for annotations, on every supported Python and without a further dependency."""

import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

__all__ = ["Buffer", "Self", "Unpack"]

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import Self, Unpack

    class _Array(Protocol):
        """A NumPy array, which type checkers take for a buffer only from Python 3.12 on."""

        @property
        def __array_interface__(self) -> Any: ...

    Buffer: TypeAlias = typing_extensions.Buffer | _Array
else:

    class Buffer(Protocol):
        """Any object with the buffer protocol."""

    if sys.version_info >= (3, 11):
        from typing import Self, Unpack
    else:
        Self, Unpack = Any, list
