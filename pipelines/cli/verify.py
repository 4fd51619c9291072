"""The `verify` command."""

import argparse
from typing import Any

from tokenbeam import storage
from tokenbeam.core.manifest import read_manifest
from tokenbeam.dataset.verify import CHECK_SHARDS, check_dataset, refuse_damage
from tokenbeam.pipelines.cli import terminal
from tokenbeam.pipelines.cli.progress import Progress
from tokenbeam.pipelines.cli.request import launcher_from
from tokenbeam.pipelines.cli.terminal import plural
from tokenbeam.tools.compare import recheck

_RECHECKED = 200  # documents of each split


def verify(args: argparse.Namespace) -> None:
    folder, launcher = storage.absolute(args.folder), launcher_from(args)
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

    stages = {"verify": ("Verifying", sum(shard.tokens for shard in shards))}
    problems += launcher.run(build, len(shards), Progress(stages, args.quiet))
    rechecked = 0
    if args.against_source and not problems:
        rechecked, problems = recheck(folder, manifest, _RECHECKED)
    splits = manifest.splits.values()
    result: dict[str, Any] = {
        "ok": not problems,
        "problems": problems,
        "shards": sum(len(split.shards) for split in splits),
        "documents": sum(split.documents for split in splits),
        "tokens": sum(split.tokens for split in splits),
        "compared_with_source": rechecked,
    }
    if args.json:
        terminal.say_json(result)
    refuse_damage(problems)
    if not args.json:
        totals = ", ".join(
            plural(result[f"{noun}s"], noun) for noun in ("shard", "document", "token")
        )
        terminal.say(f"{folder} is whole: {totals}.")
        if rechecked:
            terminal.say(
                f"A sample of {plural(rechecked, 'document')} matches the source, tokenized again."
            )
