"""Finished datasets as the input of a job: one to convert, or several to mix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.batches import Tokens, Trail
from tokenbeam.dataset import Dataset
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.hashing import KEYS, fingerprint, hash_text, salted, scramble
from tokenbeam.manifest import Ingredient, Input, Manifest, Source, find_manifest, read_sources
from tokenbeam.options import Reading
from tokenbeam.origin import Origin, UnitInfo, in_order, unit_size
from tokenbeam.ragged import Array
from tokenbeam.shuffle.sample import Pool, draws_of, limit_passes
from tokenbeam.unpack import Stretch, marker_counts
from tokenbeam.verify import check_file

_BYTES_A_TOKEN = 4  # of the text that the weights of units stand for


class Slice(UnitInfo, kw_only=True):
    """The documents that start between two token positions, all in one index file."""

    split: str
    index: int
    start: int
    stop: int


class Quotas(msgspec.Struct):
    """A pool for each ingredient that gives part of an epoch."""

    pools: list[Pool] = []


class Blend(Origin, kw_only=True):
    units: Sequence[Slice] = ()
    manifests: list[Manifest]
    first_sources: list[int]
    shares: list[int] | None = None  # of a mix: the tokens that each ingredient gives to `train`
    seed: int = 0
    markers: int = 0

    def check_unchanged(self) -> None:
        for one in self.ingredients:
            if (manifest := find_manifest(one.folder)) is None or manifest.job != one.job:
                raise TokenbeamError(f"{one.folder} changed while the job ran.")

    def _stretch(self, number: int) -> tuple[int, Stretch, Array]:
        """A unit's ingredient, its documents, and their identities."""
        unit = self.units[number]
        n = unit.ingredient or 0
        dataset = Dataset(self.ingredients[n].folder, self.manifests[n], unit.split, mapped=False)
        stretch = Stretch(dataset, unit.index, unit.start, unit.stop)
        return n, stretch, scramble(stretch.numbers) ^ np.uint64(hash_text(f"{n} {unit.split}"))

    def draws(self, number: int) -> tuple[Array, Array]:
        _, stretch, identities = self._stretch(number)
        return draws_of(salted(identities, self.seed)), stretch.lengths + self.markers

    def pools(self, quotas: Quotas) -> list[Pool]:
        return quotas.pools or [
            Pool(
                [k for k, u in enumerate(self.units) if (u.ingredient, u.split) == (n, "train")],
                rest,
            )
            for n, (share, one) in enumerate(zip(self.shares or (), self.ingredients))
            if (rest := share % one.available_tokens)
        ]

    def limits(self, quotas: Quotas) -> dict[int, int]:
        """By unit, the draw below which a document is taken once more than the whole epochs."""
        return {unit: pool.limit for pool in quotas.pools for unit in pool.items}

    def read(self, number: int, limit: int = 0) -> Iterator[Tokens]:
        unit = self.units[number]
        n, stretch, identities = self._stretch(number)
        dataset = stretch.dataset
        if unit.start in dataset.shard_starts:  # damage must not pass into new checksums
            check_file(dataset.folder, dataset.shards[dataset.shard_starts.index(unit.start)])
        copies, keys = np.ones(len(identities), np.int64), salted(identities, self.seed)
        mixed = self.shares is not None and unit.split == "train"
        if self.shares and mixed:
            copies = self.shares[n] // self.ingredients[n].available_tokens + (
                draws_of(keys) < np.uint64(limit)
            )
        sources, rows, sizes, ids = stretch.provenance()
        trail = Trail(
            sources + self.first_sources[n],
            rows,
            stretch.numbers,
            identities,
            number,
            split=unit.split,
        )
        count = 0
        for chosen, documents in stretch.read(np.flatnonzero(copies)):
            fields = {"id": ids(chosen)} if self.reading.id_field else {}
            batch = Tokens(documents, sizes[chosen], fields, trail.take(chosen))
            for copy in _copies(batch, keys[chosen], copies[chosen]) if mixed else [batch]:
                copy.trail.number, count = count, count + 1
                yield copy
        last = Tokens.empty()
        last.trail = msgspec.structs.replace(
            trail.take(np.arange(0)),
            number=count,
            ends_unit=True,
            progress=unit.weight,
            skipped=+Counter(not_sampled=int((copies == 0).sum())),
        )
        yield last


def _copies(batch: Tokens, keys: Array, copies: Array) -> Iterator[Tokens]:
    """The n copies of a document go round the order at least 1/(2n) of it apart."""
    steps = np.uint64(KEYS - 1) // copies.astype(np.uint64)
    for copy in range(copies.max()):
        batch.keys = keys + steps * np.uint64(copy) + salted(keys, copy) % (steps >> np.uint64(1))
        wanted = copies > copy
        whole = msgspec.structs.replace(batch, trail=msgspec.structs.replace(batch.trail))
        yield whole if wanted.all() else batch.take(np.flatnonzero(wanted))


