"""The commands that run a job, and print its outcome."""

import argparse
from collections.abc import Callable

import msgspec

from tokenbeam.pipelines import convert, count, mix, terminal, tokenize
from tokenbeam.pipelines.cli import masks, summary
from tokenbeam.pipelines.cli.arguments import options_of
from tokenbeam.pipelines.outcomes import Counted, Written
from tokenbeam.pipelines.preview import Preview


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


def run_job(args: argparse.Namespace) -> None:
    jobs: dict[str, Callable[..., Written | Counted | Preview]] = {
        "tokenize": tokenize.run,
        "count": count.run,
        "convert": convert.run,
        "mix": mix.run,
    }
    _show(jobs[args.command](args.inputs, args.output, options_of(args)), args)
