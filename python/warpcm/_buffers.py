"""Objects with the buffer protocol, seen as plain bytes."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections.abc import Iterator

from ._typing import Buffer

_PYBUF_FULL = 0x11D  # writable, with any strides


def readable(name: str, source: Buffer) -> memoryview:
    """Returns the bytes of source in C order, which are a copy only if it is not contiguous."""
    with _view(name, source) as view:
        return view.cast("B") if view.nbytes and view.c_contiguous else memoryview(view.tobytes())


@contextlib.contextmanager
def writable(name: str, target: Buffer) -> Iterator[memoryview]:
    """Gives the bytes of target in C order. If it is not contiguous, it is changed only on success."""
    with _view(name, target) as view:
        if view.readonly:
            raise TypeError(f"{name} must be writable, and this {type(target).__name__} is read-only")
        if view.nbytes and view.c_contiguous:
            with view.cast("B") as flat:
                yield flat
            return
        copy = bytearray(view)
        yield memoryview(copy)
        if copy:
            _scatter(copy, view)


def address_of(view: memoryview) -> int:
    """Returns where a writable, contiguous view that is not empty starts in memory."""
    return ctypes.addressof(ctypes.c_char.from_buffer(view))


def _view(name: str, obj: Buffer) -> memoryview:
    try:
        view = memoryview(obj)  # type: ignore[arg-type, unused-ignore]
    except TypeError:
        hint = "; encode it first" if isinstance(obj, str) else ""
        raise TypeError(f"{name} must be a bytes-like object, not {type(obj).__name__}{hint}") from None
    if "O" in view.format and "O" in re.sub(r":[^:]*:", "", view.format):  # a field's name stands between colons
        raise TypeError(f"{name} holds Python objects, whose addresses mean nothing to a peer")
    return view


def _scatter(source: bytearray, target: memoryview) -> None:
    """Fills a view of any strides and format, which memoryview's own assignment cannot."""
    api = ctypes.pythonapi
    py_buffer = (ctypes.c_void_p * 11)()  # at least the size of a Py_buffer
    api.PyObject_GetBuffer(ctypes.py_object(target), py_buffer, _PYBUF_FULL)
    try:
        start = ctypes.c_void_p(address_of(memoryview(source)))
        api.PyBuffer_FromContiguous(py_buffer, start, ctypes.c_ssize_t(len(source)), ctypes.c_char(b"C"))
    finally:
        api.PyBuffer_Release(py_buffer)
