"""The commands that run a job, and print its outcome."""

import argparse
from collections.abc import Callable
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.dataset.verify import refuse_damage
from tokenbeam.pipelines import convert, count, mix, terminal, tokenize
from tokenbeam.pipelines.cli import masks, summary
from tokenbeam.pipelines.keywords import keywords_of
from tokenbeam.pipelines.outcomes import Counted, Written
from tokenbeam.pipelines.preview import Preview
from tokenbeam.pipelines.terminal import plural


def _options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in keywords_of(args.command) if name in args}


def _show_preview(preview: Preview, as_json: bool) -> None:
    if not as_json:
        masks.say(summary.of_preview(preview))
        return
    facts = msgspec.structs.asdict(preview)
    facts["files"] = [{"name": s.name, "split": s.split, "bytes": s.size} for s in preview.files]
    del facts["work_units"], facts["output"]
    terminal.say_json({key: value for key, value in facts.items() if value is not None})


def _show_dataset(written: Written, as_json: bool, chose_format: bool) -> None:
    if written.seconds is None:
        heading = f"Nothing to do: this dataset is already in {written.folder}"
    else:
        heading = f"Wrote {written.folder} in {written.seconds:,.1f} s"
    if as_json:
        terminal.say_json(written.manifest)
        if written.seconds is None:
            terminal.tell(heading)
    else:
        terminal.say(
            summary.of_dataset(heading, written.folder, written.manifest, written.origin.sources)
        )
        terminal.say(summary.of_training(written.manifest, written.folder, chose_format))


def _show(outcome: Written | Counted | Preview, args: argparse.Namespace) -> None:
    as_json = args.json
    if isinstance(outcome, Preview):
        _show_preview(outcome, as_json)
    elif isinstance(outcome, Written):
        _show_dataset(outcome, as_json, chose_format="format" in args)
    elif as_json:
        terminal.say_json(outcome.report)
    else:
        terminal.say(summary.of_counts(outcome.report, outcome.markers, outcome.origin))


def _verify(args: argparse.Namespace) -> None:
    from tokenbeam.pipelines import verify

    verified = verify.run(args.folder, _options(args))
    if args.json:
        terminal.say_json({"ok": not verified.problems} | msgspec.structs.asdict(verified))
    refuse_damage(verified.problems)
    if args.json:
        return
    terminal.say(
        f"{storage.absolute(args.folder)} is whole: {plural(verified.shards, 'shard')}, "
        f"{plural(verified.documents, 'document')}, {plural(verified.tokens, 'token')}."
    )
    if verified.compared_with_source:
        sample = plural(verified.compared_with_source, "document")
        terminal.say(f"A sample of {sample} matches the source, tokenized again.")


def _publish(args: argparse.Namespace) -> None:
    from tokenbeam.pipelines import publish  # the Hub's client is slow to import

    published = publish.run(args.folder, args.repo, _options(args))
    if args.json:
        terminal.say_json(published._asdict())
    else:
        heading = "Published" if published.uploaded else "Nothing to do: already published"
        access = "private" if published.private else "public"
        terminal.say(f"{heading} at {published.url} ({access})")


def run_job(args: argparse.Namespace) -> None:
    if args.command == "verify":
        _verify(args)
    elif args.command == "publish":
        _publish(args)
    else:
        jobs: dict[str, Callable[..., Written | Counted | Preview]] = {
            "tokenize": tokenize.run,
            "count": count.run,
            "convert": convert.run,
            "mix": mix.run,
        }
        _show(jobs[args.command](args.inputs, args.output, _options(args)), args)
