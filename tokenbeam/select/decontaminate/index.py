"""The passages of all benchmarks, searchable by their anchors.

An anchor that `MANY` passages have is stock: part of an instruction or a common phrase. It finds
nothing, and the letters under it do not count. A passage with too few letters of its own is found
only whole.
"""

import msgspec
import numpy as np

from tokenbeam.core.ragged import Array, bounds_of, equal_runs, ranges
from tokenbeam.errors import UsageError
from tokenbeam.select.decontaminate.anchors import GRAM, anchors_of, owners

MANY = 5
SHORTEST = 40  # letters that a document must share with a passage
_BLOCK = 1 << 20


class KeyFilter(msgspec.Struct):
    """A Bloom filter, which rules out nearly all other keys with one read of memory each."""

    words: Array
    shift: int

    @classmethod
    def of(cls, keys: Array) -> "KeyFilter":
        bits = min(max(10, len(keys).bit_length()), 24)
        made = cls(np.zeros(1 << bits, np.uint32), 32 - bits)
        for at in range(0, len(keys), _BLOCK):
            block = np.sort(keys[at : at + _BLOCK])
            slots = block >> np.uint32(made.shift)
            firsts, _ = equal_runs(slots)
            made.words[slots[firsts]] |= np.bitwise_or.reduceat(cls._marks(block), firsts)
        return made

    @staticmethod
    def _marks(keys: Array) -> Array:
        one, low = np.uint32(1), np.uint32(31)
        marks: Array = one << (keys & low) | one << (keys >> np.uint32(5) & low)
        return marks

    def may_hold(self, keys: Array) -> Array:
        marks, slots = self._marks(keys), (keys >> np.uint32(self.shift)).astype(np.intp)
        return np.flatnonzero(self.words.take(slots, mode="wrap") & marks == marks)


class Index(msgspec.Struct, kw_only=True):
    letters: bytes  # of all passages, joined
    bounds: Array
    is_stock: Array  # a bit for each letter
    keys: Array  # of the anchors that are not stock, sorted
    starts: Array  # of the same anchors
    anchor_counts: Array  # how many of them each passage has
    own_counts: Array  # how many of each passage's letters are not stock
    whole: dict[bytes, int]  # the passages that are found only whole
    # By the key of such a passage's last anchor: where in it that starts, and its length.
    shapes: dict[int, set[tuple[int, int]]]
    filter: KeyFilter
    shape_filter: KeyFilter

    def own_letters(self, passage: int) -> Array:
        """Whether each of the passage's letters counts."""
        start, stop = self.bounds[passage : passage + 2].tolist()
        bits = np.unpackbits(self.is_stock[start // 8 : stop // 8 + 1])
        own: Array = bits[start % 8 :][: stop - start] == 0
        return own


def _sorted_anchors(letters: bytes, bounds: Array) -> tuple[Array, Array, Array]:
    """All keys and their starts, and each passage's last anchor as a start and a key."""
    packed, last = bytearray(), np.zeros((len(bounds) - 1, 2), np.uint32)
    for starts, keys in anchors_of(letters):
        passages, fits = owners(bounds, starts)
        pairs, passages = np.stack([starts.astype("<u4"), keys], axis=1)[fits], passages[fits]
        ends = np.cumsum(equal_runs(passages)[1]) - 1
        last[passages[ends]] = pairs[ends]
        packed += pairs.tobytes()
    np.frombuffer(packed, "<u8").sort()
    pairs = np.frombuffer(packed, "<u4").reshape(-1, 2)
    return pairs[:, 1], pairs[:, 0], last


def _sift(keys: Array, starts: Array, bounds: Array) -> tuple[Array, Array]:
    """Which anchors to keep, and which letters are stock."""
    kept, is_stock = np.ones(len(keys), bool), np.zeros(bounds[-1], bool)
    is_frequent = np.zeros(len(keys), bool)
    opens_run = keys[MANY - 1 :] == keys[: 1 - MANY]
    for step in range(MANY):
        is_frequent[step : step + len(opens_run)] |= opens_run
    frequent = np.flatnonzero(is_frequent)
    frequent_keys = keys[frequent]
    cuts = np.unique(np.searchsorted(frequent_keys, frequent_keys[::_BLOCK]))
    for block in np.split(frequent, cuts[1:]):
        passages, _ = owners(bounds, starts[block])
        _, repeats = equal_runs(keys[block].astype(np.int64) << 31 | passages)
        ranks = ranges(np.zeros_like(repeats), repeats)  # among the same key's in one passage
        firsts, counts = equal_runs(keys[block])
        sharers = np.add.reduceat(ranks == 0, firsts, dtype=np.int64)
        stock = np.repeat(sharers >= MANY, counts)
        kept[block[stock | (ranks >= MANY)]] = False  # a passage may also repeat itself
        stock_starts = np.sort(starts[block[stock]]).astype(np.int64)
        for step in range(GRAM):
            is_stock[stock_starts + step] = True
    return kept, is_stock


def _counts(marks: Array, bounds: Array) -> Array:
    """How many of each passage's letters are marked."""
    counts = [np.zeros(0, np.int64)]
    for at in range(0, len(bounds) - 1, 4096):
        edges = bounds[at : at + 4097]
        block = marks[edges[0] : edges[-1]]
        counts.append(np.add.reduceat(block, edges[:-1] - edges[0], dtype=np.int32))
    return np.concatenate(counts)


def make_index(letters: bytes, lengths: Array) -> Index:
    """Takes distinct passages of at least `SHORTEST` letters, joined."""
    if len(letters) >= 1 << 32:
        raise UsageError("The benchmarks hold over 4 GB of text. Give --benchmark-fields.")
    bounds = bounds_of(lengths)
    keys, starts, last = _sorted_anchors(letters, bounds)
    kept, marks = _sift(keys, starts, bounds)
    keys, starts = keys[kept], starts[kept]
    own, is_stock = lengths - _counts(marks, bounds), np.packbits(marks)
    marks[:] = False
    for at in range(0, len(starts), _BLOCK):
        marks[starts[at : at + _BLOCK]] = True
    anchor_counts = _counts(marks, bounds)

    whole: dict[bytes, int] = {}
    shapes: dict[int, set[tuple[int, int]]] = {}
    for passage in np.flatnonzero((own < SHORTEST) | (anchor_counts < 2)).tolist():
        start, stop = bounds[passage : passage + 2].tolist()
        anchor, key = last[passage].tolist()
        whole[letters[start:stop]] = passage
        shapes.setdefault(key, set()).add((anchor - start, stop - start))
        anchor_counts[passage] = 0
    shape_keys = np.fromiter(shapes, np.uint32)
    return Index(
        letters=letters,
        bounds=bounds,
        is_stock=is_stock,
        keys=keys,
        starts=starts,
        anchor_counts=anchor_counts,
        own_counts=own,
        whole=whole,
        shapes=shapes,
        filter=KeyFilter.of(np.concatenate([keys, shape_keys])),
        shape_filter=KeyFilter.of(shape_keys),
    )
