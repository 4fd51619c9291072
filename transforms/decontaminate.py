"""The transform that removes documents which hold a benchmark's items."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenbeam.core.batches import Documents
from tokenbeam.core.counts import is_for_training
from tokenbeam.core.options import Choosing, Encoding, Layout
from tokenbeam.errors import UsageError, printable
from tokenbeam.select.decontaminate.benchmarks import Benchmarks, load_benchmarks
from tokenbeam.select.decontaminate.removal import decontaminate
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.transforms.batching import as_documents
from tokenbeam.transforms.paths import Path, path_list
from tokenbeam.transforms.plumbing.lineage import lineage_of, with_lineage
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped
from tokenbeam.transforms.tokenize import load_as_asked, tokenize_any

_LOG = logging.getLogger("tokenbeam")


@dataclasses.dataclass(frozen=True)
class _HeldOut:
    """The share of `train` that goes to `val` is chosen by ids, so a match is tokenized early."""

    fraction: float
    tokenizer: FrozenTokenizer | None
    encoding: Encoding

    def has(self, document: Documents) -> bool:
        if self.tokenizer is None:
            return False
        tokens = tokenize_any(
            document,
            self.tokenizer,
            self.encoding,
            "all" if document.conversations else None,
            skip_bad=True,
            file_of=str,
        )
        return not is_for_training(tokens, self.fraction).all()


def _apply(
    batch: Documents, benchmarks: Shipped[Benchmarks], held_out: Shipped[_HeldOut]
) -> Documents:
    return decontaminate(batch, benchmarks.get(), held_out.get().has)


def _joined(names: str | Sequence[str]) -> str | None:
    return (names if isinstance(names, str) else ",".join(names)) or None


class Decontaminate(beam.PTransform[PCollection[Any], PCollection[Documents]]):
    """Removes the training documents that hold most of a benchmark's item.

    It goes before `Tokenize`. The benchmarks are read and indexed once, when the pipeline is built.
    Each removal is counted and listed, and depends on its document alone, so it is safe to retry.

    Args:
        benchmarks: Files, folders, globs, or Hub datasets as `hf://datasets/ORG/NAME#CONFIG`.
        fields: The items' fields. By default, every text field.
        splits: The items' splits. By default, the held-out ones.
        val_fraction: The share that `WriteTokenShards` will hold out, which is never removed.
        tokenizer: With `val_fraction`, the one that `Tokenize` gets.
        special_tokens: With `val_fraction`, what `Tokenize` is told.
        chat_template: With `val_fraction`, what `TokenizeChat` is told. So is `chat_date`.
    """

    def __init__(
        self,
        benchmarks: Path | Sequence[Path],
        *,
        fields: str | Sequence[str] = (),
        splits: str | Sequence[str] = (),
        val_fraction: float = 0.0,
        tokenizer: Any = None,
        special_tokens: str | None = None,
        chat_template: Path | None = None,
        chat_date: str | None = None,
    ) -> None:
        super().__init__()
        self._choosing = Choosing(
            decontaminate=tuple(path_list(benchmarks)),
            benchmark_fields=_joined(fields),
            benchmark_splits=_joined(splits),
        )
        self._val_fraction = Layout(val_fraction=val_fraction).val_fraction  # which checks it
        if val_fraction and tokenizer is None:
            raise UsageError("Decontaminate needs `tokenizer` to tell what `val_fraction` holds.")
        self._tokenizer, self._chat_template = tokenizer, chat_template
        self._encoding = Encoding(special_tokens=special_tokens, chat_date=chat_date)
        self._loaded: Benchmarks | None = None

    @classmethod
    def loaded(
        cls,
        benchmarks: Benchmarks,
        val_fraction: float,
        tokenizer: FrozenTokenizer,
        encoding: Encoding,
    ) -> "Decontaminate":
        """Searches for benchmarks that a job has indexed."""
        step = cls([], val_fraction=val_fraction, tokenizer=tokenizer)
        step._loaded, step._encoding = benchmarks, encoding
        return step

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None, "_loaded": None}

    def _load(self, elements: PCollection[Any]) -> Benchmarks:
        benchmarks = load_benchmarks(self._choosing, {})
        for origin in lineage_of(elements).origins:
            benchmarks.refuse_training_on(origin.get())
        for note in benchmarks.notes:
            _LOG.warning("Note: %s", printable(note))
        return benchmarks

    def expand(self, elements: PCollection[Any]) -> PCollection[Documents]:
        prepare(elements)
        tokenizer = None
        if self._val_fraction:
            tokenizer = load_as_asked(self._tokenizer, self._encoding, self._chat_template)
        step = beam.Map(
            _apply,
            Shipped(self._loaded or self._load(elements), elements.pipeline),
            Shipped(_HeldOut(self._val_fraction, tokenizer, self._encoding), elements.pipeline),
        )
        after = dataclasses.replace(lineage_of(elements), has_steps=True)
        return with_lineage(as_documents(elements) | "Search" >> step, after)