LIMITS = limit_passes(Blend.pools, Blend.draws)


def _shares(
    ingredients: list[Ingredient], weights: list[Fraction], budget: int | None, max_epochs: Fraction
) -> list[int]:
    most = [one.available_tokens * max_epochs for one in ingredients]
    largest = min(tokens / weight for tokens, weight in zip(most, weights))
    shares = [math.floor((budget or largest) * weight) for weight in weights]
    for one, share, tokens in zip(ingredients, shares, most):
        if share > tokens:
            epochs = math.ceil(100 * share / one.available_tokens) / 100
            raise UsageError(
                f"{one.name} has {one.available_tokens:,} tokens, and its share of the budget is "
                f"{share:,}. Allow repeats with --max-epochs {epochs}, or lower --max-tokens to "
                f"{math.floor(largest):,}."
            )
    return shares


def _names(folders: Sequence[str]) -> list[str]:
    """Short names for the datasets, which name no bucket."""
    names = [
        f.rpartition("/")[2] if storage.is_local(f) or f.count("/") > 2 else "dataset"
        for f in folders
    ]
    return [name if names.count(name) == 1 else f"{name}-{n}" for n, name in enumerate(names, 1)]


def _slices(ingredient: int, dataset: Dataset, size: int, salt: Any) -> Iterator[Slice]:
    for number, (start, stop) in enumerate(pairwise(dataset.index_starts)):
        count = math.ceil((stop - start) * _BYTES_A_TOKEN / size)
        for a, b in pairwise(start + (stop - start) * n // count for n in range(count + 1)):
            yield Slice(
                name=fingerprint(salt, ingredient, dataset.split, a, b),
                weight=(b - a) * _BYTES_A_TOKEN,
                ingredient=ingredient,
                split=dataset.split,
                index=number,
                start=a,
                stop=b,
            )


def make_blend(
    datasets: dict[str, Manifest],
    weights: Sequence[Fraction] | None,
    *,
    markers: int,
    seed: int,
    budget: int | None = None,
    max_epochs: Fraction = Fraction(1),
    workers: int,
) -> Blend:
    """With `weights`, a mix of the `train` splits. Other splits are carried over whole.

    The datasets must share a tokenizer. `markers` is how many the new one has around a document.
    """
    folders, manifests = list(datasets), list(datasets.values())
    names = _names(folders)
    fractions = [weight / sum(weights) for weight in weights] if weights else [Fraction(1)]
    inputs: list[Input] = []
    sources: list[Source] = []
    ingredients, first_sources = [], []
    for folder, manifest, name, fraction in zip(folders, manifests, names, fractions, strict=True):
        train = manifest.splits.get("train")
        if weights and not train:
            raise UsageError(f"{folder} has no train split to mix.")
        added = markers - sum(marker_counts(manifest))
        available = train.document_tokens + train.documents * added if train else 0
        ingredients.append(Ingredient(name, folder, manifest.job, float(fraction), available))
        prefix, replace = f"{name}/" if weights else "", msgspec.structs.replace
        first_sources.append(len(sources))
        sources += [
            replace(s, name=prefix + s.name, input=len(inputs) + s.input)
            for s in read_sources(folder)
        ]
        inputs += [replace(input, prefix=prefix + input.prefix) for input in manifest.inputs]
    shares = _shares(ingredients, fractions, budget, max_epochs) if weights else None
    identity = fingerprint(
        ingredients, shares, [[f.checksum for f in m.stored()] for m in manifests]
    )
    opened = [
        (n, Dataset(folders[n], m, split)) for n, m in enumerate(manifests) for split in m.splits
    ]
    size = unit_size(
        sum(dataset.shard_starts[-1] for _, dataset in opened) * _BYTES_A_TOKEN, workers
    )
    has_ids = any(input.reading.id_field for input in inputs)
    return Blend(
        identity=identity,
        inputs=inputs,
        sources=sources,
        splits=in_order(dataset.split for _, dataset in opened),
        units=[unit for n, dataset in opened for unit in _slices(n, dataset, size, identity)],
        reading=Reading(id_field="id" if has_ids else None),
        ingredients=ingredients,
        skipped=dict(sum((Counter(m.skipped) for m in manifests), Counter())),
        manifests=manifests,
        first_sources=first_sources,
        shares=shares,
        seed=seed,
        markers=markers,
    )
