"""The transform that counts documents, bytes and tokens."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenbeam.core.batches import Tokens
from tokenbeam.core.counts import Counts, by_split
from tokenbeam.core.options import Layout
from tokenbeam.core.origin import Origin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.resolve import load_tokenizer
from tokenbeam.transforms.batching import as_batches
from tokenbeam.transforms.plumbing.lineage import lineage_of
from tokenbeam.transforms.plumbing.passes import gather
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped
from tokenbeam.writer.job import markers_for, splits_of

_MARKER_COUNTS = {"none": 0, "bos": 1, "eos": 1, "both": 2}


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
        splits = list(by_split(batch, self._val_fraction))
        sources = self._origin.get().sources if self._origin else ()
        yield Counts.of(batch, self._markers, splits, sources, self._by)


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

    def expand(self, tokens: PCollection[Any]) -> PCollection[Counts]:
        prepare(tokens)
        lineage, layout = lineage_of(tokens), self._layout
        mode, origin = layout.markers, lineage.origin
        if mode == "auto":
            tokenizer = (
                lineage.tokenizer if self._tokenizer is None else load_tokenizer(self._tokenizer)
            )
            if tokenizer is None:
                raise UsageError(
                    "CountTokens needs `tokenizer` or `markers` here, to count the markers."
                )
            mode = markers_for(layout, tokenizer).mode
        if origin:
            splits_of(origin.get(), layout)
            if (
                self._by
                and isinstance(corpus := origin.get(), Corpus)
                and self._by not in corpus.reading.extra_fields
            ):
                raise UsageError(f"To count by {self._by}, name it in ReadDocuments' keep_fields.")
        count = _CountFn(_MARKER_COUNTS[mode], layout.val_fraction, self._by, origin)
        counts = as_batches(tokens) | "Count" >> beam.ParDo(count)
        if not origin:  # the collection may be empty
            counts = (counts, tokens.pipeline | "Zero" >> beam.Create([Counts()])) | beam.Flatten()
        total = gather(counts, SumCounts)
        total.element_type = Counts
        return total
