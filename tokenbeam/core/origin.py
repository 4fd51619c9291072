"""What the writing half of a job needs to know of the reading half.

An origin is of one of two kinds. Files and finished datasets are cut into units, which are read in
a known order and can be resumed. A collection that a pipeline made has neither order nor units.
"""

import functools
import uuid
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam.core.ledger import sum_counts
from tokenbeam.core.manifest import Ingredient, Input, PassedOver, Source
from tokenbeam.core.options import Reading
from tokenbeam.core.ragged import Array

LARGEST_UNIT = 128 << 20


class Unit(msgspec.Struct, kw_only=True):
    """A piece of the input that one worker reads in one go."""

    name: str  # a hash, which changes with anything that would change its documents
    weight: int  # about its bytes of text
    continues: bool = False  # its lines are counted on from those of the unit before
    ingredient: int | None = None

    @property
    def key(self) -> int:
        """Its name as a number above zero, which each of its documents can carry."""
        return int(self.name[:15], 16) + 1


class Origin(msgspec.Struct, kw_only=True):
    identity: str  # changes with the documents, but not with how they are cut into units
    inputs: list[Input]
    sources: list[Source]
    splits: list[str]
    reading: Reading = msgspec.field(default_factory=Reading)
    ingredients: list[Ingredient] = []
    passed_over: list[PassedOver] = []
    notes: list[str] = []
    skipped: dict[str, int] = {}  # when the ingredients were made
    accounts_complete: bool = True  # every record that was read is written, or in `skipped`

    @property
    def units_read(self) -> Sequence[Unit]:
        """The units that its documents' provenance can name."""
        raise NotImplementedError

    def source_numbers(self, provenance: Array) -> Array:
        """Each document's place in `sources`."""
        return provenance["source"]


class UnitOrigin(Origin, kw_only=True):
    """Text files, or finished datasets."""

    units: Sequence[Unit]

    @property
    def units_read(self) -> Sequence[Unit]:
        return self.units

    @property
    def weight(self) -> int:
        return sum(unit.weight for unit in self.units)

    def check_unchanged(self) -> None:
        """Raises if an input is no longer what it was when the job began."""
        raise NotImplementedError

    def to_cover(self) -> list[str]:
        """The names of all that the units must read whole, in the order of `Coverage.number`."""
        raise NotImplementedError


class Collection(Origin, kw_only=True, dict=True):
    """Documents that a pipeline made, or that went through a step which is not tokenbeam's.

    Those that were read by a unit further up may still say so. The last source is for the others.
    """

    upstream: list[Unit]
    first_sources: list[int]  # what each of those units adds to its own numbers of sources

    @classmethod
    def of(cls, origins: Sequence[UnitOrigin], id_field: str | None = None) -> "Collection":
        inputs: list[Input] = []
        sources: list[Source] = []
        first_sources: list[int] = []
        skipped: dict[str, int] = {}
        for origin in origins:
            first_sources += [len(sources)] * len(origin.units)
            sources += [replace(one, input=len(inputs) + one.input) for one in origin.sources]
            inputs += origin.inputs
            skipped = sum_counts(skipped, origin.skipped)
        reading = Reading(id_field=id_field)
        return cls(
            identity=uuid.uuid4().hex,
            inputs=[*inputs, Input("", reading)],
            sources=[*sources, Source("(collection)", "train", 0, "", len(inputs))],
            splits=["train"],
            reading=reading,
            passed_over=[file for origin in origins for file in origin.passed_over],
            skipped=skipped,
            accounts_complete=False,
            upstream=[unit for origin in origins for unit in origin.units],
            first_sources=first_sources,
        )

    @property
    def units_read(self) -> Sequence[Unit]:
        return self.upstream

    @functools.cached_property
    def _numbers(self) -> dict[int, int]:
        return {unit.key: number for number, unit in enumerate(self.upstream)}

    def unit_numbers(self, provenance: Array) -> Array:
        """Each document's unit by its place in `upstream`, or else the place after the last."""
        keys, members = np.unique(provenance["unit"], return_inverse=True)
        numbers = [self._numbers.get(key, len(self.upstream)) for key in keys.tolist()]
        return np.array(numbers, np.int64)[members]

    def source_numbers(self, provenance: Array) -> Array:
        units = self.unit_numbers(provenance)
        numbers = np.full(len(units), len(self.sources) - 1)
        for unit in set(units.tolist()) - {len(self.upstream)}:
            numbers[units == unit] = self.first_sources[unit] + provenance["source"][units == unit]
        return numbers


def lines_before(units: Sequence[Unit], lines: dict[int, int]) -> dict[int, int | None]:
    """By a unit's key, how many lines of its file lie before it, if the earlier units have told."""
    found: dict[int, int | None] = {}
    passed: int | None = 0
    for unit in units:
        before = passed if unit.continues else 0
        found[unit.key] = before
        passed = before + lines[unit.key] if before is not None and unit.key in lines else None
    return found


def unit_size(weight: int, workers: int) -> int:
    """Small enough that workers end together, and large enough to put off a merge round."""
    count = max(2 * workers, min(16 * workers, 384))
    return min(LARGEST_UNIT, max(1 << 19, weight // count))


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: (split != "train", split != "val", split))
