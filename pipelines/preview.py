"""What a dry run finds out."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tokenbeam.blend.blend import Blend
from tokenbeam.chat.batch import tokenize_chat
from tokenbeam.chat.conversation import Conversation
from tokenbeam.core import masks
from tokenbeam.core.batches import Documents, Tokens, provenance
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.manifest import Input, PassedOver, Source
from tokenbeam.core.options import Encoding, Layout
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.core.ragged import Ragged
from tokenbeam.corpus.batcher import repaired_conversation
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.units import scan_of, weight_of
from tokenbeam.pipelines.runners.sizing import Plan
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.markers import Markers
from tokenbeam.tools.stretches import Stretch, stretches_of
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
    train_on: str | None = None  # these three are for conversations
    estimated_trained_tokens: int | None = None
    conversation: list[Stretch] | None = None
    dataflow: Plan | None = None


class _PlainSample:
    """Counts the documents and tokens in some records."""

    def __init__(self, tokenizer: FrozenTokenizer, markers: Markers) -> None:
        self._engine, self._markers = load_engine(tokenizer), markers.count

    def measure(self, values: Sequence[Any]) -> Counter[str]:
        texts = [text for text in values if isinstance(text, str) and text]
        tokens = len(self._engine.encode(texts)[0].values) + self._markers * len(texts)
        return Counter(documents=len(texts), tokens=tokens)


class _ChatSample:
    """Also counts trained tokens, and keeps a conversation to show and the causes of losses."""

    def __init__(self, tokenizer: FrozenTokenizer, encoding: Encoding, layout: Layout) -> None:
        self._tokenizer, self._encoding, self._layout = tokenizer, encoding, layout
        self._read, self._ledger = 0, Ledger()
        self.conversation: list[Stretch] | None = None

    def _tokens(self, conversations: list[Conversation]) -> Tokens:
        count, layout = len(conversations), self._layout
        batch = Documents(
            texts=[""] * count, conversations=conversations, provenance=provenance(count)
        )
        tokens = tokenize_chat(
            batch,
            self._tokenizer,
            self._encoding,
            skip_bad=True,
            file_of=str,
            train_on=layout.train_on or "assistant",
        )
        return masks.fit(tokens, layout.seq_len, layout.too_long) if layout.seq_len else tokens

    def _keep_one(self, ids: Ragged, trained: Ragged) -> None:
        """The first with several trained turns, if any has, since that says more of the mask."""
        several = (n for n in range(len(ids)) if np.count_nonzero(np.diff(trained[n])) > 2)
        number = next(several, 0)
        self.conversation = stretches_of(self._tokenizer, ids[number], trained[number])

    def measure(self, values: Sequence[Any]) -> Counter[str]:
        found = [repaired_conversation(one)[0] for one in values if isinstance(one, Conversation)]
        if not found:
            return Counter()
        tokens = self._tokens(found)
        self._read, self._ledger = self._read + len(found), self._ledger + tokens.ledger
        assert tokens.mask is not None
        trained = masks.is_trained(tokens.mask)
        if self.conversation is None and len(tokens):
            self._keep_one(tokens.ids, Ragged(trained, tokens.ids.bounds))
        return Counter(documents=len(found), tokens=len(trained), trained=int(trained.sum()))

    def notes(self) -> list[str]:
        skipped, notes = self._ledger.skipped, []
        if skipped:
            lost = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
            notes.append(
                f"Of a sample of {self._read:,} conversations, these are not kept: {lost}."
            )
        if "too_long" in skipped and self._layout.too_long != "cut":
            notes.append("--too-long cut keeps the turns that fit in a row.")
        if self._ledger.bad:
            notes.append(f"The first bad conversation: {self._ledger.bad[0].detail}.")
        return notes


def _estimate(corpus: Corpus, sample: _PlainSample | _ChatSample) -> Counter[str]:
    """What the sample measures, scaled up from the beginnings of some of the files."""
    files = [corpus.file(n) for n in range(len(corpus.sources))]
    sampled = files[:: math.ceil(len(files) / _SAMPLED_FILES)]
    totals: defaultdict[str, float] = defaultdict(float)
    for file in sampled:
        scan = scan_of(file, corpus.reading)
        scan.peeks = True
        found: Counter[str] = Counter()
        size, share = 0, 1.0  # the share of the file that was read
        for records in records_of(scan):
            found += sample.measure(records.columns[0])
            size += records.size
            if size >= _SAMPLED_BYTES and scan.position > 4096:
                share = scan.position / file.size
                break
        for name, count in found.items():
            totals[name] += count / share
    whole_weight = sum(weight_of(file, corpus.reading) for file in files)
    sampled_weight = sum(weight_of(file, corpus.reading) for file in sampled)
    scale = whole_weight / max(1, sampled_weight)
    if corpus.reading.max_documents:
        most = corpus.reading.max_documents * len(corpus.splits)
        scale = min(scale, most / max(1, totals["documents"]))
    return Counter({name: round(total * scale) for name, total in totals.items()})


def make_preview(
    origin: UnitOrigin,
    tokenizer: FrozenTokenizer,
    markers: Markers,
    encoding: Encoding,
    layout: Layout,
    *,
    is_text: bool,
    job: Job | None = None,
) -> Preview:
    """A count has no `job`."""
    chat, trained = None, None
    if isinstance(origin, Corpus) and origin.reading.chat and is_text:
        chat = _ChatSample(tokenizer, encoding, layout)
        found = _estimate(origin, chat)
        tokens, trained = found["tokens"], found["trained"]
    elif isinstance(origin, Corpus) and is_text:
        tokens = _estimate(origin, _PlainSample(tokenizer, markers))["tokens"]
    elif isinstance(origin, Blend):
        tokens = sum(one.available if one.tokens is None else one.tokens for one in origin.shares)
    else:
        tokens = origin.weight // 4  # files of ids, at about four bytes each
    if layout.max_tokens and tokens > layout.max_tokens:
        trained = trained and trained * layout.max_tokens // tokens
        tokens = layout.max_tokens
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
        train_on=layout.train_on,
        estimated_trained_tokens=trained,
    )
    if chat:
        preview.conversation = chat.conversation
        preview.notes += chat.notes()
    if job:
        preview.output, preview.format = job.output, job.layout.format
        preview.dtype, preview.estimated_bytes = job.dtype.name, tokens * job.dtype.itemsize
        if layout.train_on:
            preview.estimated_bytes += tokens  # the mask
    return preview
