"""One split's documents on their way from batches into a part."""

from collections.abc import Iterator

import numpy as np

from tokenbeam.core.ragged import Array, Ragged, bounds_of
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import DOCUMENT_COST, Part, write_part

_ID_BYTES_A_TOKEN = 2


class Buffer:
    """Its memory serves part after part.

    The markers come first in it, and are put around each document as the part is written.
    """

    def __init__(self, job: Job, capacity: int) -> None:
        self._job = job
        self._values = np.empty(capacity, job.part_dtype)
        self._values[: job.markers.count] = [*job.markers.before, *job.markers.after]
        self._clear()

    def _clear(self) -> None:
        self._entries: list[Array] = []
        self._document_ids: list[Ragged] = []
        self._used = self._job.markers.count
        self.cost = 0
        self.order = (0, 0)  # of the first document in the input

    def add(self, entries: Array, tokens: Array, document_ids: Ragged | None) -> None:
        end = self._used + len(tokens)
        if end > len(self._values):
            self._values = np.resize(self._values, end)
        self._values[self._used : end] = tokens
        self._used = end
        self._entries.append(entries)
        self.cost += len(tokens) + DOCUMENT_COST * len(entries)
        if document_ids is not None:
            self._document_ids.append(document_ids)
            self.cost += len(document_ids.values) // _ID_BYTES_A_TOKEN

    def write(self, name: str, split: str) -> Part:
        """Writes what is held, and empties the buffer."""
        entries, markers = np.concatenate(self._entries), self._job.markers
        # Each marker is an item of one token, and the documents are the items after those.
        lengths = np.concatenate([np.ones(markers.count, int), entries["length"] - markers.count])
        items = Ragged(self._values, bounds_of(lengths))

        def with_markers(order: Array) -> Iterator[Array]:
            around = np.tile(np.arange(markers.count), (len(order), 1))
            rows = np.insert(around, len(markers.before), markers.count + order, axis=1)
            return items.blocks(rows.ravel())

        document_ids = Ragged.concat(self._document_ids) if self._document_ids else None
        part = write_part(self._job, name, split, entries, with_markers, document_ids)
        part.order = self.order
        self._clear()
        return part
