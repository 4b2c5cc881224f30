"""Checks of what the user passes, and its translation into the daemon's messages."""

from __future__ import annotations

import operator
import os
from typing import SupportsIndex, TypedDict

from ._buffers import readable
from ._typing import Buffer
from ._wait import FOREVER, microseconds, seconds
from .errors import Error
from .v1 import hosted_pb2, types_pb2

SocketPath = str | os.PathLike[str]

DEFAULT_MAX_MESSAGE = 16 << 20
_MAX_READS = 16382


class Options(TypedDict, total=False):
    """The keyword arguments that `connect` and `Request.accept` share. All may be left out."""

    max_message_size: int
    """The longest message to take from the peer, 16 MiB by default. A longer one ends the connection."""
    ird: int
    """How many of the peer's Reads and atomic operations may be outstanding, 128 by default."""
    ord: int
    """How many of this side's may be outstanding, 128 by default."""
    crc: bool
    """False does not ask for CRCs. They are still used if the peer asks."""
    large_segments: bool
    """Use frames of up to 64 KiB, if the peer asks too. Changing a region while it is sent can then fail a CRC."""
    max_mpa_revision: int
    """The highest MPA revision to use: 1, or by default 2."""
    long_private_data: bool
    """Allow 508 bytes of private data in place of 252. Linux peers refuse that."""
    send_first: bool
    """On the accepting side, send without waiting for an older peer to send first."""
    dead_peer_timeout: float | None
    """Seconds until a peer that does not answer or read counts as dead: 60 by default, None for never."""
    close_timeout: float | None
    """Seconds that each wait for the peer may take while the connection closes, 5 by default."""


def integer(name: str, value: SupportsIndex, least: int, most: int) -> int:
    """Returns value as an int, having checked its range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise Error("invalid", "data", f"{name} is {number}, and must be from {least} to {most}")
    return number


def word(name: str, value: SupportsIndex) -> int:
    """Returns a 64-bit word, of which a negative number is the two's complement."""
    return integer(name, value, -(1 << 63), (1 << 64) - 1) % (1 << 64)


def socket_options(device: str | None, tos: int) -> types_pb2.SocketOptions:
    """Returns what steers a socket's packets."""
    if device is not None and not isinstance(device, str):
        raise TypeError(f"device must be the name of a network interface, not {type(device).__name__}")
    return types_pb2.SocketOptions(device=device, tos=integer("tos", tos, 0, 255))


def offer(private_data: Buffer, options: Options) -> types_pb2.Offer:
    """Returns what this side brings to the handshake."""
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    with readable("private_data", private_data) as data:
        if len(data) > 512:  # the daemon knows the exact limit, but gRPC might not carry this to it
            raise Error("invalid", "handshake", f"{len(data)} bytes of private data are more than a handshake holds")
        result = types_pb2.Offer(
            private_data=bytes(data),
            long_private_data=bool(options.get("long_private_data")),
            no_crc=not options.get("crc", True),
            large_segments=bool(options.get("large_segments")),
            send_first=bool(options.get("send_first")),
            max_mpa_revision=integer("max_mpa_revision", options.get("max_mpa_revision", 2), 1, 2),
        )
    if "ird" in options:
        result.ird = integer("ird", options["ird"], 0, _MAX_READS) or -1
    if "ord" in options:
        result.ord = integer("ord", options["ord"], 0, _MAX_READS) or -1
    if "dead_peer_timeout" in options:
        limit = seconds("dead_peer_timeout", options["dead_peer_timeout"])
        result.dead_peer_timeout_us = -1 if limit == FOREVER else microseconds(limit)
    return result


def first_request(options: Options) -> hosted_pb2.OpenRequest:
    """Returns the first message of a connection, as far as the options decide it."""
    request = hosted_pb2.OpenRequest()
    if "max_message_size" in options:
        request.max_message_size = integer("max_message_size", options["max_message_size"], 1, (1 << 32) - 1)
    if "close_timeout" in options:
        request.close_timeout_us = microseconds(seconds("close_timeout", options["close_timeout"]))
    return request
