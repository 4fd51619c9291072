"""Transforms that take batches apart, for Beam steps of the user's own."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenbeam.core.batches import Batch, Documents, TokenizedDocument, Tokens
from tokenbeam.core.ledger import BadRecord
from tokenbeam.core.ragged import Ragged
from tokenbeam.select.records import SOURCE_KEY, to_records
from tokenbeam.transforms.plumbing.lineage import lineage_of, with_lineage
from tokenbeam.transforms.plumbing.runners import prepare

T = TypeVar("T")


def _take_apart(batches: PCollection[Any], split: Callable[[Any], Iterable[T]]) -> PCollection[T]:
    """The batches' ledgers have no element to go on in, so the lineage says where they are."""
    prepare(batches)
    lineage = lineage_of(batches)
    after = dataclasses.replace(
        lineage, is_intact=False, tokenizer=None, taken_apart=(*lineage.taken_apart, batches)
    )
    return with_lineage(batches | beam.FlatMap(split), after)


def _sources(batch: Batch) -> list[tuple[int, int, int]]:
    return list(batch.provenance[["unit", "source", "row"]].tolist())


def _records(batch: Documents) -> Iterator[dict[str, Any]]:
    for record, source in zip(to_records(batch), _sources(batch)):
        record[SOURCE_KEY] = source
        yield record


class ToRecords(beam.PTransform[PCollection[Documents], PCollection[dict[str, Any]]]):
    """Gives each document as a dict of its `text` and kept fields, which `Tokenize` takes.

    Keep its `__source__`, and the dataset names the document's file and row. A document that is not
    for training also has `__split__`. Keep that, and it stays in its split.
    """

    def expand(self, batches: PCollection[Documents]) -> PCollection[dict[str, Any]]:
        return _take_apart(batches, _records)


def _documents(batch: Tokens) -> Iterator[TokenizedDocument]:
    masks = None if batch.mask is None else Ragged(batch.mask, batch.ids.bounds)
    for i, (size, source) in enumerate(zip(batch.text_bytes.tolist(), _sources(batch))):
        yield TokenizedDocument(
            ids=batch.ids[i],
            fields={name: values[i] for name, values in batch.fields.items()},
            text_bytes=size,
            split=batch.split,
            tokenizer=batch.tokenizer,
            source=source,
            mask=None if masks is None else masks[i],
        )


class ToIds(beam.PTransform[PCollection[Tokens], PCollection[TokenizedDocument]]):
    """Gives each document's ids as one element, which `CountTokens` and `WriteTokenShards` take."""

    def expand(self, batches: PCollection[Tokens]) -> PCollection[TokenizedDocument]:
        return _take_apart(batches, _documents)


def _bad_records(batch: Any) -> Iterator[BadRecord]:
    yield from batch.bad_records()


class BadRecords(beam.PTransform[PCollection[Documents | Tokens], PCollection[BadRecord]]):
    """Gives the records that were left out of some batches under `on_bad_record="skip"`."""

    def expand(self, batches: PCollection[Any]) -> PCollection[BadRecord]:
        prepare(batches)
        return cast("PCollection[BadRecord]", batches | beam.FlatMap(_bad_records))
