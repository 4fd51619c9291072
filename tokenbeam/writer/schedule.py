"""Which passes take a job from its parts to its manifest."""

from typing import Any

from tokenbeam import storage
from tokenbeam.core.origin import Origin, UnitOrigin
from tokenbeam.core.passes import Pass
from tokenbeam.writer import collect, rewrite
from tokenbeam.writer.cuts import CUT, MEASURE
from tokenbeam.writer.finish import write_pass
from tokenbeam.writer.job import Job
from tokenbeam.writer.plan import Plan
from tokenbeam.writer.sample import FIND_LIMIT, THIN
from tokenbeam.writer.sweep import SWEEP_PARTS, SWEEP_SEARCH, TIDY

SMALL = 4 << 30  # bytes of text whose indexes one worker reads sooner than a stage can start
_BYTES_A_TOKEN = 4


def _merges(job: Job) -> list[Pass[Job, Plan]]:
    """A graph is fixed before its parts can be counted. Too few rounds only cost more requests."""
    if not job.layout.shuffle:
        return []
    if not isinstance(job.origin, UnitOrigin):
        return rewrite.merge_passes(1)
    part_bytes = _BYTES_A_TOKEN * collect.PART_COST
    parts = sum(1 + unit.weight // (part_bytes + 1) for unit in job.origin.units)
    return rewrite.merge_passes(rewrite.merge_rounds(job, parts))


def is_large(origin: Origin, folder: str) -> bool:
    """Whether even a light pass over the files in this folder is worth spreading."""
    if isinstance(origin, UnitOrigin) and storage.is_local(folder):
        return origin.weight > SMALL
    return True


def schedule(job: Job, workers: int) -> list[tuple[Pass[Job, Any], bool]]:
    """Each pass, and whether its tasks are worth spreading over the workers."""
    is_remote, large = not storage.is_local(job.work), is_large(job.origin, job.work)
    passes: list[tuple[Pass[Job, Any], bool]] = []

    def add_rewrites(*rewrites: Pass[Job, Plan]) -> None:
        for one in rewrites:
            passes.extend([(one, True), (SWEEP_PARTS, is_remote)])

    if job.choosing.dedup:
        passes.append((SWEEP_SEARCH, is_remote))
    if not isinstance(job.origin, UnitOrigin):
        add_rewrites(*_merges(job), rewrite.REKEY)
    if job.layout.max_tokens:
        passes += [(one, large) for one in FIND_LIMIT]
        add_rewrites(THIN)
    add_rewrites(*_merges(job))
    passes += [(MEASURE, large), (CUT, large)]
    return [*passes, (write_pass(workers), True), (TIDY, is_remote)]
