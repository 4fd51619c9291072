"""Uniform samples of whole documents that fit a token budget.

Each document draws a random number, and a sample is all documents that drew less than a limit, so a
smaller budget's sample lies within a larger one's. Two passes over the indexes find the limit: one
sums tokens in cells of the draws, and one sorts the cell in which the budget runs out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam.core.hashing import salted
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import Array
from tokenbeam.writer.buckets import Bucket, LoadedBucket
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import Part, read_entries
from tokenbeam.writer.plan import Plan, require_documents
from tokenbeam.writer.rewrite import rewrite

C = TypeVar("C")
Draws = Callable[[C, Any], tuple[Array, Array]]  # an item's documents: their draws and lengths
Quotas = Callable[[C, Any], list["Quota"]]  # a state's own `quotas`, or else the ones to begin with

_CELL_BITS = 14
_TASKS = 256


def draws_of(keys: Array) -> Array:
    return salted(keys, "draw")


class Quota(msgspec.Struct):
    """Items that share a budget, which must be less than their tokens."""

    items: list[Any]
    budget: int  # after the first pass, what is left of it for `cell`
    cell: int = 0
    limit: int = 0


Task = tuple[int, int, list[Any]]  # a quota's number, its cell, and some of its items


def _tasks(quotas_of: Quotas[C], context: C, state: Any) -> Iterator[Task]:
    for number, quota in enumerate(quotas_of(context, state)):
        for first in range(min(_TASKS, len(quota.items))):
            yield number, quota.cell, quota.items[first::_TASKS]


def _cells(draws: Array) -> Array:
    return (draws >> np.uint64(64 - _CELL_BITS)).astype(np.int64)


def _sum_cells(draws: Draws[C], context: C, task: Task) -> tuple[int, Array]:
    sums = np.zeros(1 << _CELL_BITS, np.int64)
    for drawn, lengths in (draws(context, item) for item in task[2]):
        np.add.at(sums, _cells(drawn), lengths.astype(np.int64))
    return task[0], sums


def _find_cell(
    quotas_of: Quotas[C], context: C, state: Any, results: list[tuple[int, Array]]
) -> Any:
    quotas = []
    for number, quota in enumerate(quotas_of(context, state)):
        totals = np.cumsum(np.sum([sums for n, sums in results if n == number], axis=0))
        cell = int(np.searchsorted(totals, quota.budget, "right"))
        quotas.append(Quota(quota.items, quota.budget - int(totals[cell - 1] if cell else 0), cell))
    return replace(state, quotas=quotas)


def _read_cell(draws: Draws[C], context: C, task: Task) -> tuple[int, Array]:
    found = []
    for drawn, lengths in (draws(context, item) for item in task[2]):
        inside = _cells(drawn) == task[1]
        found.append(np.stack([drawn[inside], lengths[inside].astype(np.uint64)], axis=1))
    return task[0], np.concatenate(found)


def _find_limit(context: object, state: Any, results: list[tuple[int, Array]]) -> Any:
    quotas = []
    for number, quota in enumerate(state.quotas):
        pairs = np.concatenate([pairs for n, pairs in results if n == number])
        drawn, lengths = pairs[np.argsort(pairs[:, 0])].T
        first_out = np.searchsorted(np.cumsum(lengths), np.uint64(quota.budget), "right")
        quotas.append(replace(quota, limit=int(drawn[first_out])))
    return replace(state, quotas=quotas)


def limit_passes(quotas_of: Quotas[C], draws: Draws[C]) -> list[Pass[C, Any]]:
    """Passes that leave the state's `quotas` with their limits set."""
    tasks = partial(_tasks, quotas_of)
    return [
        Pass("SumDraws", tasks, partial(_sum_cells, draws), partial(_find_cell, quotas_of)),
        Pass("SortDraws", tasks, partial(_read_cell, draws), _find_limit),
    ]


def part_draws(job: Job, part: Part) -> tuple[Array, Array]:
    entries = read_entries(job, part)
    return draws_of(entries["key"]), entries["length"]


def _train_quotas(job: Job, plan: Plan) -> list[Quota]:
    """The training parts, if they exceed the budget."""
    parts, budget = plan.parts["train"], job.layout.max_tokens or 0
    if plan.quotas or plan.totals["train"].tokens <= budget:
        return plan.quotas
    return [Quota(parts, budget)]


def _thin_tasks(job: Job, plan: Plan) -> list[tuple[Part, int]]:
    return [(part, quota.limit) for quota in plan.quotas for part in quota.items]


def _thin(job: Job, task: tuple[Part, int]) -> Part | None:
    part, limit = task
    bucket = Bucket(part.split, [part])
    contents = LoadedBucket(job, bucket)
    contents.keep(np.flatnonzero(draws_of(contents.entries["key"]) < np.uint64(limit)))
    kept = rewrite(job, bucket, contents, limit)
    return kept and replace(kept, order=part.order, ingredient=part.ingredient)


def _thinned(job: Job, plan: Plan, results: list[Part | None]) -> Plan:
    if not plan.quotas:
        return plan
    parts = list(filter(None, results))
    dropped = plan.totals["train"].documents - sum(part.documents for part in parts)
    ledger = plan.ledger + Ledger(skipped={"not_sampled": dropped})
    plan = replace(plan.with_train(parts), ledger=ledger, quotas=[])
    require_documents(job, plan)
    return plan


FIND_LIMIT: list[Pass[Job, Plan]] = limit_passes(_train_quotas, part_draws)
THIN: Pass[Job, Plan] = Pass("Thin", _thin_tasks, _thin, _thinned)
