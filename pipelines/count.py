"""The job that counts tokens, and writes no shards."""

from collections.abc import Mapping
from typing import Any, Unpack, overload

import msgspec

from tokenbeam import storage
from tokenbeam.chat.batch import engine_for
from tokenbeam.core.counts import Counts, Totals
from tokenbeam.core.manifest import to_json
from tokenbeam.core.options import Encoding, Layout
from tokenbeam.errors import TokenbeamError
from tokenbeam.pipelines.keywords import CountOptions, Path, Paths
from tokenbeam.pipelines.loading import benchmarks_from, corpus_from, tokenizer_from
from tokenbeam.pipelines.outcomes import Counted, result_of, with_exact_engine
from tokenbeam.pipelines.preview import Preview, make_preview
from tokenbeam.pipelines.progress import Progress
from tokenbeam.pipelines.request import (
    Options,
    as_inputs,
    as_path,
    checked,
    choosing_from,
    launcher_from,
    struct_from,
)
from tokenbeam.pipelines.runners.launcher import Submitted
from tokenbeam.pipelines.runners.sizing import reading_cost
from tokenbeam.pipelines.texts import tokens_of
from tokenbeam.writer.job import among_conversations, markers_for, splits_of


@overload
def count(inputs: Paths, output: Path | None = None, **options: Unpack[CountOptions]) -> Counts: ...
@overload
def count(
    inputs: Paths,
    output: Path | None = None,
    *,
    dry_run: bool = False,
    wait: bool = True,
    **options: Unpack[CountOptions],
) -> Counts | Preview | Submitted: ...
def count(inputs: Paths, output: Path | None = None, **options: Any) -> Any:
    """Counts tokens exactly. `output` names a file for the counts as JSON.

    >>> tokenbeam.count("data/").total.tokens

    The options are the command's. With `dry_run=True` it returns a `Preview`, and on Dataflow with
    `wait=False` the `Submitted` job.
    """
    return result_of(run, inputs, output, options)


def run(inputs: Paths, output: Path | None, given: Mapping[str, Any]) -> Counted | Preview:
    paths = as_inputs(inputs)
    target = None if output is None else storage.absolute(as_path("`output`", output))
    return with_exact_engine(
        lambda options: _count(paths, target, options), checked("count", given)
    )


class _CountsFile(msgspec.Struct):
    training_tokens_count: int
    text_tokens: int


def _check_target(uri: str) -> None:
    """Only earlier counts may be replaced. All is read, since more may have been appended."""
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


def _count(inputs: list[str], target: str | None, options: Options) -> Counted | Preview:
    layout, encoding = struct_from(options, Layout), struct_from(options, Encoding)
    launcher, choosing = launcher_from("count", options), choosing_from(options)
    reads = [*inputs, *options.get("val_inputs", ())]
    launcher.check(reads, [target.rpartition("/")[0]] if target else [])
    if target:
        _check_target(target)
    corpus = corpus_from(inputs, options, launcher.workers, ignore=[target] if target else [])
    benchmarks = benchmarks_from(options, corpus, {})
    tokenizer = tokenizer_from(options, corpus, layout)
    markers = markers_for(layout, tokenizer)
    if layout.train_on:
        markers = among_conversations(markers, corpus, layout)
    splits_of(corpus, layout)  # refuses a --val-fraction that cannot apply
    cost = reading_cost(corpus.weight, len(corpus.units))
    if options.get("dry_run"):
        preview = make_preview(corpus, tokenizer, markers, encoding, layout, is_text=True)
        preview.dataflow = launcher.plan(cost)
        return preview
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

        from tokenbeam.transforms import CountTokens, Deduplicate
        from tokenbeam.transforms.plumbing.lineage import lineage_of

        tokens = tokens_of(pipeline, corpus, tokenizer, encoding, benchmarks, layout)
        if choosing.dedup:
            tokens |= Deduplicate(
                choosing.dedup, similarity=choosing.similarity, val_fraction=layout.val_fraction
            )
        counts = tokens | CountTokens(markers=markers.mode, val_fraction=layout.val_fraction)
        return counts | "Result" >> beam.Map(
            _result, about, lineage_of(tokens).intact_origin, target
        )

    report = launcher.run(
        build,
        len(corpus.units),
        Progress({"read": ("Counting", corpus.weight)}, options.get("quiet", False)),
        lambda: engine_for(tokenizer, encoding, layout.train_on),
        cost,
    )
    return Counted(Counts.from_dict(report), report, corpus, markers)
