"""All that is settled about a job before any document is read."""

import functools
import importlib.metadata
import platform
import uuid
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.hashing import fingerprint, settings_of
from tokenbeam.core.options import DEFAULT_SHARD_TOKENS, Choosing, Encoding, Layout
from tokenbeam.core.origin import Collection, Origin, in_order
from tokenbeam.dataset.paths import WORK
from tokenbeam.errors import UsageError, listed
from tokenbeam.formats import BARE, FORMATS, get_format
from tokenbeam.formats.base import Format
from tokenbeam.storage.addresses import on_hub
from tokenbeam.tokenizer.frozen import FrozenTokenizer, Token
from tokenbeam.tokenizer.markers import Markers, choose_markers, find_token
from tokenbeam.version import VERSION

# Those that decide ids, a token file's bytes, where a stripe ends, or which records are kept.
LIBRARIES = (
    *("fastokens", "sentencepiece", "splintr-rs", "tokenizers", "tiktoken"),
    *("isal", "msgspec", "numpy", "pyarrow", "xxhash"),
    *("google-re2", "sqlglot"),
)
# These act on finished parts alone. A format's choice of markers counts through `Job.markers`.
_AFTER_PARTS = (
    *("format", "name", "shard_tokens", "num_shards"),
    *("max_tokens", "seq_len", "packing", "pad_token"),
)


@functools.cache
def versions() -> dict[str, str]:
    found = {name: importlib.metadata.version(name) for name in ("apache-beam", *LIBRARIES)}
    return {"tokenbeam": VERSION, "python": platform.python_version(), **found}


def work_folder(output: str, work_dir: str | None) -> str:
    """A folder of the job's own, since the one that the user names may hold anything."""
    if work_dir is None:
        return f"{output}/{WORK}"
    return f"{storage.absolute(work_dir)}/{WORK}-{fingerprint(output)[:16]}"


def markers_for(layout: Layout, tokenizer: FrozenTokenizer) -> Markers:
    mode = get_format(layout.format).markers if layout.markers == "auto" else layout.markers
    return choose_markers(tokenizer, mode, layout.bos_token, layout.eos_token)


def among_conversations(markers: Markers, origin: Origin, layout: Layout) -> Markers:
    """None are added to conversations. --markers is for any plain documents that join them."""
    may_have_plain = isinstance(origin, Collection) or len(origin.ingredients) > 1
    if layout.markers not in ("auto", "none") and not may_have_plain:
        raise UsageError("A conversation has its template's markers, so leave out --markers.")
    return msgspec.structs.replace(markers, mode="none")


def splits_of(origin: Origin, layout: Layout) -> list[str]:
    if layout.val_fraction and "val" in origin.splits:
        raise UsageError(
            "The input already has a val split, so --val-fraction cannot apply. Leave it out, or "
            "read the training files alone with --split train."
        )
    if (layout.val_fraction or layout.max_tokens) and "train" not in origin.splits:
        raise UsageError(
            "--val-fraction and --max-tokens apply to a train split, and there is none."
        )
    return in_order([*origin.splits, "val"] if layout.val_fraction else origin.splits)


def _check_mask(layout: Layout) -> None:
    format = get_format(layout.format)
    if layout.is_masked and not format.takes_mask:
        able = listed(name for name, other in FORMATS.items() if other.takes_mask)
        raise UsageError(
            f"{format.trainer} reads no mask, so it would train on the prompts too. Choose another "
            f"--format ({able}), or pass --train-on all."
        )


