"""Finished datasets as the input of a job: one to convert, or several to mix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.batches import Tokens, Trail
from tokenbeam.core.coverage import Coverage
from tokenbeam.core.hashing import KEYS, fingerprint, hash_text, salted, scramble
from tokenbeam.core.manifest import MANIFEST, Ingredient, Input, Manifest, Source, read_sources
from tokenbeam.core.options import Reading
from tokenbeam.core.origin import Origin, UnitInfo, in_order, unit_size
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import Array
from tokenbeam.dataset.reader import Dataset, dataset_tokenizer
from tokenbeam.dataset.unpack import Stretch, marker_counts
from tokenbeam.dataset.verify import CHECK_SHARDS, Check, refuse_damage
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import covering
from tokenbeam.writer.sample import Pool, draws_of, limit_passes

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
    stamps: list[str]  # of each ingredient's files

    @property
    def datasets(self) -> dict[str, Manifest]:
        return {one.folder: manifest for one, manifest in zip(self.ingredients, self.manifests)}

    def check_unchanged(self) -> None:
        for (folder, manifest), stamp in zip(self.datasets.items(), self.stamps):
            if _stamp(folder, manifest) != stamp:
                raise TokenbeamError(f"{folder} changed while the job ran.")

    def to_cover(self) -> list[str]:
        return [f"{split} of {folder}" for folder, m in self.datasets.items() for split in m.splits]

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
        numbers = stretch.numbers
        covered = Coverage(
            self.to_cover().index(f"{unit.split} of {dataset.folder}"),
            [(int(numbers[0]), int(numbers[-1]) + 1)] if len(numbers) else [],
            len(dataset),
            records=int(np.maximum(copies, 1).sum()),
        )
        last = Tokens.empty()
        last.trail = msgspec.structs.replace(
            trail.take(np.arange(0)),
            number=count,
            ends_unit=True,
            covered=[covered],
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


def _stamp(folder: str, manifest: Manifest) -> str:
    """Changes whenever one of a dataset's files is written, even if it is then put right again."""
    files = storage.walk(folder, 2)
    paths = [MANIFEST, *(file.path for file in manifest.stored())]
    return fingerprint([files.get(path) for path in paths])


def _checks(blend: Blend, quotas: Quotas) -> Iterable[Check]:
    return CHECK_SHARDS.tasks(blend.datasets, None)


def _check(blend: Blend, check: Check) -> object:
    return CHECK_SHARDS.work(blend.datasets, check)


def _checked(blend: Blend, quotas: Quotas, checks: list[Check]) -> Quotas:
    refuse_damage(CHECK_SHARDS.gather(blend.datasets, None, checks))
    return quotas


# Nothing is read for use until it has been checked, or damage would pass into new checksums.
CHECK_INGREDIENTS = Pass("CheckIngredients", _checks, _check, _checked)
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


def shared_tokenizer(datasets: dict[str, Manifest]) -> FrozenTokenizer:
    """The datasets' tokenizer that gives every id of theirs the token that it stood for."""
    by_hash = {m.tokenizer.sha256: (folder, m) for folder, m in reversed(datasets.items())}
    shared, *others = (dataset_tokenizer(*dataset) for dataset in reversed(by_hash.values()))
    for other in others:
        if (both := covering(shared, other)) is None:
            each = (
                f"{f} has {m.tokenizer.name} ({sha256[:8]})" for sha256, (f, m) in by_hash.items()
            )
            raise UsageError(f"Datasets of different tokenizers cannot be mixed: {listed(each)}.")
        shared = both
    return shared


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
    stamps = [_stamp(folder, manifest) for folder, manifest in datasets.items()]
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
    identity = fingerprint(ingredients, shares, manifests)
    opened = [
        (n, Dataset(folders[n], m, split)) for n, m in enumerate(manifests) for split in m.splits
    ]
    size = unit_size(
        sum(dataset.shard_starts[-1] for _, dataset in opened) * _BYTES_A_TOKEN, workers
    )
    salt = fingerprint(identity, stamps)
    has_ids = any(input.reading.id_field for input in inputs)
    return Blend(
        identity=identity,
        inputs=inputs,
        sources=sources,
        splits=in_order(dataset.split for _, dataset in opened),
        units=[unit for n, dataset in opened for unit in _slices(n, dataset, size, salt)],
        reading=Reading(id_field="id" if has_ids else None),
        ingredients=ingredients,
        skipped=dict(sum((Counter(m.skipped) for m in manifests), Counter())),
        manifests=manifests,
        first_sources=first_sources,
        shares=shares,
        seed=seed,
        markers=markers,
        stamps=stamps,
    )
