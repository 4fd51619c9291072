"""The plan that a job's passes hand from one to the next, and the first step that makes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.core.counts import Counts
from tokenbeam.core.coverage import check_coverage
from tokenbeam.core.manifest import Ingredient
from tokenbeam.errors import AccountsError, TokenbeamError, listed
from tokenbeam.writer.buckets import Bucket
from tokenbeam.writer.collect import Rejects, Summary, read_summary, summary_name
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import Part, part_uri


class Plan(msgspec.Struct):
    parts: dict[str, list[Part]]
    counts: Counts
    rejects: list[tuple[Rejects, int]]  # each with the lines before its unit
    ingredients: list[Ingredient]
    engine: str | None
    pools: list[Any] = []
    buckets: dict[str, list[Bucket]] = {}
    cuts: dict[str, list[int]] = {}  # where each segment starts, and the last one ends


def _gone(job: Job) -> TokenbeamError:
    return TokenbeamError(f"Work files in {job.work} are gone. Run the same command again.")


def require_work(job: Job, plan: Plan) -> None:
    part = next(iter(plan.parts.values()))[0]
    if storage.stat(part_uri(job, part.name)) is None:
        raise _gone(job)


def _check_reading(job: Job, summaries: list[Summary]) -> None:
    """Every record must have been read once, and then have been kept or counted as left out."""
    names = job.origin.to_cover()
    check_coverage(names, (one for summary in summaries for one in summary.covered))
    for summary in summaries if names else ():
        kept = sum(part.documents for part in summary.parts)
        records = sum(one.records for one in summary.covered)
        if records != kept + sum(summary.counts.skipped.values()):
            name = names[summary.covered[0].number]
            raise AccountsError(f"some records of {name} were neither kept nor left out")


def start_plan(job: Job, arrived: Iterable[Summary]) -> Plan:
    """Units that were finished by an earlier run have their summaries in the work folder."""
    summaries = {summary.name: summary for summary in arrived}
    units = job.origin.units
    names = [summary_name(job, n) for n in range(len(units))] or sorted(summaries)

    def find(name: str) -> Summary:
        if summary := summaries.get(name) or read_summary(job, name):
            return summary
        raise _gone(job)

    job.origin.check_unchanged()
    ingredients = [msgspec.structs.replace(one) for one in job.origin.ingredients]
    plan = Plan({}, Counts(skipped=dict(job.origin.skipped)), [], ingredients, None)
    lines = 0
    found = storage.overlapped(job.work, find, names)
    _check_reading(job, found)
    for n, summary in enumerate(found):
        lines = lines if units and units[n].continues else 0
        for part in summary.parts:
            plan.parts.setdefault(part.split, []).append(
                msgspec.structs.replace(part, row_base=lines)
            )
        plan.counts.add(summary.counts)
        plan.rejects += [(file, lines) for file in summary.rejects]
        plan.engine = summary.engine or plan.engine
        lines += summary.lines
        number = units[n].ingredient if units else None
        if number is not None and (train := summary.counts.splits.get("train")):
            ingredients[number].documents += train.documents
            ingredients[number].tokens += train.tokens
    require_documents(job, plan)
    return plan


def require_documents(job: Job, plan: Plan) -> None:
    if not plan.parts or ("train" in job.splits and not plan.parts.get("train")):
        reasons = listed(f"{count:,} {reason}" for reason, count in plan.counts.skipped.items())
        raise TokenbeamError(f"There are no documents to train on. Records left out: {reasons}.")
