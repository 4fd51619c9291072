"""Uniform samples of whole documents that fit a token budget.

Each document draws a random number, and a sample is all documents that drew less than a limit, so a
smaller budget's sample lies within a larger one's. Two passes over the indexes find the limit: one
sums tokens in cells of the draws, and one sorts the cell in which the budget runs out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from tokenbeam.core.counts import Totals
from tokenbeam.core.hashing import salted
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import Array
from tokenbeam.writer.buckets import Bucket, Contents
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import Part, read_entries
from tokenbeam.writer.plan import Plan, require_documents
from tokenbeam.writer.rewrite import rewrite

C = TypeVar("C")
Draws = Callable[[C, Any], tuple[Array, Array]]  # an item's documents: their draws and lengths
Pools = Callable[[C, Any], list["Pool"]]  # a state's own `pools`, or else the ones to begin with

_CELL_BITS = 14
_TASKS = 256


def draws_of(keys: Array) -> Array:
    return salted(keys, "draw")


class Pool(msgspec.Struct):
    """Items that share a budget, which must be less than their tokens."""

    items: list[Any]
    budget: int  # after the first pass, what is left of it for `cell`
    cell: int = 0
    limit: int = 0


Task = tuple[int, int, list[Any]]  # a pool's number, its cell, and some of its items


def _tasks(pools_of: Pools[C], context: C, state: Any) -> Iterator[Task]:
    for number, pool in enumerate(pools_of(context, state)):
        for first in range(min(_TASKS, len(pool.items))):
            yield number, pool.cell, pool.items[first::_TASKS]


def _cells(draws: Array) -> Array:
    return (draws >> np.uint64(64 - _CELL_BITS)).astype(np.int64)


def _sum_cells(draws: Draws[C], context: C, task: Task) -> tuple[int, Array]:
    sums = np.zeros(1 << _CELL_BITS, np.int64)
    for drawn, lengths in (draws(context, item) for item in task[2]):
        np.add.at(sums, _cells(drawn), lengths.astype(np.int64))
    return task[0], sums


def _find_cell(pools_of: Pools[C], context: C, state: Any, results: list[tuple[int, Array]]) -> Any:
    pools = []
    for number, pool in enumerate(pools_of(context, state)):
        totals = np.cumsum(np.sum([sums for n, sums in results if n == number], axis=0))
        cell = int(np.searchsorted(totals, pool.budget, "right"))
        pools.append(Pool(pool.items, pool.budget - int(totals[cell - 1] if cell else 0), cell))
    return msgspec.structs.replace(state, pools=pools)


def _read_cell(draws: Draws[C], context: C, task: Task) -> tuple[int, Array]:
    found = []
    for drawn, lengths in (draws(context, item) for item in task[2]):
        inside = _cells(drawn) == task[1]
        found.append(np.stack([drawn[inside], lengths[inside].astype(np.uint64)], axis=1))
    return task[0], np.concatenate(found)


def _find_limit(context: object, state: Any, results: list[tuple[int, Array]]) -> Any:
    pools = []
    for number, pool in enumerate(state.pools):
        pairs = np.concatenate([pairs for n, pairs in results if n == number])
        drawn, lengths = pairs[np.argsort(pairs[:, 0])].T
        first_out = np.searchsorted(np.cumsum(lengths), np.uint64(pool.budget), "right")
        pools.append(msgspec.structs.replace(pool, limit=int(drawn[first_out])))
    return msgspec.structs.replace(state, pools=pools)


def limit_passes(pools_of: Pools[C], draws: Draws[C]) -> list[Pass[C, Any]]:
    """Passes that leave the state's `pools` with their limits set."""
    tasks = partial(_tasks, pools_of)
    return [
        Pass("SumDraws", tasks, partial(_sum_cells, draws), partial(_find_cell, pools_of)),
        Pass("SortDraws", tasks, partial(_read_cell, draws), _find_limit),
    ]


def _part_draws(job: Job, part: Part) -> tuple[Array, Array]:
    entries = read_entries(job, part)
    return draws_of(entries["key"]), entries["length"]


def _train_pools(job: Job, plan: Plan) -> list[Pool]:
    """The training parts, if they exceed the budget."""
    parts, budget = plan.parts["train"], job.layout.max_tokens or 0
    return plan.pools or [Pool(parts, budget)] * (sum(part.tokens for part in parts) > budget)


def _thin_tasks(job: Job, plan: Plan) -> list[tuple[Part, int]]:
    return [(part, pool.limit) for pool in plan.pools for part in pool.items]


def _thin(job: Job, task: tuple[Part, int]) -> Part | None:
    part, limit = task
    bucket = Bucket(part.split, [part])
    contents = Contents(job, bucket)
    contents.keep(np.flatnonzero(draws_of(contents.entries["key"]) < np.uint64(limit)))
    kept = rewrite(job, bucket, contents, limit)
    return kept and msgspec.structs.replace(kept, order=part.order)


def _thinned(job: Job, plan: Plan, results: list[Part | None]) -> Plan:
    if not plan.pools:
        return plan
    parts = list(filter(None, results))
    documents = sum(part.documents for part in parts)
    dropped = Counter(not_sampled=sum(part.documents for part in plan.parts["train"]) - documents)
    taken = {"documents": documents, "tokens": sum(part.tokens for part in parts)}
    plan = msgspec.structs.replace(
        plan,
        parts=plan.parts | {"train": parts},
        counts=msgspec.structs.replace(
            plan.counts,
            splits=plan.counts.splits | {"train": Totals(**taken)},
            skipped=dict(Counter(plan.counts.skipped) + dropped),
        ),
        ingredients=[msgspec.structs.replace(one, **taken) for one in plan.ingredients],
        pools=[],
    )
    require_documents(job, plan)
    return plan


BUDGET: list[Pass[Job, Plan]] = [
    *limit_passes(_train_pools, _part_draws),
    Pass("Thin", _thin_tasks, _thin, _thinned),
]
