"""What a dry run finds out."""

from typing import Any

import msgspec

from tokenbeam.blend.blend import Blend
from tokenbeam.core.manifest import Input, PassedOver, Source
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.units import scan_of, weight_of
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.markers import Markers
from tokenbeam.writer.job import Job

_SAMPLED_FILES = 16
_SAMPLED_BYTES = 1 << 20


class Preview(msgspec.Struct, kw_only=True):
    """What a job would read and, if it writes a dataset, what it would write."""

    inputs: list[Input]
    files: list[Source]
    passed_over: list[PassedOver]
    splits: list[str]
    tokenizer: dict[str, Any]
    markers: Markers
    estimated_tokens: int
    notes: list[str]
    work_units: int
    output: str | None = None
    format: str | None = None
    dtype: str | None = None
    estimated_bytes: int | None = None


def _estimate(corpus: Corpus, tokenizer: FrozenTokenizer, markers: int) -> int:
    """Tokens, scaled up from the beginnings of some of the files."""
    files = [corpus.file(n) for n in range(len(corpus.sources))]
    engine, sampled = load_engine(tokenizer), files[:: -(-len(files) // _SAMPLED_FILES)]
    estimate = documents = 0.0
    for file in sampled:
        scan, tokens, size, count = scan_of(file, corpus.reading), 0, 0, 0
        scan.peeks, share = True, 1.0
        for records in records_of(scan):
            texts = [text for text in records.columns[0] if isinstance(text, str) and text]
            tokens += len(engine.encode(texts)[0].values) + markers * len(texts)
            count += len(texts)
            if (size := size + records.size) >= _SAMPLED_BYTES and scan.position > 4096:
                share = scan.position / file.size
                break
        estimate, documents = estimate + tokens / share, documents + count / share
    weights = [sum(weight_of(file, corpus.reading) for file in some) for some in (files, sampled)]
    scale = weights[0] / max(1, weights[1])
    if corpus.reading.max_documents:
        scale = min(scale, corpus.reading.max_documents * len(corpus.splits) / max(1, documents))
    return round(estimate * scale)


def make_preview(
    origin: UnitOrigin,
    tokenizer: FrozenTokenizer,
    markers: Markers,
    is_text: bool,
    job: Job | None = None,
) -> Preview:
    if isinstance(origin, Corpus) and is_text:
        tokens = _estimate(origin, tokenizer, markers.count)
    elif isinstance(origin, Blend):
        tokens = sum(one.available if one.tokens is None else one.tokens for one in origin.shares)
    else:
        tokens = origin.weight // 4
    if job and job.layout.max_tokens:
        tokens = min(tokens, job.layout.max_tokens)
    preview = Preview(
        inputs=origin.inputs,
        files=origin.sources,
        passed_over=origin.passed_over,
        splits=list(job.splits if job else origin.splits),
        tokenizer=tokenizer.describe(),
        markers=markers,
        estimated_tokens=tokens,
        notes=[*origin.notes, *markers.notes()],
        work_units=len(origin.units),
    )
    if job:
        preview.output, preview.format = job.output, job.layout.format
        preview.dtype, preview.estimated_bytes = job.dtype.name, tokens * job.dtype.itemsize
    return preview
