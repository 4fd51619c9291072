"""The transforms that turn text and conversations into ids."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PCollection
from msgspec.structs import replace

from tokenbeam.chat.batch import (
    NEEDS_CONVERSATIONS,
    encoder_for,
    engine_for,
    tokenize_chat,
    with_template,
)
from tokenbeam.core import monitor
from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.options import DEFAULT_CHAT_DATE, Encoding, Layout, Reading
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.special import refuse_ambiguous_text
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.encode import NEEDS_CHAT, as_asked, tokenize
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import DEFAULT, load_tokenizer
from tokenbeam.transforms.batching import as_documents
from tokenbeam.transforms.paths import Path
from tokenbeam.transforms.plumbing.lineage import lineage_of, with_lineage
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped


def load_as_asked(name: Any, encoding: Encoding, chat_template: Path | None) -> FrozenTokenizer:
    tokenizer = as_asked(load_tokenizer(name), encoding)
    return tokenizer if chat_template is None else with_template(tokenizer, chat_template)


def tokenize_any(
    batch: Documents,
    tokenizer: FrozenTokenizer,
    encoding: Encoding,
    train_on: str | None,
    skip_bad: bool,
    file_of: Callable[[int], str],
) -> Tokens:
    """Conversations with `train_on`, and plain text without."""
    if train_on is None:
        return tokenize(batch, tokenizer, encoding, skip_bad, file_of)
    return tokenize_chat(batch, tokenizer, encoding, skip_bad, file_of, train_on)


class _TokenizeFn(beam.DoFn):
    def __init__(
        self,
        tokenizer: Shipped[FrozenTokenizer],
        origin: Shipped[UnitOrigin] | None,
        encoding: Encoding,
        train_on: str | None,
        skip_bad: bool,
    ) -> None:
        self._tokenizer, self._origin = tokenizer, origin
        self._encoding, self._train_on, self._skip_bad = encoding, train_on, skip_bad
        self._counters = [
            Metrics.counter("tokenbeam", name) for name in ("documents", "bytes", "tokens")
        ]

    def start_bundle(self) -> None:
        self._meter = monitor.Meter("read")

    def _file(self, number: int) -> str:
        origin = self._origin and self._origin.get()
        return origin.sources[number].file(origin.inputs).uri if origin else "An element"

    def process(self, batch: Documents) -> Iterator[Tokens]:
        tokens = tokenize_any(
            batch, self._tokenizer.get(), self._encoding, self._train_on, self._skip_bad, self._file
        )
        amounts = (len(tokens.ids), int(tokens.text_bytes.sum()), len(tokens.ids.values))
        for counter, amount in zip(self._counters, amounts):
            counter.inc(amount)
        self._meter.add_batch(batch.position, len(tokens.ids.values))
        yield tokens


class _Tokenizing(beam.PTransform[PCollection[Any], PCollection[Tokens]]):
    """`reading` is for single elements."""

    def __init__(
        self,
        tokenizer: Any,
        reading: Reading,
        encoding: Encoding,
        on_bad_record: str | None,
        train_on: str | None = None,
        chat_template: Path | None = None,
    ) -> None:
        super().__init__()
        Reading(on_bad_record=on_bad_record or "fail")  # checks it
        self._tokenizer, self._reading, self._encoding = tokenizer, reading, encoding
        self._on_bad_record, self._train_on = on_bad_record, train_on
        self._chat_template = chat_template

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None}

    def expand(self, elements: PCollection[Any]) -> PCollection[Tokens]:
        prepare(elements)
        lineage, encoding, train_on = lineage_of(elements), self._encoding, self._train_on
        origin = lineage.intact_origin
        if origin and origin.get().reading.chat != self._reading.chat:
            raise UsageError(NEEDS_CONVERSATIONS if train_on else NEEDS_CHAT)
        tokenizer = load_as_asked(self._tokenizer, encoding, self._chat_template)
        if train_on:
            encoder_for(tokenizer, encoding, train_on)  # which checks the template
        is_settled = encoding.special_tokens or lineage.is_unambiguous or lineage.has_steps
        if origin and not is_settled and isinstance(corpus := origin.get(), Corpus):
            refuse_ambiguous_text(corpus, tokenizer)
        action = self._on_bad_record or (origin.get().reading.on_bad_record if origin else "fail")
        warm_up = functools.partial(engine_for, encoding=encoding, train_on=train_on)
        shipped = Shipped(tokenizer, elements.pipeline, warm_up)
        encode = beam.ParDo(_TokenizeFn(shipped, origin, encoding, train_on, action == "skip"))
        documents = as_documents(elements, replace(self._reading, on_bad_record=action))
        after = dataclasses.replace(
            lineage, tokenizer=tokenizer, encoding=encoding, train_on=train_on
        )
        return with_lineage(documents | "Encode" >> encode, after)


class Tokenize(_Tokenizing):
    """Turns strings, dicts or `ReadDocuments` batches into batches of ids, without markers.

    Single elements are batched here. A dict's other fields are carried along. The tokenizer is
    resolved once, when the pipeline is built, and loaded once in each worker process. The counters
    `documents`, `bytes` and `tokens`, in the namespace `tokenbeam`, show progress.

    Args:
        tokenizer: A Hub id, a path, a tiktoken encoding's name, or a `transformers`, `tokenizers`
            or `tiktoken` object.
        text_field: Where a dict has its text.
        on_bad_record: `fail` or `skip`. By default, what `ReadDocuments` was told, or else `fail`.
        engine: `auto` for the fastest exact one, or `reference`.
        special_tokens: What text that spells one becomes: `text`, or with `keep` that token. By
            default it is text, and files in which most documents spell one are refused.
    """

    def __init__(
        self,
        tokenizer: Any = DEFAULT,
        *,
        text_field: str = "text",
        on_bad_record: str | None = None,
        engine: str = "auto",
        special_tokens: str | None = None,
    ) -> None:
        encoding = Encoding(engine=engine, special_tokens=special_tokens)
        super().__init__(tokenizer, Reading(text_field=text_field), encoding, on_bad_record)


class TokenizeChat(_Tokenizing):
    """Turns conversations into batches of ids, with a mask of the tokens that are trained on.

    It takes the batches of `ReadDocuments(chat=True)`, or dicts in any of the chat layouts. One
    that the template rejects is a bad record. The other options are those of `Tokenize`.

    Args:
        chat_template: A file of Jinja, in place of the tokenizer's own template.
        train_on: The `assistant`'s turns, only the `last` of them, or `all` tokens.
        chat_date: The day that the template takes for today, as `YYYY-MM-DD`.
        chat_layout: The layout of dicts. By default it is recognized by their fields.
        text_field: Where a dict has its messages, if not in the usual field.
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        chat_template: Path | None = None,
        train_on: str = "assistant",
        chat_date: str = DEFAULT_CHAT_DATE,
        chat_layout: str | None = None,
        text_field: str = "text",
        on_bad_record: str | None = None,
        engine: str = "auto",
        special_tokens: str | None = None,
    ) -> None:
        super().__init__(
            tokenizer,
            Reading(text_field=text_field, chat=True, chat_layout=chat_layout),
            Encoding(engine=engine, special_tokens=special_tokens, chat_date=chat_date),
            on_bad_record,
            Layout(train_on=train_on or "assistant").train_on,  # which checks it
            chat_template,
        )
