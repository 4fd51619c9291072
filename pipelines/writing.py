"""What the jobs that write a dataset share: `tokenize`, `convert` and `mix`."""

import contextlib
import logging
import time
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.blend.blend import Blend
from tokenbeam.blend.make import make_mix, open_whole, shared_tokenizer
from tokenbeam.chat.batch import engine_for
from tokenbeam.core.manifest import Manifest, read_manifest
from tokenbeam.core.options import Encoding, Layout, flag, narrowed_train_on, shared_train_on
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.dataset.verify import checked_manifest
from tokenbeam.errors import UsageError
from tokenbeam.formats import get_format
from tokenbeam.pipelines.outcomes import Written
from tokenbeam.pipelines.preview import Preview, make_preview
from tokenbeam.pipelines.progress import Progress
from tokenbeam.pipelines.request import Options, choosing_from, launcher_from, struct_from
from tokenbeam.pipelines.runners.sizing import Cost, writing_cost
from tokenbeam.pipelines.texts import tokens_of
from tokenbeam.select.decontaminate.benchmarks import Benchmarks
from tokenbeam.storage.addresses import on_hub
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.writer import output
from tokenbeam.writer.job import Job, make_job, markers_for, work_folder
from tokenbeam.writer.resume import finished_units
from tokenbeam.writer.rewrite import merge_rounds
from tokenbeam.writer.sweep import tidy

_LOG = logging.getLogger("tokenbeam")


class Pins(msgspec.Struct):
    """What a job's first run settled, and its later runs keep."""

    workers: int  # that the units were cut for
    commits: dict[str, str] = {}


def _cost(origin: Corpus | Blend, job: Job) -> Cost:
    units = len(origin.units)
    rounds = merge_rounds(job, units)
    return writing_cost(origin.weight, units, merge_rounds=rounds, id_bytes=job.dtype.itemsize)


def _storage_warnings(work: str) -> list[str]:
    if not work.startswith("gs://"):
        return []
    from tokenbeam.storage.buckets import soft_delete_warning

    warning = soft_delete_warning(work)
    return [warning] if warning else []


class Run:
    """One run of a job that writes to `folder`, which goes on from the runs before it."""

    def __init__(self, name: str, inputs: Sequence[str], folder: str, options: Options) -> None:
        self._started = time.monotonic()
        self._name, self._folder, self._options = name, folder, options
        self._launcher = launcher_from(name, options)
        work_dir = options.get("work_dir")
        reads = [*inputs, *options.get("val_inputs", ())]
        self._launcher.check(reads, [folder, work_dir] if work_dir else [folder])
        self._work = work_folder(storage.absolute(folder), work_dir)
        self._pins_uri = f"{self._work}/pins.json"
        self.pins = Pins(self._launcher.workers)
        if not on_hub(self._pins_uri):
            with contextlib.suppress(msgspec.DecodeError):
                self.pins = msgspec.json.decode(storage.read_all(self._pins_uri) or b"", type=Pins)

    def write(
        self,
        origin: Corpus | Blend,
        tokenizer: FrozenTokenizer,
        layout: Layout,
        benchmarks: Benchmarks | None = None,
    ) -> Written | Preview:
        options = self._options
        is_text, encoding = self._name == "tokenize", struct_from(options, Encoding)
        quiet = options.get("quiet", False)
        job = make_job(
            origin,
            tokenizer,
            layout,
            self._folder,
            work_dir=options.get("work_dir"),
            overwrite=options.get("overwrite", False),
            encoding=encoding,
            choosing=choosing_from(options),
            benchmarks=benchmarks.identity if benchmarks else None,
        )
        finished = output.check_output(job)
        if options.get("dry_run"):
            preview = make_preview(
                origin, tokenizer, job.markers, encoding, job.layout, is_text=is_text, job=job
            )
            preview.dataflow = self._launcher.plan(_cost(origin, job))
            preview.notes += _storage_warnings(self._work)
            return preview
        if finished:
            tidy(job)
            return Written(finished, origin, job.output, seconds=None)
        self._launcher.check_origin(origin)
        for warning in _storage_warnings(self._work):
            _LOG.warning(warning)
        done = finished_units(job)
        storage.write_all(self._pins_uri, msgspec.json.encode(self.pins))
        if done and not quiet:
            _LOG.info(f"Resuming: {len(done):,} of {len(origin.units):,} work units are done.")

        def build(pipeline: Any) -> Any:
            import apache_beam as beam

            from tokenbeam.transforms import ReadTokens
            from tokenbeam.transforms.write import RunJob

            if is_text and isinstance(origin, Corpus):
                tokens = tokens_of(pipeline, origin, tokenizer, encoding, benchmarks, layout, done)
            else:
                tokens = pipeline | ReadTokens.resuming(origin, tokenizer, done)
            return tokens | RunJob(job) | "Done" >> beam.Map(bool).with_input_types(Any)

        pending = sum(unit.weight for n, unit in enumerate(origin.units) if n not in done)
        stages = {
            "read": ("Tokenizing" if is_text else "Reading", pending),
            "dedup": ("Finding duplicates", 0),
            "merge": ("Merging", 0),
            "write": ("Writing shards", 0),
        }
        self._launcher.run(
            build,
            len(origin.units),
            Progress(stages, quiet),
            lambda: is_text and engine_for(tokenizer, encoding, layout.train_on),
            _cost(origin, job),
        )
        seconds = time.monotonic() - self._started
        return Written(read_manifest(job.output), origin, job.output, seconds)


