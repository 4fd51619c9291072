"""Statistics of one split, from its indexes and its tokens."""

import math
from collections import Counter

import msgspec
import numpy as np

from tokenbeam.core.ragged import Array, bounds_of
from tokenbeam.dataset.reader import Dataset
from tokenbeam.dataset.unpack import DocumentRange
from tokenbeam.tools.losses import source_label

PERCENTILES = (0, 1, 10, 25, 50, 75, 90, 99, 100)
_MOST_INDEXES = 64
_MOST_TOKENS = 1 << 29
_STEPS = 60  # equal parts of the order, in each of which the sources are counted


class Stats(msgspec.Struct):
    """Lengths include markers. In a large split, `documents` are those of evenly spread shards."""

    documents: int
    lengths: Array  # those that occur, in order
    length_counts: Array
    bytes_per_token: float | None
    sources: Counter[str]  # tokens by file or, in a mix, by dataset
    steps: list[Counter[str]]  # the same along the order

    def percentiles(self) -> dict[int, int]:
        ranks = [max(1, math.ceil(self.documents * p / 100)) for p in PERCENTILES]
        found = self.lengths[np.searchsorted(np.cumsum(self.length_counts), ranks)]
        return dict(zip(PERCENTILES, found.tolist()))


def _spread(items: list[int], most: int) -> list[int]:
    """At most this many, evenly spaced."""
    return items if len(items) <= most else [items[len(items) * n // most] for n in range(most)]


def _indexes(dataset: Dataset) -> list[int]:
    return _spread([n for n, index in enumerate(dataset.indexes) if index.documents], _MOST_INDEXES)


def measure(dataset: Dataset) -> Stats:
    """Reads indexes alone."""
    manifest, numbers = dataset.manifest, _indexes(dataset)
    labels = [source_label(manifest, name) for name in dataset.source_names]
    total = sum(dataset.indexes[n].tokens for n in numbers)
    steps: list[Counter[str]] = [Counter() for _ in range(_STEPS)]
    counts: Counter[int] = Counter()
    position = text_bytes = text_tokens = 0
    for number in numbers:
        documents = DocumentRange(dataset, number, *dataset.index_starts[number : number + 2])
        sources, _, sizes, _ = documents.provenance()
        lengths = documents.lengths + manifest.marker_counts.total
        distinct, occurrences = np.unique(lengths, return_counts=True)
        counts.update(dict(zip(distinct.tolist(), occurrences.tolist())))
        text_bytes += int(sizes.sum(dtype=np.int64))
        text_tokens += int(documents.lengths[sizes > 0].sum())
        starts = position + bounds_of(lengths)[:-1]
        step_numbers = np.minimum(starts * _STEPS // total, _STEPS - 1)
        # A step and a source are packed into one number, so that NumPy can sum by both.
        pairs, members = np.unique(step_numbers * len(labels) + sources, return_inverse=True)
        for pair, tokens in zip(pairs.tolist(), np.bincount(members, weights=lengths).tolist()):
            step_number, source = divmod(pair, len(labels))
            steps[step_number][labels[source]] += int(tokens)
        position += int(lengths.sum())
    by_source: Counter[str] = Counter()
    for step in steps:
        by_source.update(step)
    distinct, occurrences = np.array(sorted(counts.items())).T
    return Stats(
        documents=counts.total(),
        lengths=distinct,
        length_counts=occurrences,
        bytes_per_token=text_bytes / text_tokens if text_tokens else None,
        sources=by_source,
        steps=[step for step in steps if step],
    )


def token_counts(dataset: Dataset) -> Array:
    """How often each id occurs in the documents' text, in up to half a billion tokens."""
    counts = np.zeros(dataset.manifest.tokenizer.vocab_size, np.int64)
    numbers = _indexes(dataset)
    for number in numbers:
        start, stop = dataset.index_starts[number : number + 2]
        stop = min(stop, start + _MOST_TOKENS // len(numbers))
        documents = DocumentRange(dataset, number, start, stop)
        for _, ids, _ in documents.read(np.arange(len(documents.lengths))):
            counts += np.bincount(ids.values, minlength=len(counts))[: len(counts)]
    return counts
