"""Passes that turn parts into other parts."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core import monitor
from tokenbeam.core.hashing import fingerprint, salted, scramble
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import Array, starts_run
from tokenbeam.writer.buckets import Bucket, LoadedBucket, depth_for, key_buckets, split_buckets
from tokenbeam.writer.collect import ROW_BITS
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import Part, key_order
from tokenbeam.writer.plan import Plan, lines_before_uri

FAN_IN = 512  # the most parts that a bucket is read from
# A store such as GCS starts at 5,000 reads a second, so another round costs less than more reads.
REMOTE_FAN_IN = 64


def _fan_in(job: Job) -> int:
    return FAN_IN if storage.is_local(job.work) else min(FAN_IN, REMOTE_FAN_IN)


def rewrite(
    job: Job, bucket: Bucket, contents: LoadedBucket, why: object, depth: int = 0
) -> Part | None:
    monitor.report("merge")
    if not len(contents.entries):
        return None
    return contents.write_part(fingerprint(bucket, why), depth)


def _replace_parts(job: Job, plan: Plan, results: list[Part | None]) -> Plan:
    """A split whose parts were rewritten has the new ones."""
    new = defaultdict(list)
    for part in filter(None, results):
        new[part.split].append(part)
    return msgspec.structs.replace(plan, parts=plan.parts | new)


def merge_rounds(job: Job, parts: int) -> int:
    rounds = 0
    while parts > _fan_in(job) ** (rounds + 1):
        rounds += 1
    return rounds


def _merge_tasks(rounds_left: int, job: Job, plan: Plan) -> Iterator[tuple[Bucket, int]]:
    """Groups of parts, each cut into narrower key ranges, so that every range has fewer parts."""
    for parts in plan.parts.values():
        depth = parts[0].depth
        ranges = [bucket.parts for bucket in key_buckets(parts, depth)]
        most = max(map(len, ranges))
        if most <= _fan_in(job):
            continue
        size = math.ceil(most ** (1 / (rounds_left + 1)))
        groups = [run[i : i + size] for run in ranges for i in range(0, len(run), size)]
        deeper = depth + depth_for(max(sum(part.cost for part in group) for group in groups))
        deeper = min(deeper, depth_for(sum(part.cost for part in parts)))
        for group in groups:
            yield from ((bucket, deeper) for bucket in key_buckets(group, deeper))


def _merge(job: Job, task: tuple[Bucket, int]) -> Part | None:
    bucket, depth = task
    return rewrite(job, bucket, LoadedBucket(job, bucket), "merge", depth)


def merge_passes(rounds: int) -> list[Pass[Job, Plan]]:
    return [
        Pass(f"Merge{n + 1}", functools.partial(_merge_tasks, rounds - n), _merge, _replace_parts)
        for n in range(rounds)
    ]


def all_buckets(job: Job, plan: Plan) -> Iterator[Bucket]:
    for parts in plan.parts.values():
        yield from split_buckets(parts, job.layout.shuffle)


@functools.lru_cache(1)
def _lines_before(uri: str) -> Array:
    """For each unit above a collection, and last for none. It is -1 where it is not known."""
    lines = msgspec.json.decode(storage.read_all(uri) or b"")
    return np.array([-1 if count is None else count for count in (*lines, None)], np.int64)


def _rekey(job: Job, bucket: Bucket) -> Part | None:
    """Gives documents that are sorted by content a key from the seed, the content and the copy."""
    contents = LoadedBucket(job, bucket)
    units, rows = np.divmod(contents.entries["row"], 1 << ROW_BITS)
    before = _lines_before(lines_before_uri(job))[units]
    contents.entries["row"] = np.where(before < 0, 0, before + rows)
    contents.keep(key_order(contents.entries))  # copies now go by their true rows

    keys, content = contents.entries["key"], contents.entries["content"]
    is_first = starts_run(keys) | starts_run(content)
    numbers = np.arange(len(keys))
    copies = numbers - np.maximum.accumulate(np.where(is_first, numbers, 0))
    contents.entries["key"] = salted(keys ^ scramble(copies), job.layout.seed)
    return rewrite(job, bucket, contents, "rekey")


REKEY: Pass[Job, Plan] = Pass("Rekey", all_buckets, _rekey, _replace_parts)
