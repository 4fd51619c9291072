"""Opens finished datasets, and cuts them into the units of a blend."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.blend.blend import Blend, DatasetUnit, stamp_of
from tokenbeam.blend.shares import Share, held_out_sets, weigh_train, weigh_val, whole_shares
from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.manifest import Ingredient, Input, Manifest, Source, read_sources
from tokenbeam.core.options import Reading
from tokenbeam.core.origin import in_order, unit_size
from tokenbeam.corpus.matching.splits import our_name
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


def _units(
    number: int, share: Share, dataset: Dataset, size: int, salt: str
) -> Iterator[DatasetUnit]:
    for index, (start, stop) in enumerate(pairwise(dataset.index_starts)):
        count = math.ceil((stop - start) * _BYTES_A_TOKEN / size)
        for a, b in pairwise(start + (stop - start) * n // count for n in range(count + 1)):
            yield DatasetUnit(
                name=fingerprint(salt, number, a, b),
                weight=(b - a) * _BYTES_A_TOKEN,
                ingredient=share.ingredient,
                share=number,
                index=index,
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
    for folder, manifest in datasets.items():
        if manifest.options.train_on:  # the template that its conversations were made with
            return replace(shared, chat_template=dataset_tokenizer(folder, manifest).chat_template)
    return shared


def _blend(
    datasets: dict[str, Manifest],
    ingredients: list[Ingredient],
    shares: list[Share],
    *,
    is_mix: bool,
    markers: int,
    seed: int,
    workers: int,
) -> Blend:
    folders, manifests = list(datasets), list(datasets.values())
    stamps = [stamp_of(folder, manifest) for folder, manifest in datasets.items()]
    inputs: list[Input] = []
    sources: list[Source] = []
    first_sources = []
    for ingredient, manifest in zip(ingredients, manifests):
        prefix = f"{ingredient.name}/" if is_mix else ""
        first_sources.append(len(sources))
        for source in read_sources(ingredient.folder):
            name, input = prefix + source.name, len(inputs) + source.input
            sources.append(replace(source, name=name, input=input))
        inputs += [replace(input, prefix=prefix + input.prefix) for input in manifest.inputs]

    identity = fingerprint(ingredients, shares, manifests)
    salt = fingerprint(identity, stamps)
    size = unit_size(sum(share.available for share in shares) * _BYTES_A_TOKEN, workers)
    units: list[DatasetUnit] = []
    for number, share in enumerate(shares):
        dataset = Dataset(folders[share.ingredient], manifests[share.ingredient], share.split)
        units += _units(number, share, dataset, size, salt)
    has_ids = any(input.reading.id_field for input in inputs)
    return Blend(
        identity=identity,
        inputs=inputs,
        sources=sources,
        splits=in_order(share.target for share in shares),
        units=units,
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


def open_whole(
    folder: str, manifest: Manifest, *, split: str | None = None, markers: int = 0, workers: int
) -> Blend:
    """One dataset, or one split of it. `markers` is how many the new one has around a document."""
    shares = whole_shares(0, manifest, markers)
    available = sum(share.available for share in shares if share.split == "train")
    if split is not None:
        name = split if split in manifest.splits else our_name(split)
        shares = [share for share in shares if share.split == name]
        if not shares:
            raise UsageError(f"{folder} has no split {split}. It has: {listed(manifest.splits)}.")
    ingredient = Ingredient(_names([folder])[0], folder, manifest.job, 1.0, available)
    datasets = {folder: manifest}
    return _blend(
        datasets, [ingredient], shares, is_mix=False, markers=markers, seed=0, workers=workers
    )


def make_mix(
    datasets: dict[str, Manifest],
    weights: Sequence[Fraction] | None,
    *,
    markers: int,
    seed: int,
    budget: int | None = None,
    max_epochs: Fraction = Fraction(1),
    weighs_later: bool = False,
    workers: int,
) -> Blend:
    """`train` and `val` get the weights. Without any, every dataset is taken whole."""
    names = _names(list(datasets))
    for folder, manifest in datasets.items():
        if "train" not in manifest.splits:
            raise UsageError(f"{folder} has no train split to mix.")
    shares = [s for n, m in enumerate(datasets.values()) for s in whole_shares(n, m, markers)]
    train = [share for share in shares if share.split == "train"]
    val = [share for share in shares if share.split == "val"]
    sizes = weights or [Fraction(share.available) for share in train]
    fractions = [size / sum(sizes) for size in sizes]
    if not weighs_later:
        weigh_train(train, names, fractions, budget, max_epochs)
    if weights and val:
        weigh_val(val, fractions)
    if len(datasets) > 1:
        shares = held_out_sets(shares, names)
    ingredients = [
        Ingredient(name, folder, m.job, float(fraction), share.available, is_whole=not weights)
        for name, (folder, m), fraction, share in zip(names, datasets.items(), fractions, train)
    ]
    blend = _blend(
        datasets, ingredients, shares, is_mix=True, markers=markers, seed=seed, workers=workers
    )
    if weighs_later:
        blend.weighs_later, blend.max_epochs = True, max_epochs
        blend.weights = fractions if weights else None
        blend.identity = fingerprint(blend.identity, str(max_epochs))
    for name, manifest in zip(names, datasets.values()):
        if val and "val" not in manifest.splits:
            blend.notes.append(f"{name} has no val split, so val stands for the others alone.")
    return blend
