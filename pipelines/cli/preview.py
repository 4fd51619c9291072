"""What `--dry-run` shows."""

from typing import Any

import msgspec

from tokenbeam.core.origin import Origin
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.units import scan_of, weight_of
from tokenbeam.pipelines.cli import summary, terminal
from tokenbeam.pipelines.cli.terminal import scaled
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.markers import Markers
from tokenbeam.writer.job import Job

_SAMPLED_FILES = 16
_SAMPLED_BYTES = 1 << 20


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


def show(
    origin: Origin,
    tokenizer: FrozenTokenizer,
    markers: Markers,
    as_json: bool,
    is_text: bool,
    job: Job | None = None,
) -> None:
    if isinstance(origin, Corpus) and is_text:
        tokens = _estimate(origin, tokenizer, markers.count)
    else:
        tokens = sum(getattr(origin, "shares", None) or [origin.weight // 4])
    tokens = min(tokens, (job and job.layout.max_tokens) or tokens)
    input_bytes = sum(source.size for source in origin.sources)
    result: dict[str, Any] = {
        "inputs": origin.inputs,
        "files": [{"name": s.name, "split": s.split, "bytes": s.size} for s in origin.sources],
        "passed_over": origin.passed_over,
        "splits": job.splits if job else origin.splits,
        "tokenizer": tokenizer.describe(),
        "markers": markers,
        "estimated_tokens": tokens,
        "notes": [*origin.notes, *markers.notes()],
    }
    rows = [
        *summary.file_rows(origin.sources),
        *summary.passed_over_rows(origin.passed_over),
        (
            "input",
            f"{scaled(input_bytes, 'B')}, in {terminal.plural(len(origin.units), 'work unit')}",
        ),
        ("splits", ", ".join(result["splits"])),
        ("tokenizer", f"{tokenizer.name}, {tokenizer.vocab_size:,} ids"),
        summary.markers_row(markers),
        ("estimate", f"about {scaled(tokens)} tokens"),
    ]
    if job:
        size = tokens * job.dtype.itemsize
        result |= {"format": job.layout.format, "dtype": job.dtype.name, "estimated_bytes": size}
        rows.append(
            (
                "output",
                f"{job.layout.format}, {job.dtype.name}, about {scaled(size, 'B')} in {job.output}",
            )
        )
    if as_json:
        terminal.say_json(msgspec.to_builtins(result))
    else:
        terminal.say(summary.with_notes("Dry run: nothing was written.", rows, result["notes"]))
