"""Tries again after storage errors that pass, and says that it is waiting."""

import errno
import logging
import random
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
# Ten minutes in all, since a bucket takes several to scale up to a new rate of requests.
BUSY_WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, *[30.0] * 19)
QUIET_SECONDS = 60
_PASSING = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.ECONNABORTED,
    errno.ECONNRESET,
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
}
_LOCK = threading.Lock()
_announced: dict[str, float] = {}
_forward: Callable[[tuple[str, str]], None] | None = None


class Busy(OSError):
    """The server is there, and asks for fewer requests. It may say how many `seconds` to wait."""

    seconds: float | None = None


def relay(forward: Callable[[tuple[str, str]], None]) -> None:
    """Has a worker process hand its announcements to its parent, which says each once for all."""
    global _forward
    _forward = forward


def announce(subject: str, line: str) -> None:
    """Logs the line, unless one on that subject was logged within `QUIET_SECONDS`."""
    with _LOCK:
        now = time.monotonic()
        if subject in _announced and now - _announced[subject] < QUIET_SECONDS:
            return
        _announced[subject] = now
    if _forward:
        _forward((subject, line))
    else:
        logging.getLogger("tokenbeam").warning(line)


def announce_wait(error: OSError, wait: float = 0) -> None:
    scheme, is_remote, rest = str(error.filename).partition("://")
    place = f"{scheme}://{rest.partition('/')[0]}" if is_remote else "storage"
    if scheme == "hf":
        place = "the Hub"
    if not isinstance(error, Busy):
        cause = " ".join(str(error.strerror).split())
        announce(
            f"{place} fails", f"Trying {error.filename or place} again after an error: {cause}"
        )
    elif error.seconds:
        announce(f"{place} is busy", f"Waiting {wait:.0f} s, as {place} limits requests.")
    else:
        announce(f"{place} is busy", f"Waiting for {place}, which is busy or limits requests.")


def retry(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a function that is safe to repeat. Waits do not multiply where calls are nested."""
    waits, busy_waits = iter(WAITS), iter(BUSY_WAITS)
    while True:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            if error.errno not in _PASSING or getattr(error, "retried", False):
                raise
            wait = next(busy_waits if isinstance(error, Busy) else waits, None)
            if wait is None:
                error.retried = True  # type: ignore[attr-defined]
                raise
            wait *= random.uniform(0.75, 1.25)
            if isinstance(error, Busy) and error.seconds:
                wait += error.seconds
            announce_wait(error, wait)
        time.sleep(wait)
