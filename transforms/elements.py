"""Transforms that take batches apart, for filters and other steps of the user's own."""

from collections.abc import Iterator
from typing import Any, cast

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenbeam.core.batches import BadRecord, Documents, TokenizedDocument, Tokens
from tokenbeam.transforms.batching import SPLIT_KEY
from tokenbeam.transforms.plumbing.runners import prepare


def _records(batch: Documents) -> Iterator[dict[str, Any]]:
    split = {} if batch.trail.split == "train" else {SPLIT_KEY: batch.trail.split}
    for text, *values in zip(batch.texts, *batch.fields.values()):
        yield {**dict(zip(batch.fields, values)), "text": text, **split}


class ToRecords(beam.PTransform[PCollection[Documents], PCollection[dict[str, Any]]]):
    """Gives each document as a dict of its `text` and kept fields, which `Tokenize` takes.

    A document that is not for training also has `__split__`. Keep it, and it stays in its split.
    """

    def expand(self, batches: PCollection[Documents]) -> PCollection[dict[str, Any]]:
        prepare(batches)
        return cast("PCollection[dict[str, Any]]", batches | beam.FlatMap(_records))


def _documents(batch: Tokens) -> Iterator[TokenizedDocument]:
    for i, (size, *values) in enumerate(zip(batch.text_bytes.tolist(), *batch.fields.values())):
        yield TokenizedDocument(
            batch.ids[i], dict(zip(batch.fields, values)), size, batch.trail.split, batch.tokenizer
        )


class ToIds(beam.PTransform[PCollection[Tokens], PCollection[TokenizedDocument]]):
    """Gives each document's ids as one element, which `CountTokens` and `WriteTokenShards` take."""

    def expand(self, batches: PCollection[Tokens]) -> PCollection[TokenizedDocument]:
        prepare(batches)
        return cast("PCollection[TokenizedDocument]", batches | beam.FlatMap(_documents))


def _bad_records(batch: Any) -> Iterator[BadRecord]:
    yield from (bad.placed(batch.trail) for bad in batch.trail.bad)


class BadRecords(beam.PTransform[PCollection[Documents | Tokens], PCollection[BadRecord]]):
    """Gives the records that were left out of some batches under `on_bad_record="skip"`."""

    def expand(self, batches: PCollection[Any]) -> PCollection[BadRecord]:
        prepare(batches)
        return cast("PCollection[BadRecord]", batches | beam.FlatMap(_bad_records))
