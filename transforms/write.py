"""The transform that shuffles tokens and writes them as a dataset."""

import os
import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tokenbeam.core.batches import Tokens
from tokenbeam.core.manifest import Input, Manifest, Source
from tokenbeam.core.options import Layout, Reading
from tokenbeam.core.origin import Origin
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.encode import as_asked
from tokenbeam.tokenizer.resolve import load_tokenizer
from tokenbeam.transforms.batching import as_batches
from tokenbeam.transforms.plumbing.lineage import lineage_of
from tokenbeam.transforms.plumbing.passes import RunPass, ToDict, gather
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped
from tokenbeam.writer import output
from tokenbeam.writer.collect import Collector, Summary
from tokenbeam.writer.job import Job, make_job
from tokenbeam.writer.plan import Plan, start_plan
from tokenbeam.writer.schedule import schedule

Named = tuple[str, Summary | None]
_NOTHING: Named = ("", None)


class _WriteParts(beam.DoFn):
    def __init__(self, job: Shipped[Job]) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._collector = Collector(self._job.get())

    def process(self, batch: Tokens) -> Iterator[Named]:
        if batch.trail.unit is None and self._job.get().origin.units:  # every unit was finished
            yield _NOTHING
            return
        summary = self._collector.add(batch)
        if summary:
            yield summary.name, summary

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if not self._job.get().origin.units and (summary := self._collector.finish()):
            yield GlobalWindows.windowed_value((summary.name, summary))
        del self._collector


def _plan(summaries: dict[str, Summary | None], job: Shipped[Job]) -> Plan:
    return start_plan(job.get(), filter(None, summaries.values()))


def _collection(id_field: str | None) -> Origin:
    reading = Reading(id_field=id_field)
    return Origin(
        identity=uuid.uuid4().hex,
        inputs=[Input("", reading)],
        sources=[Source("(collection)", "train", 0, "", 0)],
        splits=["train"],
        reading=reading,
    )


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
        packing: str = "concat",
        pad_token: str | int | None = None,
        id_field: str | None = None,
        work_dir: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        given = locals()
        super().__init__()
        self._layout = Layout(**{field: given[field] for field in Layout.__struct_fields__})
        self._output, self._tokenizer, self._id_field = os.fspath(output), tokenizer, id_field
        self._work_dir, self._overwrite = work_dir and os.fspath(work_dir), overwrite

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None}

    def _job(self, tokens: PCollection[Any]) -> Job:
        lineage = lineage_of(tokens)
        tokenizer = (
            lineage.tokenizer if self._tokenizer is None else load_tokenizer(self._tokenizer)
        )
        if tokenizer is None:
            raise UsageError("WriteTokenShards needs `tokenizer` here: the one that made the ids.")
        if lineage.tokenizer and lineage.tokenizer.sha256 != tokenizer.sha256:
            raise UsageError(
                f"These tokens were made by {lineage.tokenizer.name}, not by {tokenizer.name}."
            )
        tokenizer = as_asked(tokenizer, lineage.encoding)
        origin = lineage.origin.get() if lineage.origin else _collection(self._id_field)
        if self._id_field not in (None, origin.reading.id_field):
            raise UsageError("Give id_field to ReadDocuments, which reads it.")
        places = (self._output, self._work_dir or None)
        return make_job(origin, tokenizer, self._layout, *places, self._overwrite, lineage.encoding)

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
        write = beam.ParDo(_WriteParts(shipped)).with_output_types(Any)
        summaries = as_batches(tokens) | "WriteParts" >> write
        if not job.origin.units:  # the collection may be empty
            nothing = tokens.pipeline | "Nothing" >> beam.Create([_NOTHING]).with_output_types(Any)
            summaries = (summaries, nothing) | beam.Flatten()
        state: PCollection[Any] = gather(summaries, ToDict) | "Plan" >> beam.Map(_plan, shipped)
        for number, (step, parallel) in enumerate(schedule(job), 1):
            state |= f"{number}.{step.name}" >> RunPass(step, shipped, parallel)
        state.element_type = Manifest
        return state
