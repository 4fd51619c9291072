"""The job that writes ids anew, from a dataset or from files tokenized elsewhere."""

from collections.abc import Mapping
from typing import Any, Unpack, overload

from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, find_manifest
from tokenbeam.core.options import Layout
from tokenbeam.corpus.pretokenized import settle_masks
from tokenbeam.errors import UsageError
from tokenbeam.pipelines.keywords import ConvertOptions, Files, Path, Paths, keywords_of
from tokenbeam.pipelines.loading import corpus_from
from tokenbeam.pipelines.outcomes import Written, result_of
from tokenbeam.pipelines.preview import Preview
from tokenbeam.pipelines.request import Options, as_inputs, as_path, checked, struct_from
from tokenbeam.pipelines.runners.launcher import Submitted
from tokenbeam.pipelines.writing import Run, write_blend
from tokenbeam.storage.addresses import on_hub
from tokenbeam.tokenizer.resolve import load_tokenizer


@overload
def convert(inputs: Paths, output: Path, **options: Unpack[ConvertOptions]) -> Manifest: ...
@overload
def convert(
    inputs: Paths,
    output: Path,
    *,
    dry_run: bool = False,
    wait: bool = True,
    **options: Unpack[ConvertOptions],
) -> Manifest | Preview | Submitted: ...
def convert(inputs: Paths, output: Path, **options: Any) -> Any:
    """Writes a dataset in another format, shard size, packing or order, and returns its manifest.

    With `tokenizer`, the inputs are Parquet or Arrow files of the ids that it made.

    The options are the command's. With `dry_run=True` it returns a `Preview`, and on Dataflow with
    `wait=False` the `Submitted` job.
    """
    return result_of(run, inputs, output, options)


def run(inputs: Paths, output: Path, given: Mapping[str, Any]) -> Written | Preview:
    paths, options = as_inputs(inputs), checked("convert", given)
    convert_from = _from_files if "tokenizer" in options else _from_dataset
    return convert_from(paths, as_path("`output`", output), options)


def _from_dataset(inputs: list[str], output: str, options: Options) -> Written | Preview:
    folder = storage.absolute(inputs[0])
    if len(inputs) > 1 or on_hub(folder) or not find_manifest(folder):
        raise UsageError(
            f"{' '.join(inputs)} is not one finished dataset. For several, use `mix`. "
            "For ids that were tokenized elsewhere, give --tokenizer."
        )
    for name in Files.__annotations__:
        if options.get(name) and name != "split":
            flag = keywords_of("convert")[name].flag_name
            raise UsageError(f"{flag} applies to ids from elsewhere, not to a dataset.")
    return write_blend("convert", inputs, None, output, options)


def _from_files(inputs: list[str], output: str, options: Options) -> Written | Preview:
    folder = storage.absolute(inputs[0])
    if not on_hub(folder) and storage.stat(f"{folder}/index/sources.json"):
        raise UsageError("A dataset keeps its own tokenizer, so leave out --tokenizer.")
    # Such ids have whatever markers they were given, so none are added unless asked for.
    layout = struct_from(options, Layout, markers="none")
    this_run = Run("convert", inputs, output, options)
    pins = this_run.pins
    corpus = corpus_from(
        inputs, options, pins.workers, pins.commits, ignore=[output], text_field="input_ids"
    )
    tokenizer = load_tokenizer(options["tokenizer"])
    corpus, train_on = settle_masks(corpus, tokenizer.vocab_size, layout.train_on)
    return this_run.write(corpus, tokenizer, replace(layout, train_on=train_on))
