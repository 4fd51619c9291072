"""The `count` command."""

import argparse
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.core.counts import Counts, Totals
from tokenbeam.core.manifest import to_json
from tokenbeam.core.options import Layout
from tokenbeam.errors import TokenbeamError
from tokenbeam.pipelines.cli import preview, summary, terminal
from tokenbeam.pipelines.cli.progress import Progress
from tokenbeam.pipelines.cli.request import corpus_from, launcher_from, options_from, tokenizer_from
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.writer.job import markers_for, splits_of


class _CountsFile(msgspec.Struct):
    training_tokens_count: int
    text_tokens: int


def _check_target(uri: str) -> None:
    """Only earlier counts may be replaced."""
    file = storage.stat(uri)
    if file is None and storage.walk(uri, 1):
        raise TokenbeamError(f"The output {uri} is a folder. Name a file.")
    try:
        if file and file.size:
            msgspec.json.decode(storage.read(uri, 0, min(file.size, 1 << 28)), type=_CountsFile)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TokenbeamError(
            f"{uri} exists and holds no counts. Choose another --output."
        ) from error


def _result(counts: Counts, about: dict[str, Any], corpus: Any, uri: str | None) -> dict[str, Any]:
    corpus.get().check_unchanged()
    files = {source.name: Totals() for source in corpus.get().sources} | counts.files
    result = msgspec.structs.replace(counts, files=files).to_dict() | about
    if uri:
        storage.write_all(uri, to_json(result))
    return result


def count(args: argparse.Namespace) -> None:
    layout, launcher = options_from(args, Layout), launcher_from(args)
    target = storage.absolute(args.output) if args.output else None
    launcher.check([*args.inputs, *args.val_input], [target.rpartition("/")[0]] if target else [])
    if target:
        _check_target(target)
    corpus = corpus_from(args, launcher.workers, ignore=[target] if target else [])
    tokenizer = tokenizer_from(args, corpus, layout)
    markers = markers_for(layout, tokenizer)
    splits_of(corpus, layout)
    if args.dry_run:
        return preview.show(corpus, tokenizer, markers, args.json, is_text=True)
    launcher.check_origin(corpus)
    about = {
        "tokenizer": tokenizer.describe(),
        "markers": markers.mode,
        "inputs": msgspec.to_builtins(corpus.inputs),
        "passed_over": msgspec.to_builtins(corpus.passed_over),
        "notes": corpus.notes,
    }

    def build(pipeline: Any) -> Any:
        import apache_beam as beam

        from tokenbeam.transforms import CountTokens, ReadDocuments, Tokenize
        from tokenbeam.transforms.plumbing.lineage import lineage_of

        tokens = (
            pipeline
            | ReadDocuments.resuming(corpus)
            | Tokenize(tokenizer, engine=args.engine, special_tokens=args.special_tokens)
        )
        counts = tokens | CountTokens(markers=markers.mode, val_fraction=layout.val_fraction)
        return counts | "Result" >> beam.Map(_result, about, lineage_of(tokens).origin, target)

    result = launcher.run(
        build,
        len(corpus.units),
        Progress({"read": ("Counting", corpus.weight)}, args.quiet),
        lambda: load_engine(tokenizer, args.engine == "reference"),
    )
    if args.json:
        return terminal.say_json(result)
    return terminal.say(summary.of_counts(result, markers, corpus))
