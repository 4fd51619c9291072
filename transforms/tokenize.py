"""The transform that turns text into ids."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PCollection

from tokenbeam.core import monitor
from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.options import Encoding, Reading
from tokenbeam.core.origin import Origin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.special import refuse_ambiguous_text
from tokenbeam.tokenizer.encode import as_asked, tokenize
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import DEFAULT, load_tokenizer
from tokenbeam.transforms.batching import BatchTexts
from tokenbeam.transforms.plumbing.lineage import Lineage, lineage_of, with_lineage
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped


class _TokenizeFn(beam.DoFn):
    def __init__(
        self,
        tokenizer: Shipped[FrozenTokenizer],
        origin: Shipped[Origin] | None,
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
        self._meter.add(batch.trail.progress, amounts[2], batch.trail.ends_unit)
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
        origin, tokenizer = lineage_of(elements).origin, load_tokenizer(self._tokenizer)
        tokenizer = as_asked(tokenizer, self._encoding)
        if origin and not self._encoding.special_tokens:
            corpus = origin.get()
            if isinstance(corpus, Corpus) and not corpus.is_unambiguous:
                refuse_ambiguous_text(corpus, tokenizer)
        action = self._on_bad_record or (origin.get().reading.on_bad_record if origin else "fail")
        if elements.element_type is not Documents:
            batch = beam.ParDo(BatchTexts(self._text_field, action)).with_output_types(Documents)
            elements |= "Batch" >> batch
        shipped = Shipped(tokenizer, elements.pipeline)
        encode = beam.ParDo(_TokenizeFn(shipped, origin, self._encoding, action == "skip"))
        return with_lineage(
            elements | "Encode" >> encode, Lineage(origin, tokenizer, self._encoding)
        )
