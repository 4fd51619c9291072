"""Gathers single elements into batches."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tokenbeam.core.batches import BadRecord, Documents, TokenizedDocument, Tokens, Trail
from tokenbeam.core.options import Reading
from tokenbeam.core.ragged import Ragged, bounds_of
from tokenbeam.corpus.batcher import Batcher
from tokenbeam.corpus.filetypes.json_records import values_of
from tokenbeam.corpus.filetypes.scan import BLOCK, Bad, Records
from tokenbeam.errors import TokenbeamError

SPLIT_KEY = "__split__"  # in a record that is not for training


class _Batch(beam.DoFn):
    """Holds elements by split until there are enough. Elements that are batches pass through."""

    def start_bundle(self) -> None:
        self._held: defaultdict[str, list[Any]] = defaultdict(list)
        self._size = 0

    def hold(self, element: Any, split: str, size: int) -> list[Any] | None:
        self._held[split].append(element)
        self._size += size + 32
        return self._release() if self._size >= BLOCK else None

    def _release(self) -> list[Any]:
        batches = [self.combine(elements) for elements in self._held.values()]
        for batch, split in zip(batches, self._held):
            batch.trail.split = split
        self.start_bundle()
        return batches

    def combine(self, elements: list[Any]) -> Any:
        raise NotImplementedError

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from map(GlobalWindows.windowed_value, self._release())


class BatchTexts(_Batch):
    def __init__(self, text_field: str, on_bad_record: str) -> None:
        self._text_field, self._on_bad_record = text_field, on_bad_record

    def process(self, element: Any) -> list[Documents] | None:
        if isinstance(element, str):
            return self.hold((element, None), "train", len(element))
        if isinstance(element, Documents):
            return [element]
        if not isinstance(element, dict):
            return self.hold((element, None), "train", 0)
        text = values_of(element, [self._text_field])[0]
        size = len(text) if isinstance(text, str) else 0
        return self.hold((text, element), element.get(SPLIT_KEY, "train"), size)

    def _reject(self, row: int, place: int, bad: Bad) -> BadRecord:
        if self._on_bad_record == "fail":
            raise TokenbeamError(
                f"Tokenize cannot take an element: {bad.detail}. To leave out such elements, "
                "pass on_bad_record='skip'."
            )
        return BadRecord("", None, None, bad.reason, bad.detail)

    def combine(self, elements: list[tuple[Any, dict[str, Any] | None]]) -> Documents:
        names = dict.fromkeys(name for _, record in elements if record for name in record)
        kept = tuple(name for name in names if name not in (self._text_field, SPLIT_KEY))
        columns = [[text for text, _ in elements]]
        columns += [[record and record.get(name) for _, record in elements] for name in kept]
        batcher = Batcher(Reading(text_field=self._text_field, keep_fields=kept))
        zeros = [0] * len(elements)
        batcher.add(Records(columns, zeros, zeros, 0, is_unicode=False), self._reject)
        return batcher.take()


class _BatchIds(_Batch):
    def process(self, element: Any) -> list[Tokens] | None:
        if isinstance(element, Tokens):
            return [element]
        if not isinstance(element, TokenizedDocument):
            raise TokenbeamError(
                f"Expected the output of Tokenize or ToIds, not a {type(element).__name__}."
            )
        return self.hold(element, element.split, len(element.ids))

    def combine(self, elements: list[TokenizedDocument]) -> Tokens:
        values = np.concatenate([np.asarray(one.ids, np.int64) for one in elements])
        ids = Ragged(values.astype(np.uint32), bounds_of([len(one.ids) for one in elements]))
        if not np.array_equal(values, ids.values):
            raise TokenbeamError("Some ids are negative, or do not fit in 32 bits.")
        names = dict.fromkeys(name for one in elements for name in one.fields)
        fields = {name: [one.fields.get(name) for one in elements] for name in names}
        sizes = np.array([one.text_bytes for one in elements], np.int64)
        made_by = {one.tokenizer for one in elements} - {None}
        if len(made_by) > 1:
            raise TokenbeamError("These documents were tokenized by different tokenizers.")
        batch = Tokens(ids, sizes, fields, Trail.loose(len(ids)), None, next(iter(made_by), None))
        return batch.leave_out("no_tokens", ids.lengths == 0)


def as_batches(elements: PCollection[Any]) -> PCollection[Tokens]:
    if elements.element_type is Tokens:
        return elements
    batch = beam.ParDo(_BatchIds()).with_output_types(Tokens)  # type: ignore[no-untyped-call]
    return cast("PCollection[Tokens]", elements | "Batch" >> batch)
