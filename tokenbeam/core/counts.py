"""Exact totals of documents, bytes and tokens, which add up across batches and workers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from tokenbeam.core.batches import Tokens
from tokenbeam.core.hashing import KEYS, content_hashes
from tokenbeam.core.manifest import Source
from tokenbeam.core.origin import in_order


def by_split(batch: Tokens, val_fraction: float) -> Iterator[tuple[str, Tokens]]:
    """Moves a share of `train` to `val` by content, so that equal documents stay together."""
    if not val_fraction or batch.trail.split != "train" or not len(batch.ids):
        yield batch.trail.split, batch
        return
    held_out = content_hashes(batch.ids.astype("<u4"))[:, 1] < np.uint64(val_fraction * KEYS)
    yield "train", batch.take(np.flatnonzero(~held_out))
    yield "val", batch.take(np.flatnonzero(held_out))


class Totals(msgspec.Struct):
    """`bytes` is UTF-8 text. `tokens` is `text_tokens` and the markers."""

    documents: int = 0
    bytes: int = 0
    text_tokens: int = 0
    tokens: int = 0

    def add(self, other: Totals) -> None:
        self.documents += other.documents
        self.bytes += other.bytes
        self.text_tokens += other.text_tokens
        self.tokens += other.tokens


def _add_all(target: dict[str, Totals], more: dict[str, Totals]) -> None:
    for key, totals in more.items():
        target.setdefault(key, Totals()).add(totals)


class Counts(msgspec.Struct):
    """Totals by split, by file and by a key, with what was left out."""

    splits: dict[str, Totals] = {}
    files: dict[str, Totals] = {}
    keys: dict[str, Totals] = {}
    skipped: dict[str, int] = {}
    repaired: int = 0
    spelled_special: int = 0  # documents in which a special token stayed text

    @classmethod
    def of(
        cls,
        batch: Tokens,
        markers: int,
        splits: Sequence[tuple[str, Tokens]],
        sources: Sequence[Source] = (),
        key: str | None = None,
    ) -> Counts:
        """Counts one batch, which `splits` divides."""

        def totals(lengths: Any, sizes: Any) -> Totals:
            text_tokens = int(lengths.sum())
            tokens = text_tokens + markers * len(lengths)
            return Totals(len(lengths), int(sizes.sum()), text_tokens, tokens)

        def grouped(labels: Any) -> Iterator[tuple[Any, Totals]]:
            order = np.argsort(labels, kind="stable")
            found, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
            lengths, sizes = (
                np.add.reduceat(a[order], starts) for a in (batch.ids.lengths, batch.text_bytes)
            )
            for label, n, size, length in zip(
                *(a.tolist() for a in (found, counts, sizes, lengths))
            ):
                yield label, Totals(n, size, length, length + markers * n)

        counts = cls(skipped=dict(batch.trail.skipped), repaired=batch.trail.repaired)
        counts.spelled_special = batch.trail.spelled_special
        counts.splits = {name: totals(part.ids.lengths, part.text_bytes) for name, part in splits}
        if sources and len(batch.ids):
            counts.files = {sources[n].name: one for n, one in grouped(batch.trail.sources)}
        if key and len(batch.ids):
            counts.keys = dict(grouped(np.array([str(v) for v in batch.field(key)], object)))
        return counts

    def add(self, other: Counts) -> None:
        _add_all(self.splits, other.splits)
        _add_all(self.files, other.files)
        _add_all(self.keys, other.keys)
        if other.skipped:
            self.skipped = dict(sorted((Counter(self.skipped) + Counter(other.skipped)).items()))
        self.repaired += other.repaired
        self.spelled_special += other.spelled_special

    @property
    def total(self) -> Totals:
        total = Totals()
        for totals in self.splits.values():
            total.add(totals)
        return total

    def to_dict(self) -> dict[str, Any]:
        def entry(totals: Totals, training: int | None = None) -> dict[str, int]:
            extra = {} if training is None else {"training_tokens_count": training}
            return msgspec.structs.asdict(totals) | extra

        return {
            **entry(self.total, self.splits.get("train", Totals()).tokens),
            "skipped": self.skipped,
            "repaired": self.repaired,
            "spelled_special": self.spelled_special,
            "splits": {name: entry(self.splits[name]) for name in in_order(self.splits)},
            "files": {name: entry(totals) for name, totals in sorted(self.files.items())},
            **({"keys": {k: entry(v) for k, v in sorted(self.keys.items())}} if self.keys else {}),
        }
