"""Tokenizes a sample of a dataset's original documents again, with the reference."""

import functools
import random
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Source, read_sources
from tokenbeam.core.ragged import from_arrow
from tokenbeam.corpus.batcher import repaired
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.units import scan_of
from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats.index import read_index, starts_document
from tokenbeam.tokenizer.encode import as_asked
from tokenbeam.tokenizer.reference import Reference

_FILES = 8  # each is read up to its last sampled row
_INDEXES = 8


def _sample(dataset: Dataset, size: int, chance: random.Random) -> dict[int, dict[int, int]]:
    """For some source files, the numbers of some of their documents by row."""
    found = []
    filled = [n for n, index in enumerate(dataset.indexes) if index.documents]
    for number in chance.sample(filled, min(_INDEXES, len(filled))):
        index = read_index(dataset.folder, dataset.indexes[number], ["source", "row", "offset"])
        sources, rows = (
            from_arrow(index[name])[starts_document(index)] for name in ("source", "row")
        )
        picked = np.array(chance.sample(range(len(rows)), min(len(rows), 100_000)))
        found.append(
            np.stack([sources[picked], rows[picked], dataset.index_documents[number] + picked], 1)
        )
    entries = np.concatenate(found).tolist()
    chance.shuffle(entries)
    sample: dict[int, dict[int, int]] = defaultdict(dict)
    cost = 0  # small files are cheap to read, so a corpus of them is not held to a few
    sizes = [source.size for source in read_sources(dataset.folder)]
    for source, row, document in entries:
        if row and size and (source in sample or cost < _FILES):
            cost += source not in sample and sizes[source] > 1 << 24
            sample[source][row], size = document, size - 1
    return sample


def _originals(manifest: Manifest, source: Source, rows: set[int]) -> Iterator[tuple[int, object]]:
    file = storage.stat(uri := source.file(manifest.inputs).uri)
    if file is None:
        raise TokenbeamError(f"The source {uri} is no longer there.")
    last = max(rows)
    for records in records_of(scan_of(file, manifest.inputs[source.input].reading)):
        yield from (pair for pair in zip(records.rows, records.columns[0]) if pair[0] in rows)
        if records.rows and records.rows[-1] >= last:
            return


def recheck(folder: str, manifest: Manifest, size: int) -> tuple[int, list[str]]:
    """Compares up to `size` documents of each split. Returns how many, and what differed."""
    if not all(input.folder for input in manifest.inputs):
        raise TokenbeamError(f"{folder} does not say where its source files are.")
    sources, (before, after) = read_sources(folder), manifest.marker_counts
    datasets = [Dataset(folder, manifest, split) for split in manifest.splits]
    reference_for = functools.cache(lambda how: Reference(as_asked(datasets[0].tokenizer, how)))
    count, problems = 0, []
    for dataset in datasets:
        for number, documents in _sample(dataset, size, random.Random()).items():
            originals = dict(_originals(manifest, sources[number], set(documents)))
            reference = reference_for(manifest.inputs[sources[number].input].encoding)
            for row, document in sorted(documents.items()):
                ids, original = dataset[document], originals.get(row)
                if isinstance(original, str):
                    original = reference.encode([repaired(original)]).values
                count += 1
                if not np.array_equal(ids[before : len(ids) - after], original):  # type: ignore[arg-type]
                    problems.append(
                        f"Document {document:,} of {dataset.split} differs from row {row:,} of "
                        f"{sources[number].file(manifest.inputs).uri}."
                    )
    return count, problems
