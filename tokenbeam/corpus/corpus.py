"""A corpus: its files, its units, and the documents of each unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from tokenbeam import storage
from tokenbeam.core.batches import Batch, Documents
from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.options import Reading, Selection
from tokenbeam.core.origin import UnitOrigin, in_order
from tokenbeam.corpus.expressions.recipe import recipe_of
from tokenbeam.corpus.fields import check_first_records, check_recipe
from tokenbeam.corpus.filetypes import get_file_type
from tokenbeam.corpus.handover import Handover, handover_for
from tokenbeam.corpus.matching.match import Matcher
from tokenbeam.corpus.reading import BatchMaker, TextBatcher, check_unchanged, read_unit
from tokenbeam.corpus.units import FileUnit, cut_units
from tokenbeam.storage import File

B = TypeVar("B", bound=Batch)


class Corpus(UnitOrigin, kw_only=True):
    units: Sequence[FileUnit]
    handover: Handover | None = None

    def file(self, source: int) -> File:
        return self.sources[source].file(self.inputs)

    def check_unchanged(self) -> None:
        files = [source.file(self.inputs) for source in self.sources]
        storage.map_requests(files[0].uri, check_unchanged, files)

    def to_cover(self) -> list[str]:
        return [] if self.reading.max_documents else [source.name for source in self.sources]

    def read_with(self, number: int, maker: BatchMaker[B]) -> Iterator[B]:
        unit = self.units[number]
        if self.handover:
            self.handover.receive(self.file(source) for source in unit.sources)
        return read_unit(number, unit, self.sources, self.inputs, self.reading, maker)

    def read(self, number: int) -> Iterator[Documents]:
        """One unit's documents."""
        return self.read_with(number, TextBatcher(self.reading))

    def check_fields(self) -> None:
        """Fails at once on a field that the first records lack, even if bad records are skipped."""
        files = [self.file(n) for n, source in enumerate(self.sources) if source.size]
        if not files:
            return
        if recipe := recipe_of(self.reading):
            check_recipe(files, self.reading, recipe)
        check_first_records(files[0], self.reading)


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
    recipe_of(reading)  # which refuses a malformed condition or template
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
    corpus.handover = handover_for(files, corpus.units)
    return corpus
