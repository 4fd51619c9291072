"""Meets a mix's weights from its parts, once deduplication has shown how much is left."""

from collections.abc import Iterator
from fractions import Fraction
from typing import cast

import numpy as np
from msgspec.structs import replace

from tokenbeam.blend.blend import Blend, copy_keys
from tokenbeam.blend.shares import Share, weigh_train
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.passes import Pass
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer.buckets import Bucket, LoadedBucket
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import Part
from tokenbeam.writer.plan import Plan, require_documents
from tokenbeam.writer.rewrite import rewrite
from tokenbeam.writer.sample import Quota, limit_passes, part_draws


def _shares(job: Job, plan: Plan) -> list[Share]:
    blend, names = cast(Blend, job.origin), [one.name for one in plan.ingredients]
    shares = [
        Share(ingredient=number, split="train", target="train", available=one.tokens)
        for number, one in enumerate(plan.ingredients)
    ]
    sizes = blend.weights or [Fraction(share.available) for share in shares]
    for name, share, size in zip(names, shares, sizes):
        if size and not share.available:
            raise TokenbeamError(
                f"Every training document of {name} is a duplicate, or too long. Leave it out."
            )
    shares = [share for share in shares if share.available]
    weights = [size / sum(sizes) for size in sizes]
    weigh_train(shares, names, weights, job.layout.max_tokens, blend.max_epochs)
    return shares


def _parts(plan: Plan, share: Share) -> list[Part]:
    return [part for part in plan.parts["train"] if part.ingredient == share.ingredient]


def _quotas(job: Job, plan: Plan) -> list[Quota]:
    if plan.quotas:
        return plan.quotas
    return [Quota(_parts(plan, share), share.rest) for share in _shares(job, plan) if share.rest]


def _tasks(job: Job, plan: Plan) -> Iterator[tuple[Part, int, int]]:
    """Each part, with its whole epochs and the draw below which a document is taken once more."""
    limits = {quota.items[0].ingredient: quota.limit for quota in plan.quotas}
    for share in _shares(job, plan):
        for part in _parts(plan, share):
            yield part, share.epochs, limits.get(share.ingredient, 0)


def _repeat(job: Job, task: tuple[Part, int, int]) -> tuple[list[Part], int]:
    """A part for each copy of the documents, and how many of them are not taken at all."""
    part, epochs, limit = task
    if (epochs, limit) == (1, 0):
        return [part], 0
    bucket, written = Bucket(part.split, [part]), []
    copies = epochs + (part_draws(job, part)[0] < np.uint64(limit))
    for copy in range(copies.max()):
        loaded, wanted = LoadedBucket(job, bucket), np.flatnonzero(copies > copy)
        loaded.keep(wanted)
        loaded.entries["key"] = copy_keys(loaded.entries["key"], copies[wanted], copy)
        if new := rewrite(job, bucket, loaded, ("copy", (epochs, limit), copy)):
            written.append(replace(new, ingredient=part.ingredient))
    return written, int(np.count_nonzero(copies == 0))


def _repeated(job: Job, plan: Plan, results: list[tuple[list[Part], int]]) -> Plan:
    unused = sum(count for _, count in results)
    available = [replace(one, available_tokens=one.tokens) for one in plan.ingredients]
    plan = replace(plan, ingredients=available, quotas=[])
    plan = plan.with_train([part for parts, _ in results for part in parts])
    if unused:
        plan.ledger += Ledger(skipped={"not_sampled": unused})
    require_documents(job, plan)
    return plan


WEIGH: list[Pass[Job, Plan]] = [
    *limit_passes(_quotas, part_draws),
    Pass("Repeat", _tasks, _repeat, _repeated),
]
