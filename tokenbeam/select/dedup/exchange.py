"""Files through which the tasks of one pass send records to the tasks of the next."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.ragged import Array, bounds_of

_BOUND = np.dtype("<i8")
_AT_ONCE = 1 << 16

# Gives the records from one number up to another, so that they need not all be held at once.
Records = Callable[[int, int], Array]


class Exchange(msgspec.Struct, frozen=True):
    """One task's view of it. Writing the same again is harmless, so a task may run twice."""

    folder: str
    task: int
    tasks: int

    def _uri(self, subject: str, task: int) -> str:
        return f"{self.folder}/{subject}-{task}"

    def send(self, subject: str, bounds: Array, records: Records) -> None:
        """The records from `bounds[n]` up to `bounds[n + 1]` are for task `n`."""

        def blocks() -> Iterator[Array]:
            yield bounds.astype(_BOUND).view(np.uint8)
            for start in range(0, total := int(bounds[-1]), _AT_ONCE):
                some = records(start, min(start + _AT_ONCE, total))
                yield np.ascontiguousarray(some).view(np.uint8)

        uri = self._uri(subject, self.task)
        storage.retry(lambda: storage.write(uri, blocks(), durable=False))

    def keep(self, subject: str, records: Array) -> None:
        """Saves records for the task of this number in a later pass."""
        self.send(subject, np.array([0, len(records)]), lambda start, stop: records[start:stop])

    def kept(self, subject: str, dtype: Any) -> Array:
        uri = self._uri(subject, self.task)
        bounds = read_array(uri, 0, 2, _BOUND)
        return read_array(uri, bounds.nbytes, int(bounds[1]), dtype)

    def send_sorted(self, subject: str, records: Array, receivers: Array) -> None:
        """Sends records that are in the order of their receivers."""
        counts = np.bincount(receivers.astype(np.int64), minlength=self.tasks)
        self.send(subject, bounds_of(counts), lambda start, stop: records[start:stop])

    def receive(self, subject: str, dtype: Any) -> tuple[Array, Array]:
        """The records for this task in the order of their senders, and each sender's bounds."""
        head, senders = (self.tasks + 1) * _BOUND.itemsize, range(self.tasks)

        def share(sender: int) -> Array:
            return read_array(self._uri(subject, sender), self.task * _BOUND.itemsize, 2, _BOUND)

        starts, stops = np.array(storage.map_requests(self.folder, share, senders)).T
        bounds = bounds_of(stops - starts)
        records = np.empty(bounds[-1], dtype)

        def read(sender: int) -> None:
            own = records[bounds[sender] : bounds[sender + 1]].view(np.uint8).data
            at = head + int(starts[sender]) * records.itemsize
            storage.read_into(self._uri(subject, sender), at, own)

        storage.map_requests(self.folder, read, np.flatnonzero(stops > starts).tolist())
        return records, bounds


def read_array(uri: str, offset: int, count: int, dtype: Any) -> Array:
    records = np.empty(count, dtype)
    storage.read_into(uri, offset, records.view(np.uint8).data)
    return records
