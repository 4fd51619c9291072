"""A corpus: its files, its units, and the documents of each unit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tokenbeam import storage
from tokenbeam.core.batches import Batch, Documents
from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.options import Reading, Selection
from tokenbeam.core.origin import UnitOrigin, in_order
from tokenbeam.corpus.filetypes import get_file_type, records_of
from tokenbeam.corpus.filetypes.scan import Bad, Records
from tokenbeam.corpus.matching.match import Matcher
from tokenbeam.corpus.reading import BatchMaker, TextBatcher, check_unchanged, read_unit
from tokenbeam.corpus.units import FileUnit, cut_units, scan_of
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import File

B = TypeVar("B", bound=Batch)


class Corpus(UnitOrigin, kw_only=True):
    units: Sequence[FileUnit]

    def file(self, source: int) -> File:
        return self.sources[source].file(self.inputs)

    def check_unchanged(self) -> None:
        files = [source.file(self.inputs) for source in self.sources]
        storage.map_requests(files[0].uri, check_unchanged, files)

    def to_cover(self) -> list[str]:
        return [] if self.reading.max_documents else [source.name for source in self.sources]

    def read_with(self, number: int, maker: BatchMaker[B]) -> Iterator[B]:
        unit = self.units[number]
        return read_unit(number, unit, self.sources, self.inputs, self.reading, maker)

    def read(self, number: int) -> Iterator[Documents]:
        """One unit's documents."""
        return self.read_with(number, TextBatcher(self.reading))

    def check_fields(self) -> None:
        """Fails at once on a field that the first records lack, even if bad records are skipped."""
        first = next((n for n, source in enumerate(self.sources) if source.size), None)
        if first is None or not (scan := scan_of(self.file(first), self.reading)).type.has_fields:
            return
        scan.peeks = True
        with contextlib.closing(records_of(scan)) as reader:  # type: ignore[type-var]
            columns = next(reader, Records([[]], (), (), 0)).columns
        texts = columns[0]
        if texts and all(
            isinstance(text, Bad) and text.reason == "missing_field" for text in texts
        ):
            raise TokenbeamError(f"{scan.file.uri}: {texts[0].detail}. Give --text-field.")
        for field, values in zip(scan.fields[1:], columns[1:]):
            if any(isinstance(text, str) for text in texts) and all(v is None for v in values):
                raise TokenbeamError(f"{scan.file.uri}: its first records have no field {field!r}.")


def find_corpus(
    inputs: Sequence[str],
    val_inputs: Sequence[str] = (),
    selection: Selection | None = None,
    reading: Reading | None = None,
    *,
    workers: int,
    unit_bytes: int | None = None,
    commits: dict[str, str] | None = None,
    ignore: Sequence[str] = (),
) -> Corpus:
    """Matches the inputs and cuts them into units for about this many workers."""
    reading = reading or Reading()
    if reading.file_type is not None:
        get_file_type(reading.file_type)  # which refuses an unknown name
    matcher = Matcher(selection or Selection(), reading, {} if commits is None else commits, ignore)
    matcher.match(inputs, val_inputs)
    sources = matcher.sources
    files = [source.file(matcher.inputs) for source in sources]
    names, splits = [source.name for source in sources], [source.split for source in sources]
    corpus = Corpus(
        identity=fingerprint(matcher.inputs, sources),
        inputs=matcher.inputs,
        sources=sources,
        splits=in_order(splits),
        units=cut_units(files, names, splits, reading, workers, unit_bytes),
        reading=reading,
        passed_over=matcher.passed_over,
        notes=matcher.notes,
    )
    corpus.check_fields()
    return corpus
