"""Which sources lost documents to filtering, deduplication and decontamination."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import msgspec
import numpy as np

from tokenbeam.core.ledger import sum_counts
from tokenbeam.core.manifest import Manifest, read_sources
from tokenbeam.core.ragged import from_arrow
from tokenbeam.formats.index import read_index, starts_document

# Beyond these, counting each source's documents would hold up a summary.
_MOST_INDEXES = 256
_MOST_DOCUMENTS = 10_000_000


class Loss(msgspec.Struct):
    """`share` is of the source's documents: those that were written, and these."""

    source: str
    documents: int
    reasons: dict[str, int]
    share: float | None


def source_label(manifest: Manifest, name: str) -> str:
    """A source file's name or, in a mix, that of its dataset."""
    return name.partition("/")[0] if len(manifest.datasets) > 1 else name


def ranked(lost: Mapping[str, dict[str, int]], kept: Mapping[str, int] | None) -> list[Loss]:
    """The greatest loss first."""
    losses = []
    for source, reasons in lost.items():
        count = sum(reasons.values())
        share = None if kept is None else count / (count + kept.get(source, 0))
        losses.append(Loss(source, count, reasons, share))
    return sorted(losses, key=lambda loss: (-loss.documents, loss.source))


def _kept(folder: str, manifest: Manifest) -> Counter[str] | None:
    """The documents of each source. None if only a sample was written, or there are too many."""
    is_weighted = len(manifest.datasets) > 1 and not manifest.datasets[0].is_whole
    if is_weighted or manifest.options.max_tokens:
        return None
    indexes = [
        index
        for name, split in manifest.splits.items()
        if not (manifest.datasets and name.startswith("val_"))  # a mix repeats val in these
        for shard in split.stream
        for index in shard.indexes
    ]
    if len(indexes) > _MOST_INDEXES or sum(one.documents for one in indexes) > _MOST_DOCUMENTS:
        return None
    sources = read_sources(folder)
    kept: Counter[str] = Counter()
    for file in indexes:
        index = read_index(folder, file, ["source", "offset"])
        firsts = from_arrow(index["source"])[starts_document(index)]
        for number, count in zip(*np.unique(firsts, return_counts=True)):
            kept[source_label(manifest, sources[number].name)] += int(count)
    return kept


def losses_of(folder: str, manifest: Manifest) -> list[Loss]:
    groups = defaultdict(list)
    for name, reasons in manifest.skipped_by_source.items():
        groups[source_label(manifest, name)].append(reasons)
    lost = {label: sum_counts(*group) for label, group in groups.items()}
    return ranked(lost, _kept(folder, manifest)) if lost else []
