"""The `inspect` command."""

import argparse

import msgspec

from tokenbeam import storage
from tokenbeam.core.manifest import REMOVED, Manifest, read_manifest, read_sources
from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.pipelines import terminal
from tokenbeam.pipelines.cli import masks, summary
from tokenbeam.tools import pairs, stats, trace
from tokenbeam.tools.losses import losses_of
from tokenbeam.tools.stretches import MaskedView, with_mask
from tokenbeam.tools.trace import DocumentView

_OUR_PAGE = b'<meta name="generator" content="tokenbeam">'


def _describe(shown: DocumentView) -> str:
    place = f"{shown.file}, row {shown.row:,}" if shown.row else shown.file
    size = terminal.plural(shown.tokens, "token")
    if isinstance(shown, MaskedView):
        size += f", {shown.trained_tokens:,} trained"
    line = f"Document {shown.document:,}, {size}, from {place}"
    line += f", id {shown.id!r}" if shown.id else ""
    line += "" if shown.offset is None else f"; this is its token {shown.offset:,}"
    if isinstance(shown, MaskedView):
        if shown.stretches:
            return "\n".join([line, *masks.lines_of(shown.stretches)])
        line += ", which is trained" if shown.token_is_trained else ", which is not trained"
    return "\n  | ".join([line, *shown.text.split("\n")])


def _describe_pair(heading: str, pair: pairs.Pair) -> str:
    lines = [f"{heading}{pair.reason}, score {pair.score:.2f}"]
    for side in (pair.removed, pair.partner):
        note = f" ({side.note})" if side.note else ""
        lines.append(f"  {side.role}: {side.file}, row {side.row:,}{note}")
        text = "".join(f">>>{one.text}<<<" if one.shared else one.text for one in side.passages)
        if text:
            lines += [f"  | {line}" for line in text.split("\n")]
    return "\n".join(lines)


def _show_removed(folder: str, manifest: Manifest, args: argparse.Namespace) -> None:
    review, losses = pairs.review(folder, manifest, args.samples), losses_of(folder, manifest)
    if args.json:
        return terminal.say_json(msgspec.structs.asdict(review) | {"losses": losses})
    sections = [summary.with_notes(folder, summary.loss_rows(manifest.skipped, losses), [])]
    if not review.reasons:
        sections.append(f"This dataset has no {REMOVED}, so there are no pairs to show.")
    if review.largest_clusters:
        sections.append("The largest clusters. Shared text is >>>marked<<<.")
    for cluster in review.largest_clusters:
        heading = f"{cluster.documents:,} removed for one partner, such as this: "
        sections.append(_describe_pair(heading, cluster.example))
    if review.lowest_scores:
        sections.append("The lowest scores for each reason. Shared text is >>>marked<<<.")
    sections += [_describe_pair("", pair) for pair in review.lowest_scores]
    return terminal.say("\n\n".join(sections))


def _traced(dataset: Dataset, shard: int | None, position: int) -> DocumentView | None:
    start, stop = (
        (0, dataset.num_tokens) if shard is None else dataset.shard_starts[shard : shard + 2]
    )
    if not 0 <= position < stop - start:
        raise UsageError(f"--position must be from 0 to {stop - start - 1:,}.")
    return trace.trace(dataset, start + position)


def _write_report(
    dataset: Dataset, measured: stats.Stats, samples: list[DocumentView], path: str, most_pairs: int
) -> None:
    try:
        from tokenbeam.tools import report
    except ModuleNotFoundError as error:
        raise UsageError(
            "--html needs tokenbeam's `report` extra: pip install jinja2 matplotlib"
        ) from error
    uri = storage.absolute(path)
    old = storage.stat(uri)
    if old and old.size and _OUR_PAGE not in storage.read(uri, 0, min(old.size, 500)):
        raise TokenbeamError(f"{uri} exists and is not a report. Choose another name.")
    facts = list(summary.dataset_rows(dataset.manifest, read_sources(dataset.folder), losses=[]))
    review = pairs.review(dataset.folder, dataset.manifest, most_pairs)
    storage.write_all(uri, report.render(dataset, measured, facts, samples, review).encode())


def _summarise(dataset: Dataset, args: argparse.Namespace) -> None:
    manifest, measured = dataset.manifest, stats.measure(dataset)
    samples = [with_mask(dataset, shown) for shown in trace.samples(dataset, args.samples)]
    if args.html:
        _write_report(dataset, measured, samples, args.html, args.samples)
    if args.json:
        totals = manifest.splits[dataset.split]
        result = {
            "split": dataset.split,
            "documents": totals.documents,
            "tokens": totals.tokens,
            "padding": totals.padding,
            "skipped": manifest.skipped,
            "losses": losses_of(dataset.folder, manifest),
            "measured_documents": measured.documents,
            "length_percentiles": measured.percentiles(),
            "bytes_per_token": measured.bytes_per_token,
            "tokens_by_source": dict(measured.sources.most_common()),
            "samples": samples,
        }
        if totals.trained_tokens is not None:
            result |= {"trained_tokens": totals.trained_tokens, "cut": manifest.cut}
        return terminal.say_json(result)
    if args.html:
        return terminal.say(f"Wrote {args.html}")
    names = {0: "min", 50: "median", 100: "max"}
    lengths = ", ".join(f"{names.get(p, f'p{p}')} {n:,}" for p, n in measured.percentiles().items())
    if measured.documents < len(dataset):
        lengths += f" (of {measured.documents:,} documents)"
    rows = [
        *summary.dataset_rows(
            manifest, read_sources(dataset.folder), losses_of(dataset.folder, manifest)
        ),
        (f"{dataset.split} lengths", lengths),
    ]
    if measured.bytes_per_token:
        rows.append(("bytes per token", f"{measured.bytes_per_token:.2f}"))
    heading = summary.with_notes(dataset.folder, rows, manifest.notes)
    return masks.say("\n\n".join([heading, *map(_describe, samples)]))


def inspect(args: argparse.Namespace) -> None:
    if args.shard is not None and args.position is None:
        raise UsageError("--shard needs --position.")
    views = (args.document, args.position, args.html, args.removed or None)
    if sum(value is not None for value in views) > 1:
        raise UsageError("Give one of --document, --position, --removed and --html.")
    folder = storage.absolute(args.folder)
    manifest = read_manifest(folder)
    if args.removed:
        return _show_removed(folder, manifest, args)
    split, shard = args.split or next(iter(manifest.splits)), None
    if args.shard is not None:
        split, shard = trace.find_shard(manifest, split, args.shard)
    dataset = Dataset(folder, manifest, split, mapped=False)
    if args.document is not None:
        shown: DocumentView | None = trace.show_document(dataset, args.document, whole=True)
    elif args.position is not None:
        shown = _traced(dataset, shard, args.position)
    else:
        return _summarise(dataset, args)
    if shown:
        shown = with_mask(dataset, shown, whole=True)
    if args.json:
        return terminal.say_json(
            {"split": split, "padding": not shown} | (msgspec.to_builtins(shown) or {})
        )
    return masks.say(_describe(shown) if shown else "That token is padding.")
