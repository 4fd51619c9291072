"""Transforms that choose or change documents, and keep the job's accounts as they do."""

import dataclasses
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenbeam.core.batches import Documents
from tokenbeam.core.options import NAME
from tokenbeam.errors import UsageError
from tokenbeam.select.records import Record, filter_documents, map_documents
from tokenbeam.transforms.batching import as_documents
from tokenbeam.transforms.plumbing.lineage import lineage_of, with_lineage
from tokenbeam.transforms.plumbing.runners import prepare


class DocumentStep(beam.PTransform[PCollection[Any], PCollection[Documents]]):
    """A step between `ReadDocuments` and `Tokenize`. A subclass says what it does to one batch.

    Sources, rows, ids and order survive it, and what it leaves out is counted in the manifest.
    """

    edits_text = False

    def apply(self, batch: Documents) -> Documents:
        """Returns the batch itself, or one made from it, as by `batch.leave_out`."""
        raise NotImplementedError

    def expand(self, elements: PCollection[Any]) -> PCollection[Documents]:
        prepare(elements)
        lineage = lineage_of(elements)
        after = dataclasses.replace(
            lineage, has_steps=True, is_edited=lineage.is_edited or self.edits_text
        )
        step = beam.Map(self.apply).with_output_types(Documents)
        return with_lineage(as_documents(elements) | "Apply" >> step, after)


class FilterDocuments(DocumentStep):
    """Keeps the documents for whose record `fn` is true. The others are counted under `reason`."""

    def __init__(self, fn: Callable[[Record], object], reason: str = "filtered") -> None:
        super().__init__()
        if not NAME.fullmatch(reason):
            raise UsageError(f"A reason is one short word, such as 'too_short', not {reason!r}.")
        self._keep, self._reason = fn, reason

    def apply(self, batch: Documents) -> Documents:
        return filter_documents(batch, self._keep, self._reason)


class MapDocuments(DocumentStep):
    """Gives each document the text, or the text and fields, that `fn` returns for its record."""

    edits_text = True

    def __init__(self, fn: Callable[[Record], Record | str]) -> None:
        super().__init__()
        self._change = fn

    def apply(self, batch: Documents) -> Documents:
        return map_documents(batch, self._change)
