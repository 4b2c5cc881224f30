"""Addresses as users write them, and their look-up."""

from __future__ import annotations

import ipaddress
import operator
import re
import socket
from typing import NamedTuple

from ._wait import Deadline, Job
from .errors import Error

Address = str | tuple[str, int]


class Endpoint(NamedTuple):
    """A host, which may be empty, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse(address: Address) -> Endpoint:
    """Reads "host:port", "[IPv6]:port", ":port" or (host, port). The port may be a service's name."""
    if isinstance(address, str):
        host, service = _split(address)
    elif isinstance(address, tuple) and len(address) == 2 and isinstance(address[0], str):
        host, service = address[0], address[1] if isinstance(address[1], str) else str(operator.index(address[1]))
    else:
        raise TypeError(f'an address is "host:port" or (host, port), not {address!r:.100}')
    host = host.strip()
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1].strip()
    if not host.isprintable() or (host and not _ip(host) and re.search(r"^[0-9.]+$|[\s:/%\[\]@,\\]", host)):
        raise _bad(address, "its host is neither an IP address nor a host name")
    return Endpoint(host, _port(address, service.strip()))


def parse_remote(address: Address) -> Endpoint:
    """Reads an address to connect to."""
    endpoint = parse(address)
    ip = _ip(endpoint.host)
    if endpoint.port == 0:
        raise _bad(address, "port 0 cannot be connected to")
    if not endpoint.host or (ip and ip.is_unspecified):
        raise _bad(address, "it names no host (this one is 127.0.0.1 or [::1])")
    return endpoint


def parse_source(address: Address) -> Endpoint:
    """Reads an address to connect from, whose port may be left out."""
    if isinstance(address, str) and _ip(address.strip().removeprefix("[").removesuffix("]")):
        address = (address, 0)
    endpoint = parse(address)
    if endpoint.host and not _ip(endpoint.host):
        raise _bad(address, "a source must be an IP address, not a name")
    return endpoint


async def look_up(endpoint: Endpoint, deadline: Deadline) -> list[Endpoint]:
    """Returns the endpoint with each of its host's IP addresses, in the order in which to try them."""
    if not endpoint.host or _ip(endpoint.host):
        return [endpoint]
    return await Job(lambda: _ask_system(endpoint)).run(deadline, "name", f"{endpoint.host!r} was not looked up")


def _ask_system(endpoint: Endpoint) -> list[Endpoint]:
    try:
        answers = socket.getaddrinfo(endpoint.host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        message = f"cannot find the address of {endpoint.host!r:.300}: {getattr(error, 'strerror', error)}"
        raise Error("no_host", "name", message, errno=getattr(error, "errno", None)) from None
    hosts = (socket.getnameinfo(answer[4], socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0] for answer in answers)
    return [Endpoint(host, endpoint.port) for host in dict.fromkeys(hosts)]


def _split(address: str) -> tuple[str, str]:
    text = address.strip()
    host, colon, service = text.rpartition(":")
    if "://" in text:
        raise _bad(address, "it is a URL; write only host:port")
    if text.isdigit():
        raise _bad(address, f"a port needs a colon before it, as in :{text} or host:{text}")
    if ":" in host and not text.startswith("["):
        raise _bad(address, "an IPv6 address needs brackets and then a port, as in [2001:db8::1]:7174")
    if not colon or not service or text.endswith("]"):
        raise _bad(address, "the port is missing; write host:port")
    return host, service


def _port(address: Address, service: str) -> int:
    if re.fullmatch(r"[0-9]{1,5}", service) and int(service) <= 65535:
        return int(service)
    try:
        return socket.getservbyname(service, "tcp")
    except (OSError, ValueError):
        raise _bad(address, "the port is neither a number from 0 to 65535 nor a known service") from None


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _bad(address: Address, why: str) -> Error:
    advice = 'An address looks like "node2:7174", "[2001:db8::1]:7174" or, to listen, ":7174".'
    return Error("invalid", "name", f"cannot use the address {address!r:.300}: {why}", advice)
