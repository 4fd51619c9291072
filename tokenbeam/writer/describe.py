"""Makes the manifest of a job whose shards are written."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenbeam.core.manifest import FORMAT_VERSION, Input, Manifest, Split, TokenizerInfo
from tokenbeam.core.origin import Collection
from tokenbeam.formats.recipes import main_split
from tokenbeam.writer.job import Job
from tokenbeam.writer.plan import Plan


def _fewer_shards(job: Job, splits: dict[str, Split]) -> Iterator[str]:
    wanted = job.layout.num_shards or 0
    name = main_split(splits)
    if (count := len(splits[name].shards)) < wanted:
        cause = "it has no more rows than that"
        if not job.layout.seq_len:
            cause = "a shard holds whole documents, and some are longer than an equal share"
        yield f"The {name} split has {count:,} shards, not {wanted:,}, since {cause}."


def _notes(job: Job, manifest: Manifest) -> Iterator[str]:
    origin, splits = job.origin, manifest.splits
    yield from origin.notes
    if isinstance(origin, Collection) and origin.upstream:
        yield (
            "The accounts are incomplete: a step that is not tokenbeam's came after the reading, "
            "and what it dropped or added is not counted. FilterDocuments and MapDocuments count."
        )
    for split in job.splits:
        if split not in splits or not splits[split].shards:
            yield f"The {split} split is too small to have a shard."
    yield from _fewer_shards(job, splits)
    yield from job.markers.notes()
    yield from job.format.notes(manifest)


def _tokenizer_info(job: Job, engine: str | None) -> TokenizerInfo:
    tokenizer, bos, eos = job.tokenizer, job.markers.bos, job.markers.eos
    pad = job.pad or tokenizer.special.get("pad")
    return TokenizerInfo(
        name=tokenizer.name,
        sha256=tokenizer.sha256,
        vocab_size=tokenizer.vocab_size,
        bos_id=bos.id if bos else None,
        eos_id=eos.id if eos else None,
        pad_id=pad.id if pad else None,
        bos_token=bos.text if bos else None,
        eos_token=eos.text if eos else None,
        commit=tokenizer.commit,
        engine=engine,
    )


def _inputs(job: Job, plan: Plan) -> list[Input]:
    inputs = job.origin.inputs
    if plan.engine:  # or else the ids were made earlier, and the inputs say how
        inputs = [replace(input, encoding=job.encoding) for input in inputs]
    return [replace(input, edited=input.edited or job.is_edited) for input in inputs]


def make_manifest(job: Job, plan: Plan, splits: dict[str, Split]) -> Manifest:
    """It lacks only `files`, some of which are made from it."""
    manifest = Manifest(
        format_version=FORMAT_VERSION if job.layout.train_on else 1,
        job=job.id,
        format=job.layout.format,
        dtype=job.dtype.name,  # type: ignore[arg-type]
        markers=job.markers.mode,
        tokenizer=_tokenizer_info(job, plan.engine),
        skipped=plan.ledger.skipped,
        skipped_by_source=plan.ledger.losses_by_name(job.origin.sources),
        choosing=job.choosing,
        accounts_complete=job.origin.accounts_complete,
        repaired=plan.ledger.repaired,
        spelled_special=plan.ledger.spelled_special,
        cut=plan.ledger.cut,
        options=job.layout,
        inputs=_inputs(job, plan),
        passed_over=job.origin.passed_over,
        datasets=plan.ingredients,
        notes=[],
        versions=job.versions,
        splits=splits,
    )
    manifest.notes = list(_notes(job, manifest))
    return manifest
