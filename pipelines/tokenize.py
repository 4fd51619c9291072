"""The job that turns text into a dataset."""

from collections.abc import Mapping
from typing import Any, Unpack, overload

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout
from tokenbeam.pipelines.keywords import Path, Paths, TokenizeOptions
from tokenbeam.pipelines.loading import benchmarks_from, corpus_from, tokenizer_from
from tokenbeam.pipelines.outcomes import Written, result_of, with_exact_engine
from tokenbeam.pipelines.preview import Preview
from tokenbeam.pipelines.request import Options, as_inputs, as_path, checked, struct_from
from tokenbeam.pipelines.runners.launcher import Submitted
from tokenbeam.pipelines.writing import Run


@overload
def tokenize(inputs: Paths, output: Path, **options: Unpack[TokenizeOptions]) -> Manifest: ...
@overload
def tokenize(
    inputs: Paths,
    output: Path,
    *,
    dry_run: bool = False,
    wait: bool = True,
    **options: Unpack[TokenizeOptions],
) -> Manifest | Preview | Submitted: ...
def tokenize(inputs: Paths, output: Path, **options: Any) -> Any:
    """Turns text into shuffled token shards, and returns their manifest. The same call resumes.

    >>> manifest = tokenbeam.tokenize("data/", "out", format="megatron", val_fraction=0.01)

    The options are the command's. With `dry_run=True` it returns a `Preview`, and on Dataflow with
    `wait=False` the `Submitted` job.
    """
    return result_of(run, inputs, output, options)


def run(inputs: Paths, output: Path, given: Mapping[str, Any]) -> Written | Preview:
    paths, folder = as_inputs(inputs), as_path("`output`", output)

    def attempt(options: Options) -> Written | Preview:
        layout = struct_from(options, Layout)
        this_run = Run("tokenize", paths, folder, options)
        pins = this_run.pins
        corpus = corpus_from(paths, options, pins.workers, pins.commits, ignore=[folder])
        benchmarks = benchmarks_from(options, corpus, pins.commits)
        return this_run.write(corpus, tokenizer_from(options, corpus, layout), layout, benchmarks)

    return with_exact_engine(attempt, checked("tokenize", given))
