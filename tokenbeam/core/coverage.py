"""Evidence that a job read all of its input exactly once, and the arithmetic that checks it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from tokenbeam.errors import AccountsError


class Coverage(msgspec.Struct, gc=False, array_like=True):
    """What one unit took of one file, or of one split of a finished dataset."""

    number: int  # of the file or the split
    spans: list[tuple[int, int]]  # in bytes or records, from its start
    end: int | None  # where it ends, if the unit could tell
    records: int


def check_coverage(names: Sequence[str], found: Iterable[Coverage]) -> None:
    """The spans of each named file must lead from its start to its end, with no gap or overlap."""
    spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    ends: defaultdict[int, set[int | None]] = defaultdict(set)
    for one in found:
        spans[one.number] += one.spans
        ends[one.number].add(one.end)
    for number, name in enumerate(names):
        position = 0
        for start, stop in sorted(spans[number]):
            if start != position:
                raise AccountsError(f"some of {name} was read twice, or not at all")
            position = stop
        if ends[number] - {None} != {position}:
            raise AccountsError(f"{name} was not read to its end")
