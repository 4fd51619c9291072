"""Passes that measure each bucket, and then decide where shards begin and end."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np

from tokenbeam.core import monitor
from tokenbeam.core.options import DEFAULT_SHARD_TOKENS
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import bounds_of
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer.buckets import Bucket, LoadedBucket
from tokenbeam.writer.job import Job
from tokenbeam.writer.packing import lay_out
from tokenbeam.writer.plan import Plan
from tokenbeam.writer.rewrite import all_buckets

# A single file is written in pieces of this size, or in as many as S3 can join.
PIECE_TOKENS = 1 << 25
_MOST_PIECES = 10_000


def _measure(job: Job, bucket: Bucket) -> int:
    monitor.report("plan")
    return int(lay_out(LoadedBucket(job, bucket).entries, job.layout)["length"].sum(dtype=np.int64))


def _measured(job: Job, plan: Plan, sizes: list[int]) -> Plan:
    buckets: dict[str, list[Bucket]] = defaultdict(list)
    for bucket, size in zip(all_buckets(job, plan), sizes, strict=True):
        if size:
            bucket.start, bucket.tokens = stream_length(buckets[bucket.split]), size
            buckets[bucket.split].append(bucket)
    return msgspec.structs.replace(plan, buckets=dict(buckets))


def stream_length(buckets: list[Bucket]) -> int:
    return buckets[-1].start + buckets[-1].tokens if buckets else 0


def _segments(job: Job, plan: Plan, split: str) -> int:
    """How many shards a split should have. With --num-shards, others take the main split's size."""
    layout, row = job.layout, job.layout.seq_len or 1
    rows = {name: stream_length(buckets) // row for name, buckets in plan.buckets.items()}
    main = "train" if "train" in rows else max(rows, key=rows.__getitem__)
    if not rows[main]:
        raise TokenbeamError(f"There are too few tokens to fill one row of --seq-len {row:,}.")
    if job.format.single_file:
        count = min(_MOST_PIECES, -(-rows[split] * row // PIECE_TOKENS))
    elif layout.num_shards:
        count = max(1, round(layout.num_shards * rows[split] / rows[main]))
    else:
        count = -(-rows[split] // max(1, (layout.shard_tokens or DEFAULT_SHARD_TOKENS) // row))
        if split == main and not layout.shard_tokens:
            count = max(count, job.format.fewest_shards(job.tokenizer.vocab_size))
    documents = sum(part.documents for part in plan.parts[split])
    return min(count, rows[split] if layout.seq_len else documents)


def _cut_tasks(job: Job, plan: Plan) -> Iterator[tuple[Bucket, list[int]]]:
    """Each bucket in which an equal share of the tokens ends, with those ends."""
    if job.layout.seq_len:  # rows are cut by arithmetic alone
        return
    for split, buckets in plan.buckets.items():
        count, total = _segments(job, plan, split), stream_length(buckets)
        targets = defaultdict(list)
        for target in (total * n // count for n in range(1, count)):
            targets[bisect.bisect_right(buckets, target, key=lambda b: b.start) - 1].append(target)
        yield from ((buckets[n], targets[n]) for n in targets)


def _nearest_ends(job: Job, task: tuple[Bucket, list[int]]) -> tuple[str, list[int]]:
    bucket, targets = task[0], np.array(task[1])
    ends = bucket.start + bounds_of(LoadedBucket(job, bucket).entries["length"])
    above = np.searchsorted(ends, targets, "right")
    low, high = ends[above - 1], ends[above]
    return bucket.split, np.where(targets - low <= high - targets, low, high).tolist()


def _cut(job: Job, plan: Plan, results: list[tuple[str, list[int]]]) -> Plan:
    cuts = {}
    for split, buckets in plan.buckets.items():
        total = stream_length(buckets)
        if row := job.layout.seq_len:
            count = _segments(job, plan, split)
            cuts[split] = [0, *(total // row * n // count * row for n in range(1, count + 1))]
        else:
            cuts[split] = sorted(
                {0, total, *(at for name, found in results if name == split for at in found)}
            )
        job.check_shard_size(max((b - a for a, b in pairwise(cuts[split])), default=0))
    return msgspec.structs.replace(plan, cuts=cuts)


MEASURE: Pass[Job, Plan] = Pass("Measure", all_buckets, _measure, _measured)
CUT: Pass[Job, Plan] = Pass("Cut", _cut_tasks, _nearest_ends, _cut)
