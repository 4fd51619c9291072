"""What the object stores and the Hub have in common."""

import errno
from collections.abc import Callable
from typing import Any

from tokenbeam.storage.backoff import Busy

THREADS = 16
CHUNK = 32 << 20


def split_uri(uri: str) -> tuple[str, str]:
    """The bucket and the object's name."""
    bucket, _, name = uri.partition("://")[2].partition("/")
    return bucket, name


def http_error(status: int, message: str, uri: str) -> OSError:
    """The error that a disk would give in the same case."""
    if status in (429, 503):
        return Busy(errno.EIO, message, uri)
    if status == 408 or status >= 500:
        return OSError(errno.EIO, message, uri)
    codes = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}
    return OSError(codes.get(status, errno.EINVAL), message, uri)


class Chunked:
    """Hands on what is written in chunks of exactly `CHUNK` bytes, and keeps the rest."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send, self._buffer = send, bytearray()

    def write(self, data: Any) -> None:
        view = memoryview(data)
        while view:
            room = CHUNK - len(self._buffer)
            self._buffer += view[:room]
            view = view[room:]
            if len(self._buffer) == CHUNK:
                self._send(self.rest())

    def rest(self) -> bytes:
        data, self._buffer = bytes(self._buffer), bytearray()
        return data
