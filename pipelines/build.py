"""The commands that write a dataset: `tokenize`, `convert` and `mix`."""

import argparse
import contextlib
import time
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import msgspec

from tokenbeam import storage
from tokenbeam.blend.blend import Blend, make_blend, shared_tokenizer
from tokenbeam.core.manifest import Manifest, find_manifest, read_manifest
from tokenbeam.core.options import Encoding, Layout, Selection, flag
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.dataset.verify import checked_manifest
from tokenbeam.errors import UsageError
from tokenbeam.formats import get_format
from tokenbeam.pipelines.cli import preview, summary, terminal
from tokenbeam.pipelines.cli.progress import Progress
from tokenbeam.pipelines.cli.request import corpus_from, launcher_from, options_from, tokenizer_from
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import load_tokenizer
from tokenbeam.writer import output
from tokenbeam.writer.collect import finished_units
from tokenbeam.writer.job import make_job, markers_for, work_folder

_FOR_FILES = ("text_field", "id_field", "val_input", "file_type", *Selection.__struct_fields__)


class Pins(msgspec.Struct):
    """What a job's first run settled, and its later runs keep."""

    workers: int  # that the units were cut for
    commits: dict[str, str] = {}


class _Run:
    def __init__(self, args: argparse.Namespace, reads: Sequence[str]) -> None:
        self._started, self._args, self._launcher = time.monotonic(), args, launcher_from(args)
        self._launcher.check(reads, [place for place in (args.output, args.work_dir) if place])
        self._pins_uri = f"{work_folder(storage.absolute(args.output), args.work_dir)}/pins.json"
        self.pins = Pins(self._launcher.workers)
        if not self._pins_uri.startswith("hf://"):
            with contextlib.suppress(msgspec.DecodeError):
                self.pins = msgspec.json.decode(storage.read_all(self._pins_uri) or b"", type=Pins)

    def write(self, origin: Corpus | Blend, tokenizer: FrozenTokenizer, layout: Layout) -> None:
        args = self._args
        is_text, encoding = args.command == "tokenize", options_from(args, Encoding)
        settings = {"work_dir": args.work_dir, "overwrite": args.overwrite}
        job = make_job(origin, tokenizer, layout, args.output, **settings, encoding=encoding)
        finished = output.check_output(job)
        if args.dry_run:
            return preview.show(origin, tokenizer, job.markers, args.json, is_text, job)
        if finished:
            output.tidy(job)
            return self._report(
                finished, f"Nothing to do: this dataset is already in {job.output}", origin
            )
        self._launcher.check_origin(origin)
        done = finished_units(job)
        storage.write_all(self._pins_uri, msgspec.json.encode(self.pins))
        if done and not args.quiet:
            terminal.tell(f"Resuming: {len(done):,} of {len(origin.units):,} work units are done.")

        def build(pipeline: Any) -> Any:
            import apache_beam as beam

            from tokenbeam.transforms import ReadDocuments, ReadTokens, Tokenize
            from tokenbeam.transforms.write import RunJob

            if is_text and isinstance(origin, Corpus):
                tokens = (
                    pipeline
                    | ReadDocuments.resuming(origin, done)
                    | Tokenize(tokenizer, **msgspec.structs.asdict(encoding))
                )
            else:
                tokens = pipeline | ReadTokens.resuming(origin, tokenizer, done)
            return tokens | RunJob(job) | "Done" >> beam.Map(bool).with_input_types(Any)

        pending = sum(unit.weight for n, unit in enumerate(origin.units) if n not in done)
        stages = {
            "read": ("Tokenizing" if is_text else "Reading", pending),
            "merge": ("Merging", 0),
            "write": ("Writing shards", 0),
        }
        self._launcher.run(
            build,
            len(origin.units),
            Progress(stages, args.quiet),
            lambda: is_text and load_engine(tokenizer, encoding.engine == "reference"),
        )
        seconds = time.monotonic() - self._started
        return self._report(
            read_manifest(job.output), f"Wrote {job.output} in {seconds:,.1f} s", origin
        )

    def _report(self, manifest: Manifest, heading: str, origin: Corpus | Blend) -> None:
        if self._args.json:
            terminal.say_json(manifest)
            if heading.startswith("Nothing"):
                terminal.tell(heading)
        else:
            terminal.say(summary.of_dataset(heading, manifest, origin.sources))


