"""A job's accounts: what was read, and what was left out or mended on the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from tokenbeam.errors import AccountsError, TokenbeamError


class BadRecord(msgspec.Struct, frozen=True):
    """A record that could not become a document.

    `row` counts lines or records from 1. It is None in the middle of a large JSON Lines file until
    the lines before are counted; `offset`, in bytes, is always known for JSON Lines.
    """

    file: str
    row: int | None
    offset: int | None
    reason: str
    detail: str

    def error(self, row_word: str = "record") -> TokenbeamError:
        places = [self.file] if self.file else []
        if self.row:
            places.append(f"{row_word} {self.row:,}")
        elif self.offset:
            places.append(f"byte {self.offset:,}")
        advice = "To leave out and list such records, pass --on-bad-record skip."
        if self.reason == "too_large":
            advice = f"Raise --max-document-bytes to read it. {advice}"
        return TokenbeamError(f"{', '.join(places)}: {self.detail}. {advice}")


class Coverage(msgspec.Struct, gc=False, array_like=True):
    """What one unit took of one file, or of one split of a finished dataset."""

    number: int  # of the file or the split
    spans: list[tuple[int, int]]  # in bytes or records, from its start
    end: int | None  # where it ends, if the unit could tell
    records: int


def sum_counts(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    """In the order of their names, so that a total does not depend on which came first."""
    if not second:
        return first
    names = sorted(first.keys() | second.keys())
    return {name: first.get(name, 0) + second.get(name, 0) for name in names}


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    """Every step accounts for what it does in one way: it adds a ledger to its batch's."""

    skipped: dict[str, int] = {}  # records left out, by reason
    bad: list[BadRecord] = []  # those of them that could not be read
    repaired: int = 0  # documents whose lone surrogates became U+FFFD
    spelled_special: int = 0  # documents in which a special token stayed text
    covered: list[Coverage] = []
    lines: dict[int, int] = {}  # that each unit passed, by its key

    @classmethod
    def total(cls, ledgers: Iterable[Ledger]) -> Ledger:
        every = list(ledgers)
        skipped: dict[str, int] = {}
        for ledger in every:
            skipped = sum_counts(skipped, ledger.skipped)
        return cls(
            skipped=skipped,
            bad=[record for ledger in every for record in ledger.bad],
            repaired=sum(ledger.repaired for ledger in every),
            spelled_special=sum(ledger.spelled_special for ledger in every),
            covered=[one for ledger in every for one in ledger.covered],
            lines={key: lines for ledger in every for key, lines in ledger.lines.items()},
        )

    def __bool__(self) -> bool:
        return any(msgspec.structs.astuple(self))

    def __add__(self, other: Ledger) -> Ledger:
        return Ledger.total([self, other]) if self and other else self or other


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
