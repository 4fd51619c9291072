"""Opens finished datasets, and cuts them into the units of a blend."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.blend.blend import Blend, DatasetUnit, stamp_of
from tokenbeam.blend.shares import shares_of
from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.manifest import Ingredient, Input, Manifest, Source, read_sources
from tokenbeam.core.markers import marker_counts
from tokenbeam.core.options import Reading
from tokenbeam.core.origin import in_order, unit_size
from tokenbeam.dataset.reader import Dataset, dataset_tokenizer
from tokenbeam.errors import UsageError, listed
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import covering

_BYTES_A_TOKEN = 4  # of the text that the weights of units stand for


def _names(folders: Sequence[str]) -> list[str]:
    """Short names for the datasets, which name no bucket."""
    names = []
    for folder in folders:
        is_bucket = not storage.is_local(folder) and folder.count("/") == 2
        names.append("dataset" if is_bucket else folder.rpartition("/")[2])
    return [name if names.count(name) == 1 else f"{name}-{n}" for n, name in enumerate(names, 1)]


def _units(ingredient: int, dataset: Dataset, size: int, salt: str) -> Iterator[DatasetUnit]:
    for number, (start, stop) in enumerate(pairwise(dataset.index_starts)):
        count = math.ceil((stop - start) * _BYTES_A_TOKEN / size)
        for a, b in pairwise(start + (stop - start) * n // count for n in range(count + 1)):
            yield DatasetUnit(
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
    stamps = [stamp_of(folder, manifest) for folder, manifest in datasets.items()]
    fractions = [weight / sum(weights) for weight in weights] if weights else [Fraction(1)]
    inputs: list[Input] = []
    sources: list[Source] = []
    ingredients, first_sources = [], []
    for folder, manifest, name, fraction in zip(folders, manifests, names, fractions, strict=True):
        train = manifest.splits.get("train")
        if weights and not train:
            raise UsageError(f"{folder} has no train split to mix.")
        added = markers - marker_counts(manifest.markers).total
        available = train.document_tokens + train.documents * added if train else 0
        ingredients.append(Ingredient(name, folder, manifest.job, float(fraction), available))
        prefix = f"{name}/" if weights else ""
        first_sources.append(len(sources))
        sources += [
            replace(s, name=prefix + s.name, input=len(inputs) + s.input)
            for s in read_sources(folder)
        ]
        inputs += [replace(input, prefix=prefix + input.prefix) for input in manifest.inputs]
    shares = shares_of(ingredients, fractions, budget, max_epochs) if weights else None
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
        units=[unit for n, dataset in opened for unit in _units(n, dataset, size, salt)],
        reading=Reading(id_field="id" if has_ids else None),
        ingredients=ingredients,
        skipped=Ledger.total(Ledger(skipped=m.skipped) for m in manifests).skipped,
        accounts_complete=all(manifest.accounts_complete for manifest in manifests),
        manifests=manifests,
        first_sources=first_sources,
        shares=shares,
        seed=seed,
        markers=markers,
        stamps=stamps,
    )
