"""Finished datasets cut into units, and the reading of one unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.blend.shares import Share, markers_around
from tokenbeam.core.batches import Position, Tokens, provenance
from tokenbeam.core.hashing import KEYS, fingerprint, hash_text, salted, scramble
from tokenbeam.core.ledger import Coverage, Ledger
from tokenbeam.core.manifest import MANIFEST, Manifest
from tokenbeam.core.origin import Unit, UnitOrigin
from tokenbeam.core.ragged import Array
from tokenbeam.dataset.reader import Dataset
from tokenbeam.dataset.unpack import DocumentRange
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer.sample import draws_of


class DatasetUnit(Unit, kw_only=True):
    """The documents that start between two token positions, all in one index file."""

    share: int
    index: int
    start: int
    stop: int


class Blend(UnitOrigin, kw_only=True):
    units: Sequence[DatasetUnit]
    manifests: list[Manifest]
    first_sources: list[int]
    shares: list[Share]
    # If so, `train` is read whole, and `weights` and `max_epochs` are applied to its parts.
    weighs_later: bool = False
    weights: list[Fraction] | None = None
    max_epochs: Fraction = Fraction(1)
    seed: int = 0
    markers: int = 0
    stamps: list[str]  # of each ingredient's files

    @property
    def datasets(self) -> dict[str, Manifest]:
        return {one.folder: manifest for one, manifest in zip(self.ingredients, self.manifests)}

    def check_unchanged(self) -> None:
        for (folder, manifest), stamp in zip(self.datasets.items(), self.stamps):
            if stamp_of(folder, manifest) != stamp:
                raise TokenbeamError(f"{folder} changed while the job ran.")

    def to_cover(self) -> list[str]:
        return [f"{one.split} of {self.ingredients[one.ingredient].folder}" for one in self.shares]

    def _documents(self, number: int) -> tuple[int, DocumentRange, Array]:
        """A unit's ingredient, its documents, and their identities."""
        unit = self.units[number]
        n, split = self.shares[unit.share].ingredient, self.shares[unit.share].split
        dataset = Dataset(self.ingredients[n].folder, self.manifests[n], split, mapped=False)
        documents = DocumentRange(dataset, unit.index, unit.start, unit.stop)
        return n, documents, scramble(documents.numbers) ^ np.uint64(hash_text(f"{n} {split}"))

    def draws(self, number: int) -> tuple[Array, Array]:
        ingredient, documents, identities = self._documents(number)
        markers = markers_around(self.manifests[ingredient], self.markers)
        return draws_of(salted(identities, self.seed)), documents.lengths + markers

    def read(self, number: int, limit: int = 0) -> Iterator[Tokens]:
        """In a mix, a document whose draw is below `limit` is taken once more than the others."""
        unit = self.units[number]
        ingredient, documents, identities = self._documents(number)
        keys = salted(identities, self.seed)
        share = self.shares[unit.share]
        is_whole = share.tokens is None
        copies = np.full(len(identities), share.epochs, np.int64)
        if not is_whole:
            copies += draws_of(keys) < np.uint64(limit)
        sources, rows, sizes, document_ids = documents.provenance()
        table = provenance(
            len(identities),
            unit=unit.key,
            source=sources + self.first_sources[ingredient],
            row=rows,
            place=documents.numbers,
            identity=identities,
        )
        count = 0
        for chosen, ids, mask in documents.read(np.flatnonzero(copies)):
            batch = Tokens(
                ids=ids,
                mask=mask,
                text_bytes=sizes[chosen],
                fields={"id": document_ids(chosen)} if self.reading.id_field else {},
                provenance=table[chosen],
                split=share.target,
            )
            batches = [batch] if is_whole else _copies(batch, keys[chosen], copies[chosen])
            for copy in batches:
                yield replace(copy, position=Position(unit=number, number=count))
                count += 1
        end = Position(unit=number, number=count, progress=unit.weight, ends_unit=True)
        ledger = self._ledger(unit.share, documents, copies)
        yield replace(Tokens.empty(), split=share.target, position=end, ledger=ledger)

    def _ledger(self, share: int, documents: DocumentRange, copies: Array) -> Ledger:
        dataset, numbers = documents.dataset, documents.numbers
        # What the weighted `val` goes without is not left out, since `val_NAME` has it.
        unused = int((copies == 0).sum()) if dataset.split == "train" else 0
        covered = Coverage(
            number=share,
            spans=[(int(numbers[0]), int(numbers[-1]) + 1)] if len(numbers) else [],
            end=len(dataset),
            records=int(copies.sum()) + unused,
        )
        return Ledger(skipped={"not_sampled": unused} if unused else {}, covered=[covered])


def copy_keys(keys: Array, copies: Array, copy: int) -> Array:
    """The n copies of a document go round the order at least 1/(2n) of it apart."""
    steps = np.uint64(KEYS - 1) // copies.astype(np.uint64)
    jitter = salted(keys, copy) % (steps >> np.uint64(1))
    return np.asarray(keys + steps * np.uint64(copy) + jitter)


def _copies(batch: Tokens, keys: Array, copies: Array) -> Iterator[Tokens]:
    for copy in range(copies.max()):
        placed = replace(batch, keys=copy_keys(keys, copies, copy))
        wanted = copies > copy
        yield placed if wanted.all() else placed.take(np.flatnonzero(wanted))


def stamp_of(folder: str, manifest: Manifest) -> str:
    """Changes whenever one of a dataset's files is written, even if it is then put right again."""
    files = storage.walk(folder, 2)
    paths = [MANIFEST, *(file.path for file in manifest.stored())]
    return fingerprint([files.get(path) for path in paths])
