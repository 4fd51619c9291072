"""The plan that a job's passes hand from one to the next, and the first step that makes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.counts import Counts
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.manifest import Ingredient
from tokenbeam.shuffle.buckets import Bucket
from tokenbeam.shuffle.collect import Summary, read_summary, summary_name
from tokenbeam.shuffle.job import Job
from tokenbeam.shuffle.parts import Part


class Plan(msgspec.Struct):
    parts: dict[str, list[Part]]
    counts: Counts
    rejects: list[tuple[storage.File, int]]  # each with the lines before its unit
    ingredients: list[Ingredient]
    engine: str | None
    pools: list[Any] = []
    buckets: dict[str, list[Bucket]] = {}
    cuts: dict[str, list[int]] = {}  # where each segment starts, and the last one ends


def start_plan(job: Job, arrived: Iterable[Summary]) -> Plan:
    """Units that were finished by an earlier run have their summaries in the work folder."""
    summaries = {summary.name: summary for summary in arrived}
    units = job.origin.units
    names = [summary_name(job, n) for n in range(len(units))] or sorted(summaries)

    def find(name: str) -> Summary:
        if summary := summaries.get(name) or read_summary(job, name):
            return summary
        raise TokenbeamError(f"Work files in {job.work} are gone. Run the same command again.")

    job.origin.check_unchanged()
    ingredients = [msgspec.structs.replace(one) for one in job.origin.ingredients]
    plan = Plan({}, Counts(skipped=dict(job.origin.skipped)), [], ingredients, None)
    lines = 0
    for n, summary in enumerate(storage.overlapped(job.work, find, names)):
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
