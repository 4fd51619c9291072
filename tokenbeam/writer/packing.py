"""Lays a bucket's documents out as pieces of the token stream."""

import bisect
from collections import defaultdict

import numpy as np

from tokenbeam.core.hashing import salted, scramble
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import Array, bounds_of

# `document` is -1 for padding. `next` is the position in the bucket of its next piece, or -1.
PIECE = np.dtype([("document", "i4"), ("offset", "i4"), ("length", "i4"), ("next", "i8")])


def _pieces(documents: Array, offsets: Array | int, lengths: Array) -> Array:
    pieces = np.empty(len(documents), PIECE)
    pieces["document"], pieces["offset"] = documents, offsets
    pieces["length"], pieces["next"] = lengths, -1
    return pieces


def best_fit(sizes: Array, capacity: int) -> tuple[Array, Array]:
    """Puts each item, largest first, in the fullest bin that takes it.

    Returns each item's bin, and the space left in each bin.
    """
    order = np.argsort(-sizes, kind="stable")
    bins_with: defaultdict[int, list[int]] = defaultdict(list)
    spaces: list[int] = []  # sorted: those that some bin has
    left: list[int] = []
    chosen = []
    for size in sizes[order].tolist():
        i = bisect.bisect_left(spaces, size)
        if i == len(spaces):
            bin = len(left)
            left.append(capacity)
        else:
            bin = bins_with[spaces[i]].pop()
            if not bins_with[spaces[i]]:
                del spaces[i]
        chosen.append(bin)
        space = left[bin] = left[bin] - size
        if space:
            if not bins_with[space]:
                bisect.insort(spaces, space)
            bins_with[space].append(bin)
    bins = np.empty(len(order), np.int64)
    bins[order] = chosen
    return bins, np.array(left, np.int64)


def _pack(entries: Array, width: int, shuffled: bool) -> Array:
    lengths = entries["length"].astype(np.int64)
    counts = -(-lengths // width)
    documents = np.repeat(np.arange(len(lengths)), counts)
    offsets = (np.arange(len(documents)) - bounds_of(counts)[documents]) * width
    sizes = np.minimum(width, lengths[documents] - offsets)

    short = sizes < width
    bins, left = best_fit(sizes[short], width)
    rows = np.empty(len(sizes), np.int64)
    rows[short], rows[~short] = bins, len(left) + np.arange(len(sizes) - len(bins))

    # A row is placed by its first piece: at random, or where that piece came.
    leaders = np.unique(rows, return_index=True)[1]
    places = salted(entries["key"][documents[leaders]] ^ scramble(offsets[leaders]), "row")
    ranks = np.argsort(np.argsort(places if shuffled else leaders, kind="stable"))

    padded = np.flatnonzero(left)
    pieces = np.concatenate(
        [_pieces(documents, offsets, sizes), _pieces(np.full(len(padded), -1), 0, left[padded])]
    )
    order = np.argsort(ranks[np.concatenate([rows, padded])], kind="stable")
    positions = np.empty(len(order), np.int64)
    positions[order] = bounds_of(pieces["length"][order])[:-1]
    linked = np.flatnonzero(documents[1:] == documents[:-1])
    pieces["next"][linked] = positions[linked + 1]
    return pieces.take(order)


def lay_out(entries: Array, layout: Layout) -> Array:
    """The pieces of a bucket, in the order in which they are written."""
    if layout.packing == "best-fit" and layout.seq_len:
        return _pack(entries, layout.seq_len, layout.shuffle)
    return _pieces(np.arange(len(entries)), 0, entries["length"])


def clip(pieces: Array, bounds: Array, start: int, stop: int) -> Array:
    """The pieces between two positions, cut where they cross one."""
    start, stop = max(start, 0), min(stop, bounds[-1])
    first, last = np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop)
    kept = pieces[first:last].copy()
    kept["offset"][0] += start - bounds[first]
    kept["length"][0] -= start - bounds[first]
    if bounds[last] > stop:
        kept["length"][-1] -= bounds[last] - stop
        kept["next"][-1] = stop
    return kept