def _inherited_markers(options: Options, manifests: list[Manifest]) -> dict[str, Any]:
    """The sources' markers, for as much as the options leave open."""
    found: dict[str, Any] = {}
    if get_format(options.get("format", "npy")).markers == "auto":
        found["markers"] = {manifest.markers for manifest in manifests}
    found["bos_token"] = {
        None if m.options.bos_token is None else m.tokenizer.bos_id for m in manifests
    }
    found["eos_token"] = {
        None if m.options.eos_token is None else m.tokenizer.eos_id for m in manifests
    }
    for field, values in found.items():
        if len(values) > 1 and field not in options:
            raise UsageError(f"The datasets differ in their markers. Choose with {flag(field)}.")
    return {field: values.pop() for field, values in found.items()}


def _blend_layout(options: Options, manifests: list[Manifest]) -> Layout:
    made_with = [manifest.options.train_on for manifest in manifests]
    if "train_on" in options and not any(made_with):
        raise UsageError("--train-on applies to conversations, and there are none.")
    for choice in made_with:
        narrowed_train_on(options.get("train_on"), choice)
    plain = [manifest for manifest in manifests if not manifest.options.train_on]
    markers = _inherited_markers(options, plain) if plain else {"markers": "none"}
    return struct_from(options, Layout, train_on=shared_train_on(made_with), **markers)


def write_blend(
    name: str, folders: list[str], weights: list[Fraction] | None, target: str, options: Options
) -> Written | Preview:
    """Writes one dataset from finished ones. `convert` has one folder, and no weights."""
    run = Run(name, folders, target, options)
    datasets = {folder: checked_manifest(folder) for folder in map(storage.absolute, folders)}
    if len(datasets) < len(folders):
        raise UsageError("A dataset is named twice. Name it once, with the sum of its weights.")
    layout = _blend_layout(options, list(datasets.values()))
    tokenizer = shared_tokenizer(datasets)
    markers, workers = markers_for(layout, tokenizer).count, run.pins.workers
    if name == "convert":
        ((folder, manifest),) = datasets.items()
        split = options.get("split")
        blend = open_whole(folder, manifest, split=split, markers=markers, workers=workers)
    else:
        blend = make_mix(
            datasets,
            weights,
            markers=markers,
            seed=layout.seed,
            budget=layout.max_tokens,
            max_epochs=options.get("max_epochs", Fraction(1)),
            # Weights are met after whatever removes documents.
            weighs_later="dedup" in options or bool(layout.train_on and layout.seq_len),
            workers=workers,
        )
    return run.write(blend, tokenizer, layout)
