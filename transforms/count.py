"""The transform that counts documents, bytes and tokens."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection

from tokenbeam.core.batches import Tokens
from tokenbeam.core.counts import Counts, totals_by
from tokenbeam.core.markers import marker_counts
from tokenbeam.core.options import Layout
from tokenbeam.core.origin import Origin, UnitOrigin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.resolve import load_tokenizer
from tokenbeam.transforms.batching import as_tokens, ledgers_left_behind
from tokenbeam.transforms.plumbing.lineage import Lineage, lineage_of
from tokenbeam.transforms.plumbing.passes import combine_all
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped
from tokenbeam.writer.job import markers_for, splits_of


class SumCounts(beam.CombineFn):
    """Adds `Counts` up, in whole numbers of any size."""

    def create_accumulator(self) -> Counts:
        return Counts()

    def add_input(self, accumulator: Counts, counts: Counts) -> Counts:
        accumulator.add(counts)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[Counts]) -> Counts:
        total = Counts()
        for counts in accumulators:
            total.add(counts)
        return total

    def extract_output(self, accumulator: Counts) -> Counts:
        return accumulator


class _CountFn(beam.DoFn):
    def __init__(
        self, markers: int, val_fraction: float, by: str | None, origin: Shipped[Origin] | None
    ) -> None:
        self._markers, self._val_fraction = markers, val_fraction
        self._by, self._origin = by, origin

    def process(self, batch: Tokens) -> Iterator[Counts]:
        counts = Counts.of(batch, self._markers, self._val_fraction)
        if self._origin:
            origin = self._origin.get()
            files = totals_by(origin.source_numbers(batch.provenance), batch, self._markers)
            counts.files = {origin.sources[number].name: one for number, one in files.items()}
            if isinstance(origin, UnitOrigin):
                counts.skipped_by_source = batch.ledger.losses_by_name(origin.sources)
        if self._by:
            labels = np.array([str(value) for value in batch.field(self._by)], object)
            counts.keys = totals_by(labels, batch, self._markers)
        yield counts


class CountTokens(beam.PTransform[PCollection[Any], PCollection[Counts]]):
    """Counts the output of `Tokenize`, `ReadTokens` or `ToIds` into a single `Counts`.

    Totals come from the elements and not from metrics, so retries do not change them.

    Args:
        tokenizer: Needed only to settle `markers="auto"` when another step comes in between.
        by: A kept field, such as a language, whose values get totals of their own in `Counts.keys`.
        markers: Those that `tokens` includes, as for `WriteTokenShards`.
        val_fraction: The share of `train` that `WriteTokenShards` would move to `val`.
    """

    def __init__(
        self,
        tokenizer: Any = None,
        *,
        by: str | None = None,
        markers: str = "auto",
        val_fraction: float = 0.0,
    ) -> None:
        super().__init__()
        self._tokenizer, self._by = tokenizer, by
        self._layout = Layout(markers=markers, val_fraction=val_fraction)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None}

    def _markers(self, lineage: Lineage) -> int:
        if self._layout.markers != "auto":
            return marker_counts(self._layout.markers).total
        if self._tokenizer is not None:
            return markers_for(self._layout, load_tokenizer(self._tokenizer)).count
        if lineage.tokenizer is None:
            raise UsageError(
                "CountTokens needs `tokenizer` or `markers` here, to count the markers."
            )
        return markers_for(self._layout, lineage.tokenizer).count

    def _check(self, origin: Origin, lineage: Lineage) -> None:
        splits_of(origin, self._layout)
        has_field = self._by in (None, *origin.reading.extra_fields) or lineage.is_edited
        if isinstance(origin, Corpus) and not has_field:
            raise UsageError(f"To count by {self._by}, name it in ReadDocuments' keep_fields.")

    def expand(self, tokens: PCollection[Any]) -> PCollection[Counts]:
        prepare(tokens)
        lineage = lineage_of(tokens)
        origin: Shipped[Any] | None = lineage.intact_origin
        if origin:
            self._check(origin.get(), lineage)
        elif lineage.origins:
            origin = Shipped(lineage.origin(), tokens.pipeline)
        count = _CountFn(self._markers(lineage), self._layout.val_fraction, self._by, origin)
        counts = as_tokens(tokens) | "Count" >> beam.ParDo(count)
        if not lineage.is_intact:
            others = [
                ledgers | f"CountLedgers{number}" >> beam.Map(Counts.of, 0, 0.0)
                for number, ledgers in enumerate(ledgers_left_behind(tokens))
            ]
            zero = tokens.pipeline | "Zero" >> beam.Create([Counts()])  # if all else is empty
            counts = (counts, zero, *others) | beam.Flatten()
        total = combine_all(counts, SumCounts)
        total.element_type = Counts
        return total
