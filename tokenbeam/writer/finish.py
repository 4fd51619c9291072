"""The last pass: claim the folder, write the shards, and then the manifest."""

import bisect
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise

import msgspec

from tokenbeam import storage
from tokenbeam.core import monitor
from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.manifest import (
    REJECTS,
    REMOVED,
    SOURCES,
    Manifest,
    Shard,
    Split,
    Stored,
    find_manifest,
)
from tokenbeam.core.origin import in_order, lines_before
from tokenbeam.core.passes import Pass
from tokenbeam.dataset import ownership
from tokenbeam.dataset.checksums import check_file
from tokenbeam.dataset.paths import split_paths
from tokenbeam.errors import AccountsError, TokenbeamError
from tokenbeam.writer import output
from tokenbeam.writer.buckets import Bucket
from tokenbeam.writer.cuts import stream_length
from tokenbeam.writer.describe import make_manifest
from tokenbeam.writer.job import Job
from tokenbeam.writer.lists import rejects_lines, removed_lines
from tokenbeam.writer.plan import Plan, require_work
from tokenbeam.writer.shards import Segment, ShardWriter, Written

Task = tuple[list[Segment], list[Bucket]]


def _segments(job: Job, plan: Plan, split: str) -> list[Segment]:
    cuts, total = plan.cuts[split], stream_length(plan.buckets[split])
    count = len(cuts) - 1
    ranges: dict[int | None, tuple[int, int]] = dict(enumerate(pairwise(cuts)))
    if cuts[-1] < total:
        ranges[None] = (cuts[-1], total)
    contents = fingerprint(job.id, job.parts_id, plan.parts[split], cuts)
    return [
        Segment(split, number, count, start, stop, fingerprint(contents, number))
        for number, (start, stop) in ranges.items()
    ]