class Job(msgspec.Struct, kw_only=True):
    id: str  # the same for jobs that write the same dataset
    parts_id: str  # the same for jobs that make the same parts of the same unit
    run: str  # this launch alone
    origin: Origin
    output: str
    work: str
    overwrite: bool
    encoding: Encoding
    choosing: Choosing
    is_edited: bool  # a step of the user's may have changed the texts
    layout: Layout
    tokenizer: FrozenTokenizer
    markers: Markers
    plain_markers: Markers  # among conversations, those that plain documents have inside them
    pad: Token | None
    splits: list[str]
    versions: dict[str, str]

    @property
    def format(self) -> Format:
        return get_format(self.layout.format)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.format.dtype(self.tokenizer.vocab_size))

    @property
    def part_dtype(self) -> np.dtype[Any]:
        """With conversations, it has room for the mask."""
        return np.dtype("uint32" if self.layout.train_on else BARE.dtype(self.tokenizer.vocab_size))

    @property
    def search_folder(self) -> str:
        """For the files of this run's search for duplicates."""
        return f"{self.work}/dedup/{self.run}"

    @property
    def id_field(self) -> str | None:
        return self.origin.reading.id_field

    def check_shard_size(self, tokens: int) -> None:
        most = self.format.most_tokens(self.dtype, self.layout)
        if most is not None and tokens > most:
            raise UsageError(
                f"A {self.layout.format} shard holds at most {most:,} tokens, not {tokens:,}. "
                "Lower --shard-tokens, or raise --num-shards."
            )


def make_job(
    origin: Origin,
    tokenizer: FrozenTokenizer,
    layout: Layout,
    output: str,
    work_dir: str | None = None,
    overwrite: bool = False,
    encoding: Encoding | None = None,
    choosing: Choosing | None = None,
    benchmarks: str | None = None,
    has_steps: bool = False,
    is_edited: bool = False,
) -> Job:
    """Refuses what cannot be written, and touches no file. `benchmarks` hashes their items."""
    output = storage.absolute(output)
    if on_hub(output):
        raise UsageError(
            "Write to a folder or a bucket, then upload that with `tokenbeam publish`."
        )
    if isinstance(origin, Collection) and not layout.shuffle:
        raise UsageError("A collection made in a pipeline has no order to keep, so it is shuffled.")
    layout = layout.settled()
    splits, plain_markers = splits_of(origin, layout), markers_for(layout, tokenizer)
    markers = plain_markers
    if layout.train_on:
        _check_mask(layout)
        markers = among_conversations(plain_markers, origin, layout)
    get_format(layout.format).check(layout, tokenizer.vocab_size, splits)
    pad = None
    if layout.pad_token is not None:
        pad = find_token(tokenizer, layout.pad_token, "--pad-token")
    elif layout.packing == "best-fit" and not (pad := tokenizer.special.get("pad", markers.eos)):
        raise UsageError(f"{tokenizer.name} names no padding token. Choose one with --pad-token.")
    encoding, choosing = encoding or Encoding(), choosing or Choosing()
    run = uuid.uuid4().hex
    # Nothing tells whether a user's function does what it did before, so its work is never reused.
    steps = run if has_steps else None
    tokens = (settings_of(tokenizer, but=["definition", "name", "commit"]), plain_markers, steps)
    # Conversations are fitted to the row before they reach a part.
    after_parts = [name for name in _AFTER_PARTS if not (layout.train_on and name == "seq_len")]
    # Duplicates are searched for among finished parts.
    chosen = (settings_of(choosing, but=["dedup", "similarity"]), benchmarks)
    job = Job(
        id=fingerprint(
            origin.identity,
            tokens,
            choosing,
            benchmarks,
            settings_of(encoding, but=["engine"]),
            layout,
        ),
        parts_id=fingerprint(
            tokens, chosen, encoding, settings_of(layout, but=after_parts), versions()
        ),
        run=run,
        is_edited=is_edited,
        encoding=encoding,
        choosing=choosing,
        origin=origin,
        output=output,
        work=work_folder(output, work_dir),
        overwrite=overwrite,
        layout=layout,
        tokenizer=tokenizer,
        markers=markers,
        plain_markers=plain_markers,
        pad=pad,
        splits=splits,
        versions=versions(),
    )
    if not layout.num_shards:
        job.check_shard_size(layout.shard_tokens or DEFAULT_SHARD_TOKENS)
    return job
