"""A job's accounts: what was read, and what was left out or mended on the way."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from tokenbeam.core.manifest import Source
from tokenbeam.core.ragged import Array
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


class Removal(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A document that was removed for its likeness to a kept one, or to a benchmark's item."""

    unit: int  # these three are its provenance
    source: int
    row: int
    reason: str
    partner_file: str
    partner_row: int
    score: float
    match: str = ""  # some of the text that it shares with an item


class Coverage(msgspec.Struct, gc=False, array_like=True):
    """What one unit took of one file, or of one split of a finished dataset."""

    number: int  # of the file or the split
    spans: list[tuple[int, int]]  # in bytes or records, from its start
    end: int | None  # where it ends, if the unit could tell
    records: int


def sum_counts(*many: dict[str, int]) -> dict[str, int]:
    """In the order of their names, so that a total does not depend on which came first."""
    total: Counter[str] = Counter()
    for counts in filter(None, many):
        total.update(counts)
    return dict(sorted(total.items()))


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    """Every step accounts for what it does in one way: it adds a ledger to its batch's."""

    skipped: dict[str, int] = {}  # records left out, by reason
    bad: list[BadRecord] = []  # those of them that could not be read
    removed: list[Removal] = []  # those of them that have a partner
    losses: dict[str, int] = {}  # those that a step chose, by "SOURCE REASON"
    repaired: int = 0  # documents whose lone surrogates became U+FFFD
    spelled_special: int = 0  # documents in which a special token stayed text
    cut: int = 0  # conversations that were cut to fit in a row
    covered: list[Coverage] = []
    lines: dict[int, int] = {}  # that each unit passed, by its key

    @classmethod
    def of_loss(cls, reason: str, sources: Array) -> Ledger:
        """For documents that are left out, each given by the number of its source."""
        if not len(sources):
            return cls()
        numbers, counts = (found.tolist() for found in np.unique(sources, return_counts=True))
        losses = {f"{number} {reason}": count for number, count in zip(numbers, counts)}
        return cls(skipped={reason: len(sources)}, losses=losses)

    def losses_by_name(self, sources: Sequence[Source]) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = {}
        for key, count in self.losses.items():
            number, reason = key.split(" ")
            name = sources[int(number)].name
            found[name] = sum_counts(found.get(name, {}), {reason: count})
        return dict(sorted(found.items()))

    @classmethod
    def total(cls, ledgers: Iterable[Ledger]) -> Ledger:
        every = list(ledgers)
        return cls(
            skipped=sum_counts(*(ledger.skipped for ledger in every)),
            removed=[record for ledger in every for record in ledger.removed],
            losses=sum_counts(*(ledger.losses for ledger in every)),
            bad=[record for ledger in every for record in ledger.bad],
            repaired=sum(ledger.repaired for ledger in every),
            spelled_special=sum(ledger.spelled_special for ledger in every),
            cut=sum(ledger.cut for ledger in every),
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
