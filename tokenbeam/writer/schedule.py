"""Which passes take a job from its parts to its manifest."""

from tokenbeam import storage
from tokenbeam.core.passes import Pass
from tokenbeam.writer import collect, rewrite
from tokenbeam.writer.cuts import CUT, MEASURE
from tokenbeam.writer.finish import WRITE
from tokenbeam.writer.job import Job
from tokenbeam.writer.plan import Plan
from tokenbeam.writer.sample import BUDGET

SMALL = 4 << 30  # bytes of text whose indexes one worker reads sooner than a stage can start


def schedule(job: Job) -> list[tuple[Pass[Job, Plan], bool]]:
    """Each pass, and whether its tasks are worth spreading over the workers."""
    origin = job.origin
    # A graph is fixed before its parts can be counted. Too few rounds only cost more requests.
    parts = sum(1 + unit.weight // (4 * collect.PART_COST + 1) for unit in origin.units)
    rounds = (rewrite.merge_rounds(parts) if origin.units else 1) * job.layout.shuffle
    merges = rewrite.merge_passes(rounds)
    large = not origin.units or origin.weight > SMALL or not storage.is_local(job.work)
    passes = [] if origin.units else [(one, True) for one in (*merges, rewrite.REKEY)]
    if job.layout.max_tokens:
        passes += [(one, large or one is BUDGET[-1]) for one in BUDGET]
    return [
        *passes,
        *((one, True) for one in merges),
        (MEASURE, large),
        (CUT, large),
        (WRITE, True),
    ]
