"""Finds documents' texts by file and row: in a dataset, in its ingredients, or in its sources."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.manifest import Manifest, Source, find_manifest, read_sources
from tokenbeam.core.ragged import from_arrow
from tokenbeam.corpus.batcher import repaired
from tokenbeam.corpus.conversations import text_of
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.units import scan_of
from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats.index import read_index, starts_document
from tokenbeam.tools.removals import Place

# Nothing leads from a row to its text but a search, so these limits keep a look quick.
_MOST_INDEXES = 512  # of one dataset
_MOST_SOURCE_BYTES = 2 << 30  # of all files together
_MOST_TOKENS = 250_000  # of one text
_MOST_CHARACTERS = 1_000_000


class Text(msgspec.Struct):
    """`note` says why there is no text, or how it may differ from the document."""

    text: str = ""
    note: str = ""


def _in_dataset(
    folder: str, manifest: Manifest, places: set[Place], prefix: str = ""
) -> dict[Place, Text]:
    """`prefix` is what the places' names have before those of this dataset's sources."""
    names = [prefix + source.name for source in read_sources(folder)]
    known = set(names)
    wanted = {(name, row) for name, row in places if name in known}
    rows_wanted = [row for _, row in wanted]
    before, after = manifest.marker_counts
    datasets = [Dataset(folder, manifest, split, mapped=False) for split in manifest.splits]
    datasets.sort(key=lambda dataset: len(dataset.indexes))
    indexes = [(dataset, n) for dataset in datasets for n in range(len(dataset.indexes))]
    found: dict[Place, Text] = {}
    for dataset, number in indexes[:_MOST_INDEXES]:
        if len(found) == len(wanted):
            break
        index = read_index(folder, dataset.indexes[number], ["source", "row", "offset"])
        is_first = starts_document(index)
        sources, rows = from_arrow(index["source"])[is_first], from_arrow(index["row"])[is_first]
        for at in np.flatnonzero(np.isin(rows, rows_wanted)).tolist():
            place = names[sources[at]], int(rows[at])
            if place in wanted and place not in found:
                ids = dataset[dataset.index_documents[number] + at]
                found[place] = Text(dataset.decode(ids[before : len(ids) - after][:_MOST_TOKENS]))
    return found


def _in_ingredients(manifest: Manifest, places: set[Place]) -> dict[Place, Text]:
    found: dict[Place, Text] = {}
    for one in manifest.datasets:
        theirs = find_manifest(one.folder) if one.folder else None
        if theirs and theirs.job == one.job:
            prefix = f"{one.name}/" if len(manifest.datasets) > 1 else ""
            found |= _in_dataset(one.folder, theirs, places, prefix)
    return found


class _SourceReader:
    """Reads rows of source files until it has spent its allowance of bytes."""

    def __init__(self, manifest: Manifest) -> None:
        self.inputs, self.bytes_left = manifest.inputs, _MOST_SOURCE_BYTES

    def texts(self, source: Source, rows: set[int]) -> dict[int, Text]:
        found = {}
        try:
            for row, text in self._read(source, rows):
                found[row] = text
            note = "the source file has no such row"
        except TokenbeamError as error:
            note = str(error)
        return {row: found.get(row, Text(note=note)) for row in rows}

    def _read(self, source: Source, rows: set[int]) -> Iterator[tuple[int, Text]]:
        input, then = self.inputs[source.input], source.file(self.inputs)
        now = storage.stat(then.uri) if input.folder else None
        if now is None:
            raise TokenbeamError("the source file is gone")
        if (now.size, now.stamp) != (then.size, then.stamp):
            raise TokenbeamError("the source file has changed")
        note = "as in the source file, before a step changed it" if input.edited else ""
        last = max(rows)
        for records in records_of(scan_of(now, input.reading)):
            for row, text in zip(records.rows, records.columns[0]):
                if row in rows and isinstance(text, Conversation):
                    text = text_of(text)
                if row in rows and isinstance(text, str):
                    yield row, Text(repaired(text[:_MOST_CHARACTERS]), note)
            self.bytes_left -= records.size
            if records.rows and records.rows[-1] >= last:
                return
            if self.bytes_left < 0:
                raise TokenbeamError("the row lies too far into the source files to fetch quickly")


def find_texts(
    folder: str, manifest: Manifest, kept: set[Place], removed: set[Place]
) -> dict[Place, Text]:
    """Has an entry for every place. Row 0 stands for a document with no file behind it."""
    found: dict[Place, Text] = {
        (name, row): Text(note="it came from no file") for name, row in kept | removed if not row
    }
    found |= _in_dataset(folder, manifest, kept - found.keys())
    found |= _in_ingredients(manifest, (kept | removed) - found.keys())
    rows = defaultdict(set)
    for name, row in (kept | removed) - found.keys():
        rows[name].add(row)
    sources, reader = {one.name: one for one in read_sources(folder)}, _SourceReader(manifest)
    for name in sorted(rows, key=lambda name: (max(rows[name]), name)):  # the cheapest first
        texts = reader.texts(sources[name], rows[name])
        found |= {(name, row): text for row, text in texts.items()}
    return found
