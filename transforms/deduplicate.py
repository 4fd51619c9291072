"""The transform that removes exact and near duplicates."""

import dataclasses
import os
import uuid
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, cast

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tokenbeam import storage
from tokenbeam.core.batches import Tokens
from tokenbeam.core.options import Choosing, Layout
from tokenbeam.errors import UsageError
from tokenbeam.select.dedup.search import search_passes
from tokenbeam.select.dedup.spool import Chunk, Spool, Spooler
from tokenbeam.transforms.batching import as_tokens, ledgers_left_behind
from tokenbeam.transforms.plumbing.lineage import lineage_of, with_lineage
from tokenbeam.transforms.plumbing.passes import Numbered, RunPass, ToDict, combine_all, spread
from tokenbeam.transforms.plumbing.runners import prepare
from tokenbeam.transforms.plumbing.shipping import Shipped, temporary_folder
from tokenbeam.writer.schedule import is_large

Run = tuple[str, list[Chunk]]


class _SpoolFn(beam.DoFn):
    """A unit's chunks are known by the unit, so that one which was read twice counts once."""

    def __init__(self, spool: Shipped[Spool], has_units: bool) -> None:
        self._spool, self._has_units = spool, has_units

    def start_bundle(self) -> None:
        self._spooler = Spooler(self._spool.get())

    def process(self, batch: Tokens) -> Iterator[Run]:
        self._spooler.add(batch)
        if self._has_units and batch.position and batch.position.ends_unit:
            yield f"unit {batch.position.unit}", self._spooler.end_run()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if chunks := self._spooler.end_run():
            yield GlobalWindows.windowed_value((chunks[0].run, chunks))
        del self._spooler


def _chunks(runs: dict[str, list[Chunk]]) -> list[Chunk]:
    return [chunk for name in sorted(runs) for chunk in runs[name]]


def _runs(chunks: list[Chunk]) -> Iterator[Numbered]:
    yield from enumerate(list(run) for _, run in groupby(chunks, attrgetter("run")))


def _read(task: Numbered, spool: Shipped[Spool]) -> Iterator[Tokens]:
    for chunk in task[1]:
        yield from spool.get().read(chunk)


class Deduplicate(beam.PTransform[PCollection[Any], PCollection[Tokens]]):
    """Removes the training documents that repeat an earlier or a held-out one.

    It takes the output of `Tokenize`, `ReadTokens` or `ToIds`. The batches wait in files while the
    workers search, and then go on as they were, with each removal counted and listed. Every step is
    safe to repeat.

    Args:
        mode: `exact` for equal ids, or `near`.
        similarity: For `near`, the Jaccard similarity from which documents count as copies.
        tokenizer: The one that made the ids. Needed when a step of your own comes in between.
        val_fraction: The share that `WriteTokenShards` will hold out, which is never removed.
        work_dir: Where the batches wait. By default, the pipeline's temporary location.
    """

    def __init__(
        self,
        mode: str = "exact",
        *,
        similarity: float | None = None,
        tokenizer: Any = None,
        val_fraction: float = 0.0,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self._choosing = Choosing(dedup=mode, similarity=similarity)
        self._mode, self._tokenizer, self._work_dir = mode, tokenizer, work_dir
        self._val_fraction = Layout(val_fraction=val_fraction).val_fraction  # which checks it

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokenizer": None}

    def _spool(self, tokens: PCollection[Any]) -> Spool:
        lineage = lineage_of(tokens)
        tokenizer = lineage.tokenizer_for("Deduplicate", self._tokenizer)
        folder = self._work_dir or temporary_folder(tokens.pipeline)
        if folder is None:
            raise UsageError("Removing duplicates needs a --temp_location that workers can reach.")
        origin = lineage.origin()
        return Spool(
            choosing=self._choosing,
            tokenizer=tokenizer,
            sources=origin.sources,
            folder=f"{storage.absolute(folder)}/tokenbeam-dedup-{uuid.uuid4().hex}",
            origin=origin,
            val_fraction=self._val_fraction,
        )

    def expand(self, tokens: PCollection[Any]) -> PCollection[Tokens]:
        prepare(tokens)
        lineage, pipeline = lineage_of(tokens), tokens.pipeline
        spool = Shipped(self._spool(tokens), pipeline)

        def write(batches: PCollection[Tokens], label: str) -> PCollection[Any]:
            step = beam.ParDo(_SpoolFn(spool, lineage.is_intact)).with_output_types(Any)
            return cast("PCollection[Any]", batches | label >> step)

        runs = write(as_tokens(tokens), "Spool")
        if not lineage.is_intact:
            others = [
                write(ledgers, f"SpoolLedgers{number}")
                for number, ledgers in enumerate(ledgers_left_behind(tokens))
            ]
            runs = (runs, *others) | beam.Flatten()
        state: PCollection[Any] = combine_all(runs, ToDict) | "Chunks" >> beam.Map(_chunks)
        large = is_large(spool.get().origin, spool.get().folder)
        for step, parallel in search_passes(self._mode, large):
            state |= RunPass(step, spool, parallel)
        kept = spread(state | "Runs" >> beam.FlatMap(_runs)) | "Read" >> beam.FlatMap(_read, spool)
        after = dataclasses.replace(
            lineage, has_steps=True, taken_apart=(), tokenizer=spool.get().tokenizer
        )
        return with_lineage(kept, after)
