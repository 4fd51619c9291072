"""Which passes take a job from its parts to its manifest."""

from tokenbeam import storage
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.core.passes import Pass
from tokenbeam.writer import collect, rewrite
from tokenbeam.writer.cuts import CUT, MEASURE
from tokenbeam.writer.finish import WRITE
from tokenbeam.writer.job import Job
from tokenbeam.writer.plan import Plan
from tokenbeam.writer.sample import FIND_LIMIT, THIN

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
    return rewrite.merge_passes(rewrite.merge_rounds(parts))


def schedule(job: Job) -> list[tuple[Pass[Job, Plan], bool]]:
    """Each pass, and whether its tasks are worth spreading over the workers."""
    merges = [(merge, True) for merge in _merges(job)]
    if isinstance(job.origin, UnitOrigin):
        passes = []
        is_large = job.origin.weight > SMALL or not storage.is_local(job.work)
    else:
        passes = [*merges, (rewrite.REKEY, True)]
        is_large = True
    if job.layout.max_tokens:
        passes += [*((one, is_large) for one in FIND_LIMIT), (THIN, True)]
    return [*passes, *merges, (MEASURE, is_large), (CUT, is_large), (WRITE, True)]
