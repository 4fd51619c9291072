"""Exact totals of documents, bytes and tokens, which add up across batches and workers."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np

from tokenbeam.core.batches import Tokens
from tokenbeam.core.hashing import KEYS, content_hashes
from tokenbeam.core.ledger import sum_counts
from tokenbeam.core.masks import is_trained
from tokenbeam.core.origin import in_order
from tokenbeam.core.ragged import Array, bounds_of


def is_for_training(batch: Tokens, val_fraction: float) -> Array:
    """A share of `train` is held out by content, so that equal documents stay together."""
    if not val_fraction or batch.split != "train":
        return np.full(len(batch), batch.split == "train")
    return content_hashes(batch.ids.astype("<u4"))[:, 1] >= np.uint64(val_fraction * KEYS)


def by_split(batch: Tokens, val_fraction: float) -> list[Tokens]:
    if not val_fraction or batch.split != "train" or not len(batch):
        return [batch]
    held_out = ~is_for_training(batch, val_fraction)
    val = msgspec.structs.replace(batch.take(np.flatnonzero(held_out)), split="val")
    return [batch.take(np.flatnonzero(~held_out)), val]


class Totals(msgspec.Struct):
    """`bytes` is UTF-8 text. `tokens` is `text_tokens` and, for plain documents, the markers."""

    documents: int = 0
    bytes: int = 0
    text_tokens: int = 0
    tokens: int = 0
    masked_tokens: int = 0  # those of conversations that are not trained

    @classmethod
    def of(cls, batch: Tokens, markers: int) -> Totals:
        size, text_tokens = int(batch.text_bytes.sum()), len(batch.ids.values)
        if batch.mask is None:
            return cls(len(batch), size, text_tokens, text_tokens + markers * len(batch))
        masked = text_tokens - int(np.count_nonzero(is_trained(batch.mask)))
        return cls(len(batch), size, text_tokens, text_tokens, masked)

    @property
    def trained_tokens(self) -> int:
        return self.tokens - self.masked_tokens

    def add(self, other: Totals) -> None:
        self.documents += other.documents
        self.bytes += other.bytes
        self.text_tokens += other.text_tokens
        self.tokens += other.tokens
        self.masked_tokens += other.masked_tokens


def totals_by(labels: Array, batch: Tokens, markers: int) -> dict[Any, Totals]:
    """The totals of the documents with each label."""
    if not len(batch):
        return {}
    found, members = np.unique(labels, return_inverse=True)
    lengths, masked = batch.ids.lengths, np.zeros(len(batch), np.int64)
    if batch.mask is not None:
        markers, masked = 0, np.diff(bounds_of(~is_trained(batch.mask))[batch.ids.bounds])
    sums = np.zeros((len(found), 5), np.int64)
    amounts = [np.ones_like(lengths), batch.text_bytes, lengths, lengths + markers, masked]
    np.add.at(sums, members, np.stack(amounts, 1))
    return {label: Totals(*row) for label, row in zip(found.tolist(), sums.tolist())}


def _add_all(target: dict[str, Totals], more: dict[str, Totals]) -> None:
    for key, totals in more.items():
        target.setdefault(key, Totals()).add(totals)


class Counts(msgspec.Struct):
    """Totals by split, by file and by a key, with what was left out."""

    splits: dict[str, Totals] = {}
    files: dict[str, Totals] = {}
    keys: dict[str, Totals] = {}
    skipped: dict[str, int] = {}
    skipped_by_source: dict[str, dict[str, int]] = {}  # what steps left out, by file and reason
    repaired: int = 0
    spelled_special: int = 0  # documents in which a special token stayed text

    @classmethod
    def of(cls, batch: Tokens, markers: int, val_fraction: float) -> Counts:
        """Counts one batch, by split."""
        parts, ledger = by_split(batch, val_fraction), batch.ledger
        return cls(
            splits={
                one.split: Totals.of(one, markers) for one in parts if one.position or len(one)
            },
            skipped=ledger.skipped,
            repaired=ledger.repaired,
            spelled_special=ledger.spelled_special,
        )

    def add(self, other: Counts) -> None:
        _add_all(self.splits, other.splits)
        _add_all(self.files, other.files)
        _add_all(self.keys, other.keys)
        self.skipped = sum_counts(self.skipped, other.skipped)
        for name, losses in other.skipped_by_source.items():
            self.skipped_by_source[name] = sum_counts(self.skipped_by_source.get(name, {}), losses)
        self.repaired += other.repaired
        self.spelled_special += other.spelled_special

    @property
    def total(self) -> Totals:
        total = Totals()
        for totals in self.splits.values():
            total.add(totals)
        return total

    @classmethod
    def from_dict(cls, report: dict[str, Any]) -> Counts:
        """The reverse of `to_dict`."""
        counts = msgspec.convert(report, cls)
        for group in ("splits", "files", "keys"):
            for name, totals in getattr(counts, group).items():
                totals.masked_tokens = totals.tokens - report[group][name]["trained_tokens"]
        return counts

    def to_dict(self) -> dict[str, Any]:
        def entry(totals: Totals, training: int | None = None) -> dict[str, int]:
            extra = {} if training is None else {"training_tokens_count": training}
            fields = msgspec.structs.asdict(totals)
            del fields["masked_tokens"]
            return fields | {"trained_tokens": totals.trained_tokens} | extra

        return {
            **entry(self.total, self.splits.get("train", Totals()).tokens),
            "skipped": self.skipped,
            "skipped_by_source": dict(sorted(self.skipped_by_source.items())),
            "repaired": self.repaired,
            "spelled_special": self.spelled_special,
            "splits": {name: entry(self.splits[name]) for name in in_order(self.splits)},
            "files": {name: entry(totals) for name, totals in sorted(self.files.items())},
            **({"keys": {k: entry(v) for k, v in sorted(self.keys.items())}} if self.keys else {}),
        }
