"""The short summaries that commands end with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tokenbeam import storage
from tokenbeam.core.manifest import REJECTS, REMOVED, Manifest, PassedOver, Source, Split
from tokenbeam.core.origin import Origin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.errors import listed
from tokenbeam.formats import get_format
from tokenbeam.formats.base import Format
from tokenbeam.formats.recipes import LOCAL_COPY, copy_step, loader_recipe
from tokenbeam.pipelines.cli import masks
from tokenbeam.pipelines.preview import Preview
from tokenbeam.pipelines.terminal import plural, scaled, table
from tokenbeam.tokenizer.frozen import Token
from tokenbeam.tokenizer.markers import Markers
from tokenbeam.tools.losses import Loss, losses_of, ranked

Rows = Iterator[tuple[str, str]]
_MOST_LOSSES = 5
_TRAINED_PARTS = {
    "assistant": "the assistant's turns",
    "last": "the assistant's last turn",
    "all": "every token",
}


def markers_row(markers: Markers, is_chat: bool = False) -> tuple[str, str]:
    if is_chat:
        return "markers", "a conversation has those that its template writes, and no others"

    def describe(role: str, token: Token | None, used: object, where: str) -> str:
        if token is None:
            return f"no {role}"
        return f"{role} {token.text} ({token.id}) {where if used else 'not written'}"

    before = describe("BOS", markers.bos, markers.before, "before each document")
    after = describe("EOS", markers.eos, markers.after, "after each document")
    return "markers", f"{before}; {after}"


def file_rows(sources: Sequence[Source]) -> Rows:
    names = defaultdict(list)
    for source in sources:
        names[source.split].append(source.name)
    for split, files in names.items():
        yield f"{split} from", f"{plural(len(files), 'file')}: {listed(files, 3)}"


def passed_over_rows(files: Sequence[PassedOver]) -> Rows:
    names = defaultdict(list)
    for file in files:
        names[file.reason].append(file.name)
    for reason, found in names.items():
        yield "passed over", f"{listed(found, 20)} ({reason})"


def _by_reason(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())


def loss_rows(
    skipped: Mapping[str, int], losses: Sequence[Loss], lists: Sequence[str] = ()
) -> Rows:
    if skipped:
        yield "left out", _by_reason(skipped) + (f" (see {' and '.join(lists)})" if lists else "")
    for loss in losses[:_MOST_LOSSES]:
        share = "" if loss.share is None else f" ({loss.share:.1%} of its documents)"
        yield "", f"{loss.source}: {_by_reason(loss.reasons)}{share}"
    if others := losses[_MOST_LOSSES:]:
        total = sum(loss.documents for loss in others)
        yield "", f"{plural(len(others), 'other source')}: {total:,}"


def _length_rows(manifest: Manifest) -> Rows:
    """What became of the conversations that are longer than a row."""
    if manifest.skipped.get("too_long"):
        if manifest.options.too_long == "cut":
            yield "", "too_long: no trained turn ends within a row. A larger --seq-len keeps more"
        else:
            yield "", "too_long: longer than a row. --too-long cut keeps the turns that fit"
    if manifest.cut:
        yield "cut", f"{plural(manifest.cut, 'conversation')}, at a turn's end, to fit in a row"


def _change_rows(repaired: int, spelled: int) -> Rows:
    if repaired:
        yield "repaired", f"{plural(repaired, 'document')} with lone surrogates, now U+FFFD"
    if spelled:
        yield "special tokens", f"spelled in {plural(spelled, 'document')}, and tokenized as text"


def with_notes(heading: str, rows: Iterable[tuple[str, str]], notes: Sequence[str]) -> str:
    return "\n".join([heading, table(rows), *(f"Note: {note}" for note in notes)])


def _split_row(split: Split, seq_len: int | None) -> str:
    facts = [
        plural(split.documents, "document"),
        plural(split.tokens, "token"),
    ]
    if split.trained_tokens is not None:
        share = split.trained_tokens / max(1, split.document_tokens)
        facts.append(f"{split.trained_tokens:,} trained ({share:.1%} of the documents' tokens)")
    facts.append(plural(len(split.shards), "shard"))
    if seq_len:
        facts.append(f"{plural(split.tokens // seq_len, 'row')} of {seq_len:,}")
    if split.padding:
        facts.append(f"{split.padding:,} tokens of padding ({split.padding / split.tokens:.3%})")
    if split.remainder:
        facts.append(f"a remainder of {plural(split.remainder.tokens, 'token')}, kept in index/")
    return ", ".join(facts)


def dataset_rows(manifest: Manifest, sources: Sequence[Source], losses: Sequence[Loss]) -> Rows:
    info = manifest.tokenizer
    for name, split in manifest.splits.items():
        yield name, _split_row(split, manifest.options.seq_len)
    for one in manifest.datasets:
        share = one.tokens / max(1, sum(other.tokens for other in manifest.datasets))
        epochs = one.tokens / max(1, one.available_tokens)
        yield (
            f"from {one.name}",
            f"{plural(one.tokens, 'token')}, {share:.1%} of train, {epochs:.3f} epochs",
        )
    if not manifest.datasets:
        yield from file_rows(sources)
    yield from passed_over_rows(manifest.passed_over)
    options = manifest.options
    order = f"shuffled with seed {options.seed}" if options.shuffle else "not shuffled"
    size = sum(shard.bytes for split in manifest.splits.values() for shard in split.shards)
    yield "format", f"{manifest.format}, {manifest.dtype}, {scaled(size, 'B')}, {order}"
    engine = f", by {info.engine}" if info.engine else ""
    yield "tokenizer", f"{info.name}, {info.vocab_size:,} ids{engine}"
    named = ((info.bos_token, info.bos_id), (info.eos_token, info.eos_id))
    tokens = [None if text is None or id is None else Token(text, id) for text, id in named]
    train_on = options.train_on
    yield markers_row(Markers(manifest.markers, *tokens), is_chat=bool(train_on))
    if train_on:
        yield "trained", f"{_TRAINED_PARTS[train_on]} of a conversation"
    lists = [file.path for file in manifest.files if file.path in (REJECTS, REMOVED)]
    yield from loss_rows(manifest.skipped, losses, lists)
    yield from _length_rows(manifest)
    if REMOVED in lists:
        yield "", "`tokenbeam inspect --removed` shows removed documents beside their partners"
    yield from _change_rows(manifest.repaired, manifest.spelled_special)


def of_dataset(heading: str, folder: str, manifest: Manifest, sources: Sequence[Source]) -> str:
    rows = dataset_rows(manifest, sources, losses_of(folder, manifest))
    return with_notes(heading, rows, manifest.notes)


def _recipe(format: Format, manifest: Manifest, folder: str) -> list[str]:
    if format.reads_buckets or storage.is_local(folder):
        return format.recipe(manifest, folder)
    lines = format.recipe(manifest, LOCAL_COPY)
    return [copy_step(folder, LOCAL_COPY), *lines] if lines else []


def of_training(manifest: Manifest, folder: str, chose_format: bool) -> str:
    """How to train on the dataset. Whoever chose no format has asked for no trainer."""
    format = get_format(manifest.format)
    trainer, lines = format.trainer, _recipe(format, manifest, folder)
    if not (chose_format and lines):
        trainer, lines = "your own loop", loader_recipe(manifest, folder)
    # The lines are not indented, so that Python and YAML can be pasted as they are.
    return "\n".join([f"\nTo train with {trainer}:", *lines])


def of_preview(preview: Preview) -> str:
    size = scaled(sum(file.size for file in preview.files), "B")
    estimate = f"about {scaled(preview.estimated_tokens)} tokens"
    if preview.estimated_trained_tokens is not None:
        estimate += f", {scaled(preview.estimated_trained_tokens)} trained"
    rows = [
        *file_rows(preview.files),
        *passed_over_rows(preview.passed_over),
        ("input", f"{size}, in {plural(preview.work_units, 'work unit')}"),
        ("splits", ", ".join(preview.splits)),
        ("tokenizer", f"{preview.tokenizer['name']}, {preview.tokenizer['vocab_size']:,} ids"),
        markers_row(preview.markers, is_chat=bool(preview.train_on or preview.conversation)),
        ("estimate", estimate),
    ]
    if preview.estimated_bytes is not None:
        room = f"about {scaled(preview.estimated_bytes, 'B')} in {preview.output}"
        rows.append(("output", f"{preview.format}, {preview.dtype}, {room}"))
    if plan := preview.dataflow:
        counts = f"{plan.num_workers:,} at first, {plan.max_num_workers:,} at most"
        rows.append(("workers", f"{counts} ({plan.machine_type or 'Dataflow Prime'})"))
        hours = "under 0.1" if plan.vcpu_hours < 0.1 else f"about {scaled(plan.vcpu_hours)}"
        temporary = f"{scaled(plan.temporary_bytes, 'B')} of temporary storage"
        rows.append(("cost", f"{hours} vCPU-hours of work, and {temporary}"))
    lines = [with_notes("Dry run: nothing was written.", rows, preview.notes)]
    if preview.conversation:
        lines += ["", "One conversation, as the model would get it:"]
        lines += masks.lines_of(preview.conversation)
    return "\n".join(lines)


def of_counts(result: dict[str, Any], markers: Markers, origin: Origin) -> str:
    is_chat = isinstance(origin, Corpus) and origin.reading.chat

    def rows() -> Rows:
        for name, totals in result["splits"].items():
            counts = (
                f"{plural(totals['documents'], 'document')}, {plural(totals['tokens'], 'token')}"
            )
            if is_chat:
                share = f"{totals['trained_tokens']:,} trained"
            else:
                share = f"{totals['text_tokens']:,} without markers"
            yield name, f"{counts} ({share}), {totals['bytes']:,} bytes"
        yield from file_rows(origin.sources)
        yield from passed_over_rows(origin.passed_over)
        yield "tokenizer", result["tokenizer"]["name"]
        yield markers_row(markers, is_chat)
        kept = {origin.sources[0].name: result["documents"]} if len(origin.sources) == 1 else None
        yield from loss_rows(result["skipped"], ranked(result["skipped_by_source"], kept))
        yield from _change_rows(result["repaired"], result["spelled_special"])

    heading = f"{plural(result['tokens'], 'token')} in {plural(result['documents'], 'document')}"
    return with_notes(heading, rows(), [*result["notes"], *markers.notes()])
