"""The transform that turns text into ids."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PCollection

from tokenbeam.core import monitor
from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.options import Encoding, Reading
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.special import refuse_ambiguous_text
from tokenbeam.tokenizer.encode import as_asked, tokenize
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import DEFAULT, load_tokenizer
from tokenbeam.transforms.batching import as_documents
from tokenbeam.transforms.plumbing.lineage import lineage_of, with_lineage
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped


class _TokenizeFn(beam.DoFn):
    def __init__(
        self,
        tokenizer: Shipped[FrozenTokenizer],
        origin: Shipped[UnitOrigin] | None,
        encoding: Encoding,
        skip_bad: bool,
    ) -> None:
        self._tokenizer, self._origin = tokenizer, origin
        self._encoding, self._skip_bad = encoding, skip_bad
        self._counters = [
            Metrics.counter("tokenbeam", name) for name in ("documents", "bytes", "tokens")
        ]

    def start_bundle(self) -> None:
        self._meter = monitor.Meter("read")

    def _file(self, number: int) -> str:
        origin = self._origin and self._origin.get()
        return origin.sources[number].file(origin.inputs).uri if origin else "An element"

    def process(self, batch: Documents) -> Iterator[Tokens]:
        tokens = tokenize(batch, self._tokenizer.get(), self._encoding, self._skip_bad, self._file)
        amounts = (len(tokens.ids), int(tokens.text_bytes.sum()), len(tokens.ids.values))
        for counter, amount in zip(self._counters, amounts):
            counter.inc(amount)
        self._meter.add_batch(batch.position, len(tokens.ids.values))
        yield tokens


class Tokenize(beam.PTransform[PCollection[Any], PCollection[Tokens]]):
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
        super().__init__()
        self._encoding = Encoding(engine=engine, special_tokens=special_tokens)
        Reading(on_bad_record=on_bad_record or "fail")  # checks it
        self._tokenizer, self._text_field = tokenizer, text_field
        self._on_bad_record = on_bad_record

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None}

    def expand(self, elements: PCollection[Any]) -> PCollection[Tokens]:
        prepare(elements)
        lineage = lineage_of(elements)
        origin = lineage.intact_origin
        tokenizer = as_asked(load_tokenizer(self._tokenizer), self._encoding)
        is_settled = self._encoding.special_tokens or lineage.is_unambiguous or lineage.has_steps
        if origin and not is_settled and isinstance(corpus := origin.get(), Corpus):
            refuse_ambiguous_text(corpus, tokenizer)
        action = self._on_bad_record or (origin.get().reading.on_bad_record if origin else "fail")
        warm_up = functools.partial(load_engine, reference_only=self._encoding.engine != "auto")
        shipped = Shipped(tokenizer, elements.pipeline, warm_up)
        encode = beam.ParDo(_TokenizeFn(shipped, origin, self._encoding, action == "skip"))
        tokens = as_documents(elements, self._text_field, action) | "Encode" >> encode
        after = dataclasses.replace(lineage, tokenizer=tokenizer, encoding=self._encoding)
        return with_lineage(tokens, after)
