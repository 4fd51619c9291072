"""Tries again after storage errors that pass."""

import errno
import random
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
_PASSING = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.ECONNABORTED,
    errno.ECONNRESET,
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
}


def retry(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a function that is safe to repeat. Waits do not multiply where calls are nested."""
    waits = iter(WAITS)
    while True:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            if error.errno not in _PASSING or getattr(error, "retried", False):
                raise
            if (wait := next(waits, None)) is None:
                error.retried = True  # type: ignore[attr-defined]
                raise
        time.sleep(wait * random.uniform(0.75, 1.25))
