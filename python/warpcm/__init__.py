"""RDMA (iWARP) on any Linux host, with no card, kernel module or root.

    with warpcm.connect("node2:7174") as conn:
        region = conn.register(1 << 20, read=True, write=True)
        conn.send(bytes(region.remote))
        peer = warpcm.Remote.from_bytes(conn.recv())
        conn.write(region, peer)

The connections run in the daemon, warpcmd. `warpcm.aio` has the same calls for asyncio, and
`warpcm.errors` the exceptions.
"""

import sys

if sys.platform != "linux":
    raise ImportError("warpcm needs Linux, as its daemon does")

from . import _hooks, aio, errors
from ._arguments import Options
from ._blocking import Connection, Domain, Listener, Region, Request, connect, listen, open_domain
from ._values import Immediate, Remote
from .errors import Error

__all__ = [
    "Connection",
    "Domain",
    "Error",
    "Immediate",
    "Listener",
    "Options",
    "Region",
    "Remote",
    "Request",
    "aio",
    "connect",
    "errors",
    "listen",
    "open_domain",
]

_hooks.install()
