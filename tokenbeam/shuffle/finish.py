"""The last pass: claim the folder, write the shards, and then the manifest."""

import bisect
import contextlib
from collections.abc import Iterator
from itertools import groupby, pairwise

import msgspec

from tokenbeam import monitor, ownership, storage
from tokenbeam.batches import BadRecord
from tokenbeam.manifest import (
    MANIFEST,
    REJECTS,
    SOURCES,
    Manifest,
    Shard,
    Split,
    Stored,
    TokenizerInfo,
    find_manifest,
    to_json,
)
from tokenbeam.origin import in_order
from tokenbeam.passes import Pass
from tokenbeam.paths import split_paths
from tokenbeam.shuffle import output
from tokenbeam.shuffle.buckets import Bucket
from tokenbeam.shuffle.cuts import stream_length
from tokenbeam.shuffle.job import Job
from tokenbeam.shuffle.plan import Plan
from tokenbeam.shuffle.shards import Segment, ShardWriter, Written

Task = tuple[list[Segment], list[Bucket], bool]  # the last: whether receipts may be trusted


def _segments(plan: Plan, split: str) -> list[Segment]:
    cuts, total = plan.cuts[split], stream_length(plan.buckets[split])
    count = len(cuts) - 1
    segments = [Segment(split, n, count, a, b) for n, (a, b) in enumerate(pairwise(cuts))]
    return segments + [Segment(split, None, count, cuts[-1], total)] * (cuts[-1] < total)


def _tasks(job: Job, plan: Plan) -> Iterator[Task]:
    """A task for the segments that start in each bucket."""
    segments = {split: _segments(plan, split) for split in plan.cuts}
    names = set(ownership.FIXED)
    for split, found in segments.items():
        names.update(split_paths(job.layout, split, found[0].count, found[-1].number is None))
    continued = output.claim(job, names)
    monitor.report("write", total=sum(map(stream_length, plan.buckets.values())))
    for split, buckets in plan.buckets.items():
        starts = [bucket.start for bucket in buckets]
        for after, run in groupby(segments[split], lambda s: bisect.bisect_right(starts, s.start)):  # noqa: B023
            group = list(run)
            yield group, buckets[after - 1 : bisect.bisect_left(starts, group[-1].stop)], continued


def _receipt(job: Job, segment: Segment) -> Written | None:
    """What an earlier run wrote, if it is all still there."""
    with contextlib.suppress(msgspec.DecodeError):
        written = msgspec.json.decode(storage.read_all(segment.receipt(job)) or b"", type=Written)
        shard, is_piece = written.shard, job.format.single_file and segment.number is not None
        main = storage.stat(segment.piece(job) if is_piece else f"{job.output}/{shard.path}")
        others = (*shard.indexes, *shard.sidecars)
        files = [main, *(storage.stat(f"{job.output}/{file.path}") for file in others)]
        sizes = [file and file.size for file in files]
        if written.job == job.id and sizes == [file.bytes for file in (shard, *others)]:
            return written
    return None


def _write(job: Job, task: Task) -> list[Written]:
    segments, buckets, continued = task
    writer, results = ShardWriter(job, segments, buckets), []
    for segment in segments:
        if written := _receipt(job, segment) if continued else None:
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
    files = [storage.File(segment.piece(job), s.bytes) for segment, s in zip(segments, shards)]
    output.check_claim(job)
    storage.join(f"{job.output}/{shards[0].path}", files)
    totals = sum(shard.documents for shard in shards), sum(shard.tokens for shard in shards)
    indexes = [index for shard in shards for index in shard.indexes]
    return Shard(shards[0].path, digest.size, digest.checksum, *totals, indexes)


def _split(job: Job, segments: list[Segment], written: list[Written]) -> Split:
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
    )


def _rejects(plan: Plan) -> Iterator[bytes]:
    decoder, encoder = msgspec.json.Decoder(BadRecord), msgspec.json.Encoder()
    for file, lines in plan.rejects:
        records = decoder.decode_lines(storage.read(file.uri, 0, file.size))
        yield encoder.encode_lines(
            [msgspec.structs.replace(bad, row=bad.row and bad.row + lines) for bad in records]
        )


def _manifest(job: Job, plan: Plan, splits: dict[str, Split]) -> Manifest:
    tokenizer, bos, eos = job.tokenizer, job.markers.bos, job.markers.eos
    pad = job.pad or tokenizer.special.get("pad")
    manifest = Manifest(
        job=job.id,
        format=job.layout.format,
        dtype=job.dtype.name,  # type: ignore[arg-type]
        markers=job.markers.mode,
        tokenizer=TokenizerInfo(
            tokenizer.name,
            tokenizer.sha256,
            tokenizer.vocab_size,
            bos_id=bos.id if bos else None,
            eos_id=eos.id if eos else None,
            pad_id=pad.id if pad else None,
            bos_token=bos.text if bos else None,
            eos_token=eos.text if eos else None,
            commit=tokenizer.commit,
            engine=plan.engine,
        ),
        skipped=plan.counts.skipped,
        repaired=plan.counts.repaired,
        options=job.layout,
        inputs=job.origin.inputs,
        passed_over=job.origin.passed_over,
        datasets=plan.ingredients,
        notes=job.origin.notes,
        versions=job.versions,
        splits=splits,
    )
    empty = [split for split in job.splits if split not in splits or not splits[split].shards]
    manifest.notes = [
        *manifest.notes,
        *(f"The {split} split is too small to have a shard." for split in empty),
        *job.markers.notes(),
        *job.format.notes(manifest),
    ]
    return manifest


def _finish(job: Job, plan: Plan, results: list[list[Written]]) -> Manifest:
    manifest = find_manifest(job.output)
    if manifest is None or manifest.job != job.id:  # or else an earlier attempt got this far
        monitor.report("finish")
        written = (one for task in results for one in task)
        segments = {split: _segments(plan, split) for split in plan.buckets}
        splits = {
            s: _split(job, found, [next(written) for _ in found]) for s, found in segments.items()
        }
        manifest = _manifest(job, plan, {split: splits[split] for split in in_order(splits)})
        files = {f"tokenizer/{name}": data for name, data in job.tokenizer.files().items()}
        files |= {SOURCES: msgspec.json.encode(job.origin.sources)}
        extras = job.format.extras(manifest, job.output)
        output.check_claim(job)
        if extras:
            output.claim(job, extras)

        def store(path: str) -> Stored:
            return Stored.of(path, storage.write_all(f"{job.output}/{path}", files[path]))

        files |= extras
        manifest.files = storage.overlapped(job.output, store, files)
        if plan.rejects:
            digest = storage.retry(lambda: storage.write(f"{job.output}/{REJECTS}", _rejects(plan)))
            manifest.files.append(Stored.of(REJECTS, digest))
        output.settle(job, manifest)
        storage.write_all(f"{job.output}/{MANIFEST}", to_json(manifest))
    output.tidy(job)
    return manifest


WRITE: Pass[Job, Plan] = Pass("Write", _tasks, _write, _finish)
