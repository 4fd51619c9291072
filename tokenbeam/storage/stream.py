"""A seekable view of a file on any store, which fetches the expected ranges ahead."""

import bisect
import io
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tokenbeam.storage.files import is_local, read, read_into
from tokenbeam.storage.store import File

BLOCK = 16 << 20
GAP = 1 << 20  # fetching this many unwanted bytes takes about as long as one more request
_AHEAD = 2  # blocks fetched beyond the one being read
_KEPT = 5  # blocks held in memory


def _plan(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Requests that cover the ranges and gaps that are small, or small beside what follows them."""
    joined: list[list[int]] = []
    for start, stop in sorted(ranges):
        if joined and start - joined[-1][1] <= max(GAP, (stop - start) // 8):
            joined[-1][1] = max(stop, joined[-1][1])
        else:
            joined.append([start, stop])
    return [
        (at, min(at + BLOCK, stop)) for start, stop in joined for at in range(start, stop, BLOCK)
    ]


class Stream(io.RawIOBase):
    """Reads outside the expected ranges fetch what was asked for and no more."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0
        self._blocks: list[tuple[int, int]] = []
        self._fetched: dict[tuple[int, int], Future[bytes]] = {}
        self._pool: ThreadPoolExecutor | None = None

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        if not is_local(self.file.uri):  # the system reads ahead by itself
            self._blocks = _plan((start, min(stop, self.file.size)) for start, stop in ranges)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.file.size}
        self.position = origins[whence] + offset
        return self.position

    def _fetch(self, block: tuple[int, int]) -> Future[bytes]:
        """Starts to fetch a block unless it is held, and drops the one least recently wanted."""
        self._pool = self._pool or ThreadPoolExecutor(_AHEAD + 1)
        future = self._fetched.pop(block, None)
        if future is None:
            start, stop = block
            future = self._pool.submit(read, self.file.uri, start, stop - start)
        self._fetched[block] = future
        if len(self._fetched) > _KEPT:
            oldest = next(iter(self._fetched))
            del self._fetched[oldest]
        return future

    def _read_some(self, view: memoryview) -> int:
        uri, at = self.file.uri, self.position
        i = bisect.bisect_right(self._blocks, at, key=lambda block: block[1])
        if i == len(self._blocks) or at < self._blocks[i][0]:
            read_into(uri, at, view)
            return len(view)
        futures = [self._fetch(block) for block in self._blocks[i : i + 1 + _AHEAD]]
        offset = at - self._blocks[i][0]
        data = memoryview(futures[0].result())[offset : offset + len(view)]
        view[: len(data)] = data
        return len(data)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self.file.size - self.position)]
        done = 0
        while done < len(view):
            size = self._read_some(view[done:])
            done += size
            self.position += size
        return done

    def read(self, size: int = -1) -> bytes:
        left = max(0, self.file.size - self.position)
        size = left if size < 0 else min(size, left)
        if self._blocks:
            return super().read(size) or b""
        self.position += size
        return read(self.file.uri, self.position - size, size)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._fetched.clear()
        super().close()


def read_blocks(file: File, start: int = 0) -> Iterator[memoryview]:
    """A file's bytes from `start` on. Each block is overwritten by the next."""
    buffer = memoryview(bytearray(min(file.size, 1 << 20)))
    with Stream(file) as stream:
        stream.expect([(start, file.size)])
        stream.seek(start)
        while size := stream.readinto(buffer):
            yield buffer[:size]
