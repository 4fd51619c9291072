"""The job that checks a finished dataset."""

from collections.abc import Mapping
from typing import Any, Unpack

import msgspec

from tokenbeam import storage
from tokenbeam.core.manifest import read_manifest
from tokenbeam.dataset.verify import CHECK_SHARDS, check_dataset, refuse_damage
from tokenbeam.pipelines.keywords import Path, VerifyOptions
from tokenbeam.pipelines.request import as_path, checked, launcher_from

_RECHECKED = 200  # documents of each split
_SMALL = 1 << 26  # tokens that are checked sooner than Beam is imported


class Verified(msgspec.Struct, kw_only=True):
    """What was checked. `compared_with_source` counts the documents tokenized again."""

    problems: list[str]
    shards: int
    documents: int
    tokens: int
    compared_with_source: int


def verify(folder: Path, **options: Unpack[VerifyOptions]) -> Verified:
    """Checks a dataset's checksums, ids, boundaries and totals.

    Raises:
        TokenbeamError: If it is damaged or unfinished.
    """
    verified = run(folder, options)
    refuse_damage(verified.problems)
    return verified


def run(place: Path, given: Mapping[str, Any]) -> Verified:
    folder, options = storage.absolute(as_path("`folder`", place)), checked("verify", given)
    launcher = launcher_from("verify", options)
    launcher.check([folder], [])
    manifest = read_manifest(folder)
    problems = check_dataset(folder, manifest)
    shards = [shard for split in manifest.splits.values() for shard in split.stream]

    def build(pipeline: Any) -> Any:
        from tokenbeam.transforms.plumbing.passes import RunPass, start
        from tokenbeam.transforms.plumbing.runners import prepare
        from tokenbeam.transforms.plumbing.shipping import Shipped

        prepare(pipeline)
        check = RunPass(CHECK_SHARDS, Shipped({folder: manifest}, pipeline), parallel=True)
        return start(pipeline, folder) | check

    tokens = sum(shard.tokens for shard in shards)
    if tokens <= _SMALL and not options.get("beam_args"):
        problems += CHECK_SHARDS.run({folder: manifest}, folder)
    else:
        from tokenbeam.pipelines.progress import Progress  # tqdm is slow to import

        progress = Progress({"verify": ("Verifying", tokens)}, options.get("quiet", False))
        problems += launcher.run(build, len(shards), progress)
    rechecked = 0
    if options.get("against_source") and not problems:
        from tokenbeam.tools.compare import compare_with_sources

        rechecked, problems = compare_with_sources(folder, manifest, _RECHECKED)
    splits = manifest.splits.values()
    return Verified(
        problems=problems,
        shards=sum(len(split.shards) for split in splits),
        documents=sum(split.documents for split in splits),
        tokens=sum(split.tokens for split in splits),
        compared_with_source=rechecked,
    )
