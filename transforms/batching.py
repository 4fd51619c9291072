"""Gathers single elements into batches."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue
from msgspec.structs import replace

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.batches import Documents, TokenizedDocument, Tokens, provenance
from tokenbeam.core.ledger import BadRecord
from tokenbeam.core.masks import TRAINED, TURN_END
from tokenbeam.core.options import Reading
from tokenbeam.core.ragged import Array, Ragged, bounds_of
from tokenbeam.corpus.batcher import BATCH, Batcher
from tokenbeam.corpus.conversations import ChatLayouts, text_of
from tokenbeam.corpus.filetypes.json_records import field_of, values_of
from tokenbeam.corpus.filetypes.scan import Bad, Records
from tokenbeam.errors import TokenbeamError
from tokenbeam.select.records import SOURCE_KEY, SPLIT_KEY
from tokenbeam.transforms.plumbing.lineage import lineage_of

_ELEMENT_COST = 32  # so that a batch of empty elements ends too
_NO_SOURCE = (0, 0, 0)


def _provenance(sources: list[tuple[int, int, int]]) -> Array:
    unit, source, row = np.array(sources, np.int64).reshape(-1, 3).T
    return provenance(len(sources), unit=unit, source=source, row=row)


class _Batch(beam.DoFn):
    """Holds elements by split and kind until there are enough. Batches pass through."""

    def start_bundle(self) -> None:
        self._held: defaultdict[tuple[str, bool], list[Any]] = defaultdict(list)
        self._size = 0

    def hold(self, element: Any, split: str, size: int, masked: bool = False) -> list[Any] | None:
        self._held[split, masked].append(element)
        self._size += size + _ELEMENT_COST
        return self._release() if self._size >= BATCH else None

    def _release(self) -> list[Any]:
        batches = [replace(self.combine(held), split=key[0]) for key, held in self._held.items()]
        self.start_bundle()
        return batches

    def combine(self, elements: list[Any]) -> Any:
        raise NotImplementedError

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from map(GlobalWindows.windowed_value, self._release())


class _BatchTexts(_Batch):
    """Holds each element as its text and, if it is a dict, itself."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._layouts = ChatLayouts(reading) if reading.chat else None

    def _conversation(self, element: Any, layouts: ChatLayouts) -> Conversation | Bad | None:
        if not isinstance(element, dict):
            return Bad("not_a_record", f"it is a {type(element).__name__}, not a dict")
        return layouts.read({name: field_of(element, name) for name in layouts.fields})

    def process(self, element: Any) -> list[Documents] | None:
        if isinstance(element, Documents):
            return [element]
        text, record = element, element if isinstance(element, dict) else {}
        if self._layouts:
            text = self._conversation(element, self._layouts)
        elif isinstance(element, dict):
            text = values_of(element, [self._reading.text_field])[0]
        said = text_of(text) if isinstance(text, Conversation) else text
        size = len(said) if isinstance(said, str) else 0
        return self.hold((text, record), record.get(SPLIT_KEY, "train"), size)

    def _reject(self, row: int, place: int, bad: Bad) -> BadRecord:
        if self._reading.on_bad_record == "fail":
            raise TokenbeamError(
                f"{'TokenizeChat' if self._layouts else 'Tokenize'} cannot take an element: "
                f"{bad.detail}. To leave out such elements, pass on_bad_record='skip'."
            )
        return BadRecord("", None, None, bad.reason, bad.detail)

    def combine(self, elements: list[tuple[Any, dict[str, Any]]]) -> Documents:
        texts, records = zip(*elements)
        names = dict.fromkeys(name for record in records for name in record)
        used = self._layouts.fields if self._layouts else ()
        kept = [
            name
            for name in names
            if name not in (*used, self._reading.text_field, SPLIT_KEY, SOURCE_KEY)
        ]
        columns = [list(texts), *([record.get(name) for record in records] for name in kept)]
        batcher = Batcher(replace(self._reading, keep_fields=tuple(kept)))
        numbers = range(len(elements))  # as rows, by which the good ones are known afterwards
        batcher.add(Records(columns, numbers, numbers, 0, is_unicode=False), self._reject)
        batch = batcher.take()
        good = batch.provenance["row"].tolist()
        sources = [records[i].get(SOURCE_KEY, _NO_SOURCE) for i in good]
        return replace(batch, provenance=_provenance(sources))


def _joined_masks(elements: list[TokenizedDocument], ids: Ragged) -> Array:
    masks = [np.asarray(one.mask, np.uint8) for one in elements]
    if list(map(len, masks)) != ids.lengths.tolist():
        raise TokenbeamError("A document's mask is not as long as its ids.")
    mask = np.concatenate(masks) & (TRAINED | TURN_END)
    # A step may have cut the end off a conversation. Plain text from a mix has no other flag.
    for bound, one in zip(ids.bounds[1:].tolist(), masks):
        if (one != TRAINED).any():
            mask[bound - 1] |= TURN_END
    return mask


class _BatchIds(_Batch):
    def process(self, element: Any) -> list[Tokens] | None:
        if isinstance(element, Tokens):
            return [element]
        if not isinstance(element, TokenizedDocument):
            raise TokenbeamError(
                f"Expected the output of Tokenize or ToIds, not a {type(element).__name__}."
            )
        return self.hold(element, element.split, len(element.ids), element.mask is not None)

    def combine(self, elements: list[TokenizedDocument]) -> Tokens:
        values = np.concatenate([np.asarray(one.ids, np.int64) for one in elements])
        ids = Ragged(values.astype(np.uint32), bounds_of([len(one.ids) for one in elements]))
        if not np.array_equal(values, ids.values):
            raise TokenbeamError("Some ids are negative, or do not fit in 32 bits.")
        made_by = {one.tokenizer for one in elements} - {None}
        if len(made_by) > 1:
            raise TokenbeamError("These documents were tokenized by different tokenizers.")
        names = dict.fromkeys(name for one in elements for name in one.fields)
        batch = Tokens(
            ids=ids,
            mask=None if elements[0].mask is None else _joined_masks(elements, ids),
            text_bytes=np.array([one.text_bytes for one in elements], np.int64),
            fields={name: [one.fields.get(name) for one in elements] for name in names},
            provenance=_provenance([one.source for one in elements]),
            tokenizer=next(iter(made_by), None),
        )
        return batch.leave_out("no_tokens", ids.lengths == 0)


def _batched(elements: PCollection[Any], kind: type, batcher: _Batch) -> PCollection[Any]:
    if elements.element_type is kind:
        return elements
    return cast(
        "PCollection[Any]", elements | "Batch" >> beam.ParDo(batcher).with_output_types(kind)
    )


def as_documents(
    elements: PCollection[Any], reading: Reading | None = None
) -> PCollection[Documents]:
    return _batched(elements, Documents, _BatchTexts(reading or Reading()))


def as_tokens(elements: PCollection[Any]) -> PCollection[Tokens]:
    return _batched(elements, Tokens, _BatchIds())  # type: ignore[no-untyped-call]


def _ledger_alone(batch: Any) -> Iterator[Tokens]:
    if batch.ledger:
        yield Tokens.empty().noting(replace(batch.ledger, bad=batch.bad_records()))


def ledgers_left_behind(elements: PCollection[Any]) -> list[PCollection[Tokens]]:
    """Empty batches with the ledgers of those that were taken apart further up."""
    return [
        batches | f"Ledgers{number}" >> beam.FlatMap(_ledger_alone)
        for number, batches in enumerate(lineage_of(elements).taken_apart)
    ]
