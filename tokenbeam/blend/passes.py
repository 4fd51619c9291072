"""The passes over a blend's datasets that come before its units are read."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from tokenbeam.blend.blend import Blend
from tokenbeam.core.passes import Pass
from tokenbeam.dataset.shard_check import Check
from tokenbeam.dataset.verify import CHECK_SHARDS, refuse_damage
from tokenbeam.writer.sample import Quota, limit_passes


class Sampling(msgspec.Struct):
    """A quota for each share that is part of an epoch."""

    quotas: list[Quota] = []

    def limits(self) -> dict[int, int]:
        """By unit, the draw below which a document is taken once more than the whole epochs."""
        return {unit: quota.limit for quota in self.quotas for unit in quota.items}


def _quotas(blend: Blend, sampling: Sampling) -> list[Quota]:
    if sampling.quotas:
        return sampling.quotas
    quotas = []
    for number, share in enumerate(blend.shares):
        if share.rest:
            units = [n for n, unit in enumerate(blend.units) if unit.share == number]
            quotas.append(Quota(units, share.rest))
    return quotas


def _checks(blend: Blend, sampling: Sampling) -> Iterable[Check]:
    return CHECK_SHARDS.tasks(blend.datasets, None)


def _check(blend: Blend, check: Check) -> object:
    return CHECK_SHARDS.work(blend.datasets, check)


def _checked(blend: Blend, sampling: Sampling, checks: list[Check]) -> Sampling:
    refuse_damage(CHECK_SHARDS.gather(blend.datasets, None, checks))
    return sampling


# Nothing is read for use until it has been checked, or damage would pass into new checksums.
CHECK_INGREDIENTS = Pass("CheckIngredients", _checks, _check, _checked)
LIMITS = limit_passes(_quotas, Blend.draws)
