"""The transform that shuffles tokens and writes them as a dataset."""

import os
from collections.abc import Iterator
from typing import Any, cast

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue
from msgspec.structs import replace

from tokenbeam.blend.blend import Blend
from tokenbeam.blend.weigh import WEIGH
from tokenbeam.core.batches import Tokens
from tokenbeam.core.manifest import Manifest
from tokenbeam.core.options import Layout, narrowed_train_on
from tokenbeam.core.origin import Collection
from tokenbeam.errors import UsageError
from tokenbeam.select.dedup.parts import PartChunks
from tokenbeam.select.dedup.search import search_passes
from tokenbeam.tokenizer.encode import as_asked
from tokenbeam.transforms.batching import as_tokens, ledgers_left_behind
from tokenbeam.transforms.plumbing.lineage import lineage_of
from tokenbeam.transforms.plumbing.passes import RunPass, ToDict, combine_all
from tokenbeam.transforms.plumbing.runners import prepare, workers_of
from tokenbeam.transforms.plumbing.shipping import Shipped
from tokenbeam.writer import output
from tokenbeam.writer.collect import Summary, collector_for
from tokenbeam.writer.job import Job, make_job
from tokenbeam.writer.plan import Plan, start_plan
from tokenbeam.writer.schedule import is_large, schedule

Named = tuple[str, Summary | None]
_NOTHING: Named = ("", None)


class _WriteParts(beam.DoFn):
    def __init__(self, job: Shipped[Job]) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._collector = collector_for(self._job.get())

    def process(self, batch: Tokens) -> Iterator[Named]:
        if summary := self._collector.add(batch):
            yield summary.name, summary

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if summary := self._collector.end_bundle():
            yield GlobalWindows.windowed_value((summary.name, summary))
        del self._collector


def _plan(summaries: dict[str, Summary | None], job: Shipped[Job]) -> Plan:
    return start_plan(job.get(), filter(None, summaries.values()))


class WriteTokenShards(beam.PTransform[PCollection[Any], PCollection[Manifest]]):
    """Shuffles the output of `Tokenize`, `ReadTokens` or `ToIds` and writes it as a dataset.

    Returns the manifest, as one element, once it is written. Straight after `ReadDocuments` and
    `Tokenize`, it writes the same bytes as the command line. Any other collection is ordered by its
    content, which takes one more exchange through the work folder. Every step is safe to repeat,
    also concurrently. The options are those of the command line.

    Args:
        tokenizer: The one that made the ids. Needed when another step comes in between.
        id_field: For a collection made in the pipeline, the field to keep as each document's id.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        tokenizer: Any = None,
        *,
        format: str = "npy",
        name: str | None = None,
        shard_tokens: int | None = None,
        num_shards: int | None = None,
        seed: int = 0,
        shuffle: bool = True,
        markers: str = "auto",
        bos_token: str | int | None = None,
        eos_token: str | int | None = None,
        val_fraction: float = 0.0,
        max_tokens: int | None = None,
        seq_len: int | None = None,
        packing: str = "auto",
        pad_token: str | int | None = None,
        train_on: str | None = None,
        too_long: str = "skip",
        id_field: str | None = None,
        work_dir: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        self._layout = Layout(
            format=format,
            name=name,
            shard_tokens=shard_tokens,
            num_shards=num_shards,
            seed=seed,
            shuffle=shuffle,
            markers=markers,
            bos_token=bos_token,
            eos_token=eos_token,
            val_fraction=val_fraction,
            max_tokens=max_tokens,
            seq_len=seq_len,
            packing=packing,
            pad_token=pad_token,
            train_on=train_on,
            too_long=too_long,
        )
        self._output, self._tokenizer, self._id_field = os.fspath(output), tokenizer, id_field
        self._work_dir, self._overwrite = work_dir and os.fspath(work_dir), overwrite

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None}

    def _job(self, tokens: PCollection[Any]) -> Job:
        lineage = lineage_of(tokens)
        tokenizer = lineage.tokenizer_for("WriteTokenShards", self._tokenizer)
        tokenizer = as_asked(tokenizer, lineage.encoding)
        origin = lineage.origin(self._id_field)
        if self._id_field not in (None, origin.reading.id_field):
            raise UsageError("Give id_field to ReadDocuments, which reads it.")
        train_on = narrowed_train_on(self._layout.train_on, lineage.train_on)
        return make_job(
            origin,
            tokenizer,
            replace(self._layout, train_on=train_on),
            self._output,
            work_dir=self._work_dir or None,
            overwrite=self._overwrite,
            encoding=lineage.encoding,
            has_steps=lineage.has_steps,
            is_edited=lineage.is_edited,
        )

    def expand(self, tokens: PCollection[Any]) -> PCollection[Manifest]:
        prepare(tokens)
        job = self._job(tokens)
        output.check_output(job)
        return RunJob(job).expand(tokens)


class RunJob(beam.PTransform[PCollection[Any], PCollection[Manifest]]):
    """Writes the dataset of a job whose output has been checked."""

    def __init__(self, job: Job) -> None:
        super().__init__("WriteTokenShards")
        self._job = job

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_job": None}

    def expand(self, tokens: PCollection[Any]) -> PCollection[Manifest]:
        job = self._job
        shipped = Shipped(job, tokens.pipeline)

        def write_parts(batches: PCollection[Tokens], label: str) -> PCollection[Any]:
            write = beam.ParDo(_WriteParts(shipped)).with_output_types(Any)
            return cast("PCollection[Any]", batches | label >> write)

        summaries = write_parts(as_tokens(tokens), "WriteParts")
        if isinstance(job.origin, Collection):
            # Only summaries are flattened, since a local runner holds all that is flattened.
            others = [
                write_parts(ledgers, f"WriteLedgers{number}")
                for number, ledgers in enumerate(ledgers_left_behind(tokens))
            ]
            nothing = beam.Create([_NOTHING]).with_output_types(Any)  # if all else is empty
            summaries = (
                summaries,
                tokens.pipeline | "Nothing" >> nothing,
                *others,
            ) | beam.Flatten()
        state: PCollection[Any] = combine_all(summaries, ToDict) | "Plan" >> beam.Map(
            _plan, shipped
        )
        if job.choosing.dedup:
            chunks = Shipped(PartChunks.of_job(job), tokens.pipeline)
            large = is_large(job.origin, job.work)
            for search_step, parallel in search_passes(job.choosing.dedup, large):
                state |= f"Dedup.{search_step.name}" >> RunPass(search_step, chunks, parallel)
        if isinstance(job.origin, Blend) and job.origin.weighs_later:
            for step in WEIGH:
                state |= f"Weigh.{step.name}" >> RunPass(step, shipped, parallel=True)
        passes = schedule(job, workers_of(tokens.pipeline))
        for number, (step, parallel) in enumerate(passes, 1):
            state |= f"{number}.{step.name}" >> RunPass(step, shipped, parallel)
        state.element_type = Manifest
        return state
