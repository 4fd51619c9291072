"""Files through which the tasks of one pass send records to the tasks of the next."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.ragged import Array, bounds_of

_BOUND = np.dtype("<i8")


class Exchange(msgspec.Struct, frozen=True):
    """One task's view of it. Writing the same again is harmless, so a task may run twice."""

    folder: str
    task: int
    tasks: int

    def _uri(self, subject: str, task: int) -> str:
        return f"{self.folder}/{subject}-{task}"

    def _write(self, subject: str, *arrays: Array) -> None:
        blocks = [np.ascontiguousarray(array).view(np.uint8) for array in arrays]
        storage.retry(storage.write, self._uri(subject, self.task), blocks, durable=False)

    def keep(self, subject: str, records: Array) -> None:
        """Saves records for the task of this number in a later pass."""
        self._write(subject, np.array([len(records)], _BOUND), records)

    def kept(self, subject: str, dtype: Any) -> Array:
        uri = self._uri(subject, self.task)
        (count,) = read_array(uri, 0, 1, _BOUND)
        return read_array(uri, _BOUND.itemsize, int(count), dtype)

    def send(self, subject: str, records: Array, counts: Array | Sequence[int]) -> None:
        """The first `counts[0]` records are for task 0, the next for task 1, and so on."""
        self._write(subject, bounds_of(counts), records)

    def send_sorted(self, subject: str, records: Array, receivers: Array) -> None:
        """Sends records that are in the order of their receivers."""
        self.send(subject, records, np.bincount(receivers.astype(np.int64), minlength=self.tasks))

    def receive(self, subject: str, dtype: Any) -> tuple[Array, list[int]]:
        """The records for this task in the order of their senders, and how many each one sent."""

        def read(sender: int) -> Array:
            uri = self._uri(subject, sender)
            start, stop = read_array(uri, self.task * _BOUND.itemsize, 2, _BOUND).tolist()
            head = (self.tasks + 1) * _BOUND.itemsize
            return read_array(uri, head + start * np.dtype(dtype).itemsize, stop - start, dtype)

        found = storage.map_requests(self.folder, read, range(self.tasks))
        return np.concatenate(found), [len(records) for records in found]


def read_array(uri: str, offset: int, count: int, dtype: Any) -> Array:
    records = np.empty(count, dtype)
    storage.read_into(uri, offset, records.view(np.uint8).data)
    return records
