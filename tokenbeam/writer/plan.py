"""The plan that a job's passes hand from one to the next, and the first step that makes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.counts import Totals
from tokenbeam.core.ledger import Ledger, check_coverage
from tokenbeam.core.manifest import Ingredient
from tokenbeam.core.origin import Collection, UnitOrigin, lines_before
from tokenbeam.errors import AccountsError, TokenbeamError, listed
from tokenbeam.writer.buckets import Bucket
from tokenbeam.writer.collect import Summary, summary_name
from tokenbeam.writer.job import Job
from tokenbeam.writer.lists import ListFile
from tokenbeam.writer.parts import Part, part_uri
from tokenbeam.writer.resume import read_summary


class Plan(msgspec.Struct):
    ledger: Ledger
    ingredients: list[Ingredient]
    parts: dict[str, list[Part]] = {}
    totals: dict[str, Totals] = {}  # by split: what its parts hold
    rejects: list[ListFile] = []
    removed: list[ListFile] = []
    engine: str | None = None
    disposable: list[str] = []  # the parts to delete once they are no longer among `parts`
    quotas: list[Any] = []  # while a budget is applied
    buckets: dict[str, list[Bucket]] = {}
    cuts: dict[str, list[int]] = {}  # where each segment starts, and the last one ends

    def add(self, summary: Summary, row_base: int = 0, ingredient: int | None = None) -> None:
        for part in summary.parts:
            placed = replace(part, row_base=row_base, ingredient=ingredient)
            self.parts.setdefault(part.split, []).append(placed)
        for split, totals in summary.splits.items():
            self.totals.setdefault(split, Totals()).add(totals)
        self.rejects += [replace(file, row_base=row_base) for file in summary.rejects]
        self.removed += summary.removed
        self.engine = summary.engine or self.engine

    def disposable_parts(self) -> list[str]:
        return [one.name for parts in self.parts.values() for one in parts if not one.is_checkpoint]

    def with_train(self, parts: list[Part]) -> Plan:
        """The plan with these parts for training, and with the totals that they give."""
        given = [
            _totals(p for p in parts if p.ingredient == n) for n in range(len(self.ingredients))
        ]
        return replace(
            self,
            parts=self.parts | {"train": parts},
            totals=self.totals | {"train": _totals(parts)},
            ingredients=[
                replace(one, documents=totals.documents, tokens=totals.tokens)
                for one, totals in zip(self.ingredients, given)
            ],
        )


def _totals(parts: Iterable[Part]) -> Totals:
    totals = Totals()
    for part in parts:
        totals.add(Totals(documents=part.documents, tokens=part.tokens))
    return totals


def _gone(job: Job) -> TokenbeamError:
    return TokenbeamError(f"Work files in {job.work} are gone. Run the same command again.")


def require_work(job: Job, plan: Plan) -> None:
    part = next(iter(plan.parts.values()))[0]
    if storage.stat(part_uri(job, part.name)) is None:
        raise _gone(job)


def require_documents(job: Job, plan: Plan) -> None:
    if not plan.parts or ("train" in job.splits and not plan.parts.get("train")):
        reasons = listed(f"{count:,} {reason}" for reason, count in plan.ledger.skipped.items())
        raise TokenbeamError(f"There are no documents to train on. Records left out: {reasons}.")


def lines_before_uri(job: Job) -> str:
    """A collection's `lines_before`, which can be too many to hand to every task."""
    return part_uri(job, f"{job.run}-lines-before")


def _check_reading(origin: UnitOrigin, summaries: list[Summary]) -> None:
    """Every record must have been read once, and then have been kept or counted as left out."""
    origin.check_unchanged()
    names = origin.to_cover()
    if not names:
        return
    check_coverage(names, (one for summary in summaries for one in summary.ledger.covered))
    for summary in summaries:
        ledger = summary.ledger
        kept = sum(part.documents for part in summary.parts)
        if sum(one.records for one in ledger.covered) != kept + sum(ledger.skipped.values()):
            name = names[ledger.covered[0].number]
            raise AccountsError(f"some records of {name} were neither kept nor left out")


def _add_units(plan: Plan, job: Job, origin: UnitOrigin, arrived: dict[str, Summary]) -> Ledger:
    """Units that were finished by an earlier run have their summaries in the work folder."""

    def find(name: str) -> Summary:
        if summary := arrived.get(name) or read_summary(job, name):
            return summary
        raise _gone(job)

    names = [summary_name(job, unit) for unit in origin.units]
    summaries = storage.map_requests(job.work, find, names)
    _check_reading(origin, summaries)
    ledger = Ledger.total(summary.ledger for summary in summaries)
    before = lines_before(origin.units, ledger.lines)
    for unit, summary in zip(origin.units, summaries):
        plan.add(summary, before[unit.key] or 0, unit.ingredient)
        if unit.ingredient is not None and (train := summary.splits.get("train")):
            plan.ingredients[unit.ingredient].documents += train.documents
            plan.ingredients[unit.ingredient].tokens += train.tokens
    return ledger


def _add_bundles(plan: Plan, job: Job, origin: Collection, arrived: dict[str, Summary]) -> Ledger:
    for name in sorted(arrived):
        plan.add(arrived[name])
    ledger = Ledger.total(summary.ledger for summary in arrived.values())
    before = lines_before(origin.upstream, ledger.lines)
    data = msgspec.json.encode([before[unit.key] for unit in origin.upstream])
    storage.write_all(lines_before_uri(job), data, durable=False)
    return ledger


def start_plan(job: Job, summaries: Iterable[Summary]) -> Plan:
    origin, arrived = job.origin, {summary.name: summary for summary in summaries}
    plan = Plan(Ledger(skipped=origin.skipped), [replace(one) for one in origin.ingredients])
    if isinstance(origin, UnitOrigin):
        ledger = _add_units(plan, job, origin, arrived)
    else:
        ledger = _add_bundles(plan, job, cast(Collection, origin), arrived)
    plan.ledger += replace(ledger, covered=[])
    plan.disposable = plan.disposable_parts()
    require_documents(job, plan)
    return plan
