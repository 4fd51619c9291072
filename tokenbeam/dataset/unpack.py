"""Reads many documents of a dataset at once, whole again and without their markers."""

from collections.abc import Callable, Iterator

import numpy as np

from tokenbeam.core.ragged import Array, Ragged, bounds_of, copy_ranges, from_arrow, runs, to_arrow
from tokenbeam.dataset.reader import Dataset
from tokenbeam.formats.index import read_index

_READ_TOKENS = 1 << 22
_BATCH_TOKENS = 1 << 19


def _follow(dataset: Dataset, positions: Array) -> tuple[Array, Array]:
    """The length of the piece at each position, and the position of the next."""
    lengths, links = np.empty_like(positions), np.full_like(positions, -1)
    files = np.searchsorted(dataset.index_starts, positions, "right") - 1
    for number in np.unique(files).tolist():
        pieces, here = dataset.pieces(number), files == number
        rows = np.searchsorted(pieces.bounds, positions[here])
        lengths[here] = pieces.bounds[rows + 1] - pieces.bounds[rows]
        if pieces.next is not None:
            links[here] = pieces.next[rows]
    return lengths, links


def _all_pieces(dataset: Dataset, positions: Array) -> tuple[Array, Array, Array]:
    """Follows the documents that start at these positions to their ends.

    Returns each piece's owner (its document's place in `positions`), its start and its length.
    A document's pieces are together, and in their order.
    """
    documents = np.arange(len(positions))
    found = []
    while True:
        lengths, links = _follow(dataset, positions)
        found.append((documents, positions, lengths))
        goes_on = links >= 0
        if not goes_on.any():
            break
        documents, positions = documents[goes_on], links[goes_on]
    owners, starts, lengths = (np.concatenate(column) for column in zip(*found))
    order = np.argsort(owners, kind="stable")
    return owners[order], starts[order], lengths[order]


class DocumentRange:
    """The documents that start between two positions of one index file.

    `numbers` are their numbers in the split, and `lengths` their tokens without markers.
    """

    def __init__(self, dataset: Dataset, index: int, start: int, stop: int) -> None:
        self.dataset, self._index = dataset, index
        bounds, firsts, _ = dataset.pieces(index)
        if firsts is None:
            firsts = np.arange(len(bounds) - 1)
        low, high = np.searchsorted(bounds[firsts], [start, stop])
        self._rows = firsts[low:high]
        self.numbers = dataset.index_documents[index] + np.arange(low, high)

        self._owners, self._starts, self._sizes = _all_pieces(dataset, bounds[self._rows])
        # Document `i` has the pieces from `edges[i]` up to `edges[i + 1]`.
        edges = np.searchsorted(self._owners, np.arange(len(self._rows) + 1))
        first_pieces, last_pieces = edges[:-1], edges[1:] - 1
        markers = dataset.manifest.marker_counts
        self._starts[first_pieces] += markers.before
        self._sizes[first_pieces] -= markers.before
        self._sizes[last_pieces] -= markers.after
        self.lengths = np.diff(bounds_of(self._sizes)[edges])

    def provenance(self) -> tuple[Array, Array, Array, Callable[[Array], list[str]]]:
        """Each document's source, row and text size, and a way to get some documents' ids."""
        dataset = self.dataset
        index = read_index(
            dataset.folder, dataset.indexes[self._index], ["source", "row", "bytes", "id"]
        )
        index = index.take(to_arrow(self._rows))

        def ids(chosen: Array) -> list[str]:
            if "id" not in index.schema.names:
                return [""] * len(chosen)
            return list(index["id"].take(to_arrow(chosen)).to_pylist())

        return (
            from_arrow(index["source"]),
            from_arrow(index["row"]),
            from_arrow(index["bytes"]),
            ids,
        )

    def read(self, wanted: Array) -> Iterator[tuple[Array, Ragged, Array | None]]:
        """Batches of the wanted documents: their places in the range, tokens and any mask."""
        for chosen in self._reads(wanted):
            is_chosen = np.zeros(len(self.lengths), bool)
            is_chosen[chosen] = True
            pieces = np.flatnonzero(is_chosen[self._owners] & (self._sizes > 0))
            starts, sizes, owners = self._starts[pieces], self._sizes[pieces], self._owners[pieces]
            low, high = int(starts.min()), int((starts + sizes).max())
            values = self.dataset.tokens(low, high)
            has_mask = self.dataset.manifest.options.train_on is not None
            flags = self.dataset.flags(low, high) if has_mask else None
            for run in runs(bounds_of(self.lengths[chosen]), _BATCH_TOKENS):
                batch = chosen[run]
                first, stop = np.searchsorted(owners, [batch[0], batch[-1] + 1])
                ranges = starts[first:stop] - low, sizes[first:stop]
                ids = Ragged(copy_ranges(values, *ranges).values, bounds_of(self.lengths[batch]))
                yield batch, ids, None if flags is None else copy_ranges(flags, *ranges).values

    def _reads(self, wanted: Array) -> list[Array]:
        """Groups the wanted documents so that one read of the shards serves each group."""
        if not len(wanted):
            return []
        if self.dataset.manifest.options.packing == "best-fit":
            return [wanted]  # their pieces are scattered, so any group would need it all
        # The unwanted documents between them are read as well, and so count.
        bounds = bounds_of(self.lengths)[np.append(wanted, len(self.lengths))]
        return [wanted[run] for run in runs(bounds, _READ_TOKENS)]