def tokenize(args: argparse.Namespace) -> None:
    layout, run = options_from(args, Layout), _Run(args, [*args.inputs, *args.val_input])
    corpus = corpus_from(args, run.pins.workers, run.pins.commits, [args.output])
    run.write(corpus, tokenizer_from(args, corpus, layout), layout)


def _inherited_markers(args: argparse.Namespace, manifests: list[Manifest]) -> dict[str, Any]:
    """The sources' markers, for as much as the options leave open."""
    found: dict[str, Any] = {}
    if get_format(args.format or "npy").markers == "auto":
        found["markers"] = {manifest.markers for manifest in manifests}
    found["bos_token"] = {
        None if m.options.bos_token is None else m.tokenizer.bos_id for m in manifests
    }
    found["eos_token"] = {
        None if m.options.eos_token is None else m.tokenizer.eos_id for m in manifests
    }
    for field, values in found.items():
        if len(values) > 1 and getattr(args, field) is None:
            raise UsageError(f"The datasets differ in their markers. Choose with {flag(field)}.")
    return {field: values.pop() for field, values in found.items()}


def _blend(args: argparse.Namespace, folders: list[str], weights: list[Fraction] | None) -> None:
    run = _Run(args, folders)
    datasets = {folder: checked_manifest(folder) for folder in map(storage.absolute, folders)}
    if len(datasets) < len(folders):
        raise UsageError("A dataset is named twice. Name it once, with the sum of its weights.")
    layout = options_from(args, Layout, **_inherited_markers(args, list(datasets.values())))
    tokenizer = shared_tokenizer(datasets)
    blend = make_blend(
        datasets,
        weights,
        markers=markers_for(layout, tokenizer).count,
        seed=layout.seed,
        budget=layout.max_tokens,
        max_epochs=getattr(args, "max_epochs", Fraction(1)),
        workers=run.pins.workers,
    )
    run.write(blend, tokenizer, layout)


def convert(args: argparse.Namespace) -> None:
    folder = storage.absolute(args.inputs[0])
    if args.tokenizer is None:
        if len(args.inputs) > 1 or folder.startswith("hf://") or not find_manifest(folder):
            raise UsageError(
                f"{' '.join(args.inputs)} is not one finished dataset. For several, use `mix`. "
                "For ids that were tokenized elsewhere, give --tokenizer."
            )
        if wrong := [field for field in _FOR_FILES if getattr(args, field)]:
            raise UsageError(f"{flag(wrong[0])} applies to ids from elsewhere, not to a dataset.")
        return _blend(args, args.inputs, None)
    if not folder.startswith("hf://") and storage.stat(f"{folder}/index/sources.json"):
        raise UsageError("A dataset keeps its own tokenizer, so leave out --tokenizer.")
    # Such ids have whatever markers they were given, so none are added unless asked for.
    layout = options_from(args, Layout, markers="none")
    run = _Run(args, [*args.inputs, *args.val_input])
    corpus = corpus_from(
        args, run.pins.workers, run.pins.commits, [args.output], text_field="input_ids"
    )
    return run.write(corpus, load_tokenizer(args.tokenizer), layout)


def mix(args: argparse.Namespace) -> None:
    if not args.shuffle:
        raise UsageError("A mix is one global shuffle, so --no-shuffle cannot apply.")
    if args.val_fraction:
        raise UsageError(
            "--val-fraction would upset the weights. Split the datasets before mixing."
        )
    _blend(args, [folder for folder, _ in args.datasets], [weight for _, weight in args.datasets])
