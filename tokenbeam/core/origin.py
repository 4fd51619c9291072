"""What the writing half of a job needs to know of the reading half."""

from collections.abc import Iterable, Sequence

import msgspec

from tokenbeam.core.manifest import Ingredient, Input, PassedOver, Source
from tokenbeam.core.options import Reading

LARGEST_UNIT = 128 << 20


class UnitInfo(msgspec.Struct, kw_only=True):
    """A piece of the input that one worker reads in one go."""

    name: str  # changes with anything that would change its documents
    weight: int  # about its bytes of text
    continues: bool = False  # its lines are counted on from those of the unit before
    ingredient: int | None = None


class Origin(msgspec.Struct, kw_only=True):
    """Text files, finished datasets or, with no units, a collection made in a pipeline."""

    identity: str  # changes with the documents, but not with how they are cut into units
    inputs: list[Input]
    sources: list[Source]
    splits: list[str]
    units: Sequence[UnitInfo] = ()
    reading: Reading = msgspec.field(default_factory=Reading)
    ingredients: list[Ingredient] = []
    passed_over: list[PassedOver] = []
    notes: list[str] = []
    skipped: dict[str, int] = {}  # when the ingredients were made

    @property
    def weight(self) -> int:
        return sum(unit.weight for unit in self.units)

    def check_unchanged(self) -> None:
        """Raises if an input is no longer what it was when the job began."""

    def to_cover(self) -> list[str]:
        """The names of all that the units must read whole, in the order of `Coverage.number`."""
        return []


def unit_size(weight: int, workers: int) -> int:
    """Small enough that workers end together, and large enough to put off a merge round."""
    count = max(2 * workers, min(16 * workers, 384))
    return min(LARGEST_UNIT, max(1 << 19, weight // count))


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: (split != "train", split != "val", split))
