"""Refuses, and records, any attempt to reach or to listen on an address that is not loopback.

The tests put this folder on PYTHONPATH, so the guard also holds in the processes that they start.
"""

import os
import sys

_LOOPBACK = ("127.0.0.1", "localhost", "::1", None)


def _guard(event, args):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0].decode() if isinstance(args[0], bytes) else args[0]
    else:
        return
    if host not in _LOOPBACK:
        with open(os.environ["TEST_GUARD_LOG"], "a") as log:
            log.write(f"{event} {host!r}\n")
        raise PermissionError(f"tests may not reach {host!r}")


sys.addaudithook(_guard)