def _split_tasks(segments: list[Segment], buckets: list[Bucket], workers: int) -> Iterator[Task]:
    """Segments that start in one bucket share a task, unless that would leave workers idle."""
    starts = [bucket.start for bucket in buckets]
    groups = defaultdict(list)
    for number, segment in enumerate(segments):
        first_bucket = bisect.bisect_right(starts, segment.start) - 1
        groups[first_bucket, number * workers // len(segments)].append(segment)
    for (first_bucket, _), group in groups.items():
        yield group, buckets[first_bucket : bisect.bisect_left(starts, group[-1].stop)]


def _tasks(workers: int, job: Job, plan: Plan) -> Iterator[Task]:
    segments = {split: _segments(job, plan, split) for split in plan.cuts}
    names = set(ownership.FIXED)
    for split, found in segments.items():
        names.update(split_paths(job.layout, split, found[0].count, found[-1].number is None))
    # An attempt that outlives its job must not take the finished folder over again.
    require_work(job, plan)
    output.claim(job, names)
    monitor.report("write", total=sum(map(stream_length, plan.buckets.values())))
    for split, buckets in plan.buckets.items():
        yield from _split_tasks(segments[split], buckets, workers)


def _kept(job: Job, segment: Segment) -> Written | None:
    """What an earlier run wrote, if every byte of it is still there."""
    with contextlib.suppress(msgspec.DecodeError, TokenbeamError):
        written = msgspec.json.decode(storage.read_all(segment.receipt(job)) or b"", type=Written)
        shard = written.shard
        if job.format.single_file and segment.number is not None:
            shard = msgspec.structs.replace(shard, path=segment.piece)
        for file in (shard, *shard.indexes, *shard.sidecars, *shard.masks):
            check_file(job.output, file)
        return written
    return None


def _write(job: Job, task: Task) -> list[Written]:
    segments, buckets = task
    writer, results = ShardWriter(job, segments, buckets), []
    for segment in segments:
        if written := _kept(job, segment):
            monitor.report("write", written.shard.tokens)
        try:
            results.append(written or storage.retry(writer.write, segment))
        except FileNotFoundError:
            output.check_claim(job)  # which would explain it
            raise
    return results


def _join(job: Job, segments: list[Segment], pieces: list[Written]) -> Shard:
    digest, shards = storage.Digest(), [piece.shard for piece in pieces]
    for piece in pieces:
        digest.extend(storage.Digest(piece.shard.bytes, piece.crc))
    whole = Shard(
        shards[0].path,
        digest.size,
        digest.checksum,
        documents=sum(shard.documents for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        indexes=[index for shard in shards for index in shard.indexes],
        masks=[mask for shard in shards for mask in shard.masks],
    )
    uris = [f"{job.output}/{segment.piece}" for segment in segments]
    output.join(job, whole, [storage.File(uri, shard.bytes) for uri, shard in zip(uris, shards)])
    return whole


def _check_stream(plan: Plan, segments: list[Segment], written: list[Written]) -> None:
    """What went into a split's shards must be what was counted when it was read."""
    split = segments[0].split
    counted = plan.totals[split]
    expected = (
        [segment.stop - segment.start for segment in segments],
        counted.documents,
        counted.tokens,
        sum(part.key_sum for part in plan.parts[split]),
    )
    found = (
        [one.shard.tokens for one in written],
        sum(one.shard.documents for one in written),
        sum(one.shard.tokens - one.padding for one in written),
        sum(one.key_sum for one in written),
    )
    if found != expected:
        raise AccountsError(f"the shards of {split} do not hold each of its documents once")


def _split(job: Job, plan: Plan, segments: list[Segment], written: list[Written]) -> Split:
    _check_stream(plan, segments, written)
    count = segments[0].count
    shards = [one.shard for one in written[:count]]
    if shards and job.format.single_file:
        shards = [_join(job, segments, written[:count])]
    return Split(
        documents=sum(one.shard.documents for one in written),
        tokens=sum(shard.tokens for shard in shards),
        text_bytes=sum(one.text_bytes for one in written),
        shards=shards,
        padding=sum(one.padding for one in written),
        remainder=written[-1].shard if len(written) > count else None,
        trained_tokens=sum(one.trained_tokens for one in written) if job.layout.train_on else None,
    )


def _write_small_files(job: Job, plan: Plan, manifest: Manifest) -> list[Stored]:
    extras = job.format.extras(manifest, job.output)
    output.check_claim(job)
    if extras:
        output.claim(job, extras)
    files = {f"tokenizer/{name}": data for name, data in job.tokenizer.files().items()}
    files |= {SOURCES: msgspec.json.encode(job.origin.sources), **extras}

    def store(path: str) -> Stored:
        return storage.retry(output.write, job, path, [files[path]])

    def store_list(path: str, lines: Callable[[], Iterator[bytes]]) -> Stored:
        return storage.retry(lambda: output.write(job, path, lines()))

    stored = storage.map_requests(job.output, store, files)
    if plan.rejects:
        stored.append(store_list(REJECTS, lambda: rejects_lines(job, plan.rejects)))
    if plan.removed:
        row_bases = lines_before(job.origin.units_read, plan.ledger.lines)
        stored.append(store_list(REMOVED, lambda: removed_lines(job, plan.removed, row_bases)))
    return stored


def _finish(job: Job, plan: Plan, results: list[list[Written]]) -> Manifest:
    manifest = find_manifest(job.output)
    if manifest is None or manifest.job != job.id:  # or else an earlier attempt got this far
        monitor.report("finish")
        written = (one for task in results for one in task)
        splits = {}
        for name in plan.buckets:
            segments = _segments(job, plan, name)
            splits[name] = _split(job, plan, segments, list(islice(written, len(segments))))
        manifest = make_manifest(job, plan, {name: splits[name] for name in in_order(splits)})
        manifest.files = _write_small_files(job, plan, manifest)
        output.finish(job, manifest)
    return manifest


def write_pass(workers: int) -> Pass[Job, Plan]:
    return Pass("Write", partial(_tasks, workers), _write, _finish)
