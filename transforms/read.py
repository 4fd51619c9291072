"""Transforms that read text corpora and token datasets."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from tokenbeam import storage
from tokenbeam.blend.blend import Blend
from tokenbeam.blend.make import open_whole
from tokenbeam.blend.passes import CHECK_INGREDIENTS, LIMITS, Sampling
from tokenbeam.core import monitor
from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.options import Reading, Selection, shared_train_on
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.corpus.corpus import Corpus, find_corpus
from tokenbeam.corpus.pretokenized import IdsBatcher
from tokenbeam.dataset.reader import dataset_tokenizer
from tokenbeam.dataset.verify import checked_manifest
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.transforms.paths import Path, path_list
from tokenbeam.transforms.plumbing.lineage import Lineage, with_lineage
from tokenbeam.transforms.plumbing.passes import Numbered, RunPass, spread, start
from tokenbeam.transforms.plumbing.runners import even_order, prepare, workers_of
from tokenbeam.transforms.plumbing.shipping import Shipped
from tokenbeam.writer.schedule import SMALL

_READING = Reading()


def _tasks(sampling: Sampling, order: Shipped[list[int]]) -> Iterator[Numbered]:
    """Each unit to read, with its limit in a mix. With none, the next stage must still be woken."""
    limits = sampling.limits()
    yield from enumerate([(unit, limits.get(unit, 0)) for unit in order.get()] or [None])


def _units(
    begin: PBegin, origin: Shipped[UnitOrigin], skip: Collection[int]
) -> PCollection[Numbered]:
    source, pipeline = origin.get(), begin.pipeline
    pending = {n: unit.weight for n, unit in enumerate(source.units) if n not in skip}
    order = Shipped(even_order(pending, workers_of(pipeline)), pipeline)
    sampling = start(pipeline, Sampling())
    if isinstance(source, Blend):
        sampling |= RunPass(CHECK_INGREDIENTS, origin, parallel=True)
    if isinstance(source, Blend) and any(share.tokens for share in source.shares):
        for step in LIMITS:
            sampling |= RunPass(step, origin, parallel=source.weight > SMALL)
    return spread(sampling | "Units" >> beam.FlatMap(_tasks, order), len(pending))


def _documents(task: Numbered, corpus: Shipped[Corpus]) -> Iterator[Documents]:
    yield from corpus.get().read(task[1][0]) if task[1] else [Documents.empty()]


class ReadDocuments(beam.PTransform[PBegin, PCollection[Documents]]):
    """Reads files, folders, globs or a Hub dataset into batches of documents.

    Files are matched when the pipeline is built, and cut into units that workers read in parallel.
    Reading has no side effects, so it is safe to retry. The options are those of the command line.

    Args:
        inputs: One or more local paths, `gs://` or `s3://` addresses, or `hf://datasets/ORG/NAME`.
        keep_fields: Other fields to carry along, for `ToRecords`, `ToIds` and `CountTokens(by=)`.
        chat: Whether the records are conversations, for `TokenizeChat`.
        unit_bytes: The size of a work unit, which changes nothing but speed.
    """

    def __init__(
        self,
        inputs: Path | Sequence[Path],
        *,
        text_field: str = _READING.text_field,
        id_field: str | None = None,
        keep_fields: Sequence[str] = (),
        val_inputs: Path | Sequence[Path] = (),
        config: str | None = None,
        split: str | None = None,
        revision: str | None = None,
        split_rule: str = "auto",
        file_type: str | None = None,
        separator: str | None = None,
        quoting: str | None = None,
        where: str | None = None,
        template: str | None = None,
        chat: bool = False,
        chat_layout: str | None = None,
        max_documents: int | None = None,
        max_document_bytes: int = _READING.max_document_bytes,
        on_bad_record: str = _READING.on_bad_record,
        unit_bytes: int | None = None,
    ) -> None:
        super().__init__()
        reading = Reading(
            text_field=text_field,
            id_field=id_field,
            keep_fields=(keep_fields,) if isinstance(keep_fields, str) else tuple(keep_fields),
            file_type=file_type,
            separator=separator,
            quoting=quoting,
            where=where,
            template=template,
            chat=chat,
            chat_layout=chat_layout,
            max_documents=max_documents,
            max_document_bytes=max_document_bytes,
            on_bad_record=on_bad_record,
        )
        self._request = (
            path_list(inputs),
            path_list(val_inputs),
            Selection(config, split, revision, split_rule),
            reading,
        )
        self._unit_bytes = unit_bytes
        self._corpus: Corpus | None = None
        self._skip: Collection[int] = ()

    @classmethod
    def resuming(cls, corpus: Corpus, finished: Collection[int] = ()) -> "ReadDocuments":
        """Reads a matched corpus, but for the units that an earlier run finished."""
        read = cls([])
        read._corpus, read._skip = corpus, finished
        return read

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_corpus": None, "_skip": ()}

    def expand(self, begin: PBegin) -> PCollection[Documents]:
        prepare(begin)
        corpus = self._corpus or find_corpus(
            *self._request, workers=workers_of(begin.pipeline), unit_bytes=self._unit_bytes
        )
        shipped: Shipped[Any] = Shipped(corpus, begin.pipeline)
        documents = _units(begin, shipped, self._skip) | "Read" >> beam.FlatMap(_documents, shipped)
        # A job that hands over its corpus has looked at its special tokens itself.
        lineage = Lineage((shipped,), is_intact=True, is_unambiguous=self._corpus is not None)
        return with_lineage(documents, lineage)


def _tokens(
    task: Numbered, origin: Shipped[Blend | Corpus], vocab_size: int, sha256: str
) -> Iterator[Tokens]:
    source, meter = origin.get(), monitor.Meter("read")
    if not task[1]:
        yield Tokens.empty()
        return
    unit, limit = task[1]
    if isinstance(source, Blend):
        batches = source.read(unit, limit)
    else:
        batches = source.read_with(unit, IdsBatcher(source.reading, vocab_size))
    for batch in batches:
        meter.add_batch(batch.position, len(batch.ids.values))
        batch.tokenizer = sha256
        yield batch


class ReadTokens(beam.PTransform[PBegin, PCollection[Tokens]]):
    """Reads a finished dataset, or one split of it, into batches of documents without markers."""

    def __init__(self, folder: Path, split: str | None = None) -> None:
        super().__init__()
        self._folder, self._split = os.fspath(folder), split
        self._given: tuple[Blend | Corpus, FrozenTokenizer, Collection[int]] | None = None

    @classmethod
    def resuming(
        cls, origin: Blend | Corpus, tokenizer: FrozenTokenizer, finished: Collection[int] = ()
    ) -> "ReadTokens":
        """Reads a mix, or files of ids, but for the units that an earlier run finished."""
        read = cls("")
        read._given = (origin, tokenizer, finished)
        return read

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_given": None}

    def _open(self, workers: int) -> tuple[Blend, FrozenTokenizer, Collection[int]]:
        manifest = checked_manifest(folder := storage.absolute(self._folder))
        blend = open_whole(folder, manifest, split=self._split, workers=workers)
        return blend, dataset_tokenizer(folder, manifest), ()

    def expand(self, begin: PBegin) -> PCollection[Tokens]:
        prepare(begin)
        origin, tokenizer, skip = self._given or self._open(workers_of(begin.pipeline))
        shipped: Shipped[Any] = Shipped(origin, begin.pipeline)
        read = beam.FlatMap(_tokens, shipped, tokenizer.vocab_size, tokenizer.sha256)
        manifests = origin.manifests if isinstance(origin, Blend) else []
        train_on = shared_train_on(manifest.options.train_on for manifest in manifests)
        return with_lineage(
            _units(begin, shipped, skip) | "Read" >> read,
            Lineage((shipped,), is_intact=True, tokenizer=tokenizer, train_on=train_on),
        )
