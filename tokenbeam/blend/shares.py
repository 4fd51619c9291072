"""What each split of each dataset gives to the new dataset."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from fractions import Fraction

import msgspec

from tokenbeam.core.manifest import Manifest
from tokenbeam.errors import UsageError


class Share(msgspec.Struct, kw_only=True):
    """One split of one ingredient, and how much of it goes into which split."""

    ingredient: int
    split: str
    target: str
    available: int  # its tokens, with the new dataset's markers
    tokens: int | None = None  # that it gives; None for each document once

    @property
    def epochs(self) -> int:
        """How often every one of its documents is taken."""
        return 1 if self.tokens is None else self.tokens // self.available

    @property
    def rest(self) -> int:
        """The tokens that a sample must add to the whole epochs."""
        return 0 if self.tokens is None else self.tokens % self.available


def markers_around(manifest: Manifest, markers: int) -> int:
    """A dataset of conversations has all its markers inside its documents, and gets no more."""
    return 0 if manifest.options.train_on else markers


def whole_shares(ingredient: int, manifest: Manifest, markers: int) -> list[Share]:
    """Every split as it is. `markers` is how many the new dataset has around a document."""
    added = markers_around(manifest, markers) - manifest.marker_counts.total
    return [
        Share(
            ingredient=ingredient,
            split=name,
            target=name,
            available=split.document_tokens + split.documents * added,
        )
        for name, split in manifest.splits.items()
    ]


def _largest_total(shares: Sequence[Share], weights: Sequence[Fraction]) -> Fraction:
    """The most tokens that the shares can give at these weights without repeating a document."""
    return min(share.available / weights[share.ingredient] for share in shares)


def weigh_train(
    shares: Sequence[Share],
    names: Sequence[str],
    weights: Sequence[Fraction],
    budget: int | None,
    max_epochs: Fraction,
) -> None:
    """Without a budget, takes as much as repeats no dataset more than `max_epochs` times."""
    largest = _largest_total(shares, weights) * max_epochs
    for share in shares:
        share.tokens = math.floor((budget or largest) * weights[share.ingredient])
        if share.tokens > share.available * max_epochs:
            epochs = math.ceil(100 * share.tokens / share.available) / 100
            raise UsageError(
                f"{names[share.ingredient]} has {share.available:,} tokens, and its share of the "
                f"budget is {share.tokens:,}. Allow repeats with --max-epochs {epochs}, or lower "
                f"--max-tokens to {math.floor(largest):,}."
            )


def weigh_val(shares: Sequence[Share], weights: Sequence[Fraction]) -> None:
    total = _largest_total(shares, weights)
    for share in shares:
        share.tokens = math.floor(total * weights[share.ingredient])


def held_out_sets(shares: Sequence[Share], names: Sequence[str]) -> list[Share]:
    """The shares, and each ingredient's whole `val` once more as `val_NAME`.

    An ingredient that is itself a mix brings its own such sets, which hold all of its `val`.
    """
    was_mixed = {share.ingredient for share in shares if share.split.startswith("val_")}
    result, taken = [], set()

    def add(share: Share, name: str) -> None:
        if name in taken:
            name = f"{name}_{share.ingredient + 1}"
        taken.add(name)
        result.append(msgspec.structs.replace(share, target=name, tokens=None))

    for share in shares:
        if share.split.startswith("val_"):
            add(share, share.split)
            continue
        result.append(share)
        if share.split == "val" and share.ingredient not in was_mixed:
            add(share, "val_" + re.sub(r"\W", "_", names[share.ingredient], flags=re.ASCII)[:60])
    return result
