"""Every option of every job, declared once.

The functions' keywords, their checks, the command line's flags and the wording of messages all
come from here. To add an option, give it a line in one of these groups and a row in
docs/commands.md. If a struct in `core/options.py` has a field of its name, the value arrives there.

Annotations are evaluated only for the job that runs, so `verify` starts without importing the
readers and tokenizers that the other jobs' flags name.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, NamedTuple, TypedDict, get_args, get_type_hints

from tokenbeam.core import options
from tokenbeam.formats import FORMATS

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Ratio = float | Fraction


@dataclass(frozen=True)
class Flag:
    """How a keyword appears on the command line. The parser fills in a `{name}` in the help."""

    help: str
    metavar: str | None = None
    choices: Sequence[str] | None = None
    name: str | None = None  # where it is not the keyword with dashes


def _file_types() -> tuple[str, ...]:
    from tokenbeam.corpus.filetypes import FILE_TYPES

    return tuple(FILE_TYPES)


def _tokenizer_help() -> str:
    from tokenbeam.tokenizer.resolve import DEFAULT

    return f"a Hub id[@revision], folder, tokenizer.json or tiktoken encoding ({DEFAULT})"


class Files(TypedDict, total=False):
    text_field: Annotated[
        str, Flag("the column to read; dots reach into records ({field})", "NAME")
    ]
    id_field: Annotated[str | None, Flag("a column to keep as each document's id", "NAME")]
    config: Annotated[str | None, Flag("which config of a Hub dataset (its default)", "NAME")]
    split: Annotated[str | None, Flag("read only this split of a dataset or folder", "NAME")]
    revision: Annotated[str | None, Flag("a Hub dataset's branch, tag or commit (main)", "REV")]
    hf_token_secret: Annotated[
        str | None, Flag("a Hub token's name in Secret Manager (your own token)", "SECRET")
    ]
    val_inputs: Annotated[
        Paths | None, Flag("files for the val split; repeatable", "INPUT", name="--val-input")
    ]
    split_rule: Annotated[
        str,
        Flag(
            "whether names such as test.jsonl give splits (auto: where that is plain)",
            choices=options.SPLIT_RULES,
        ),
    ]
    file_type: Annotated[
        str | None, Flag("the type of every file, whatever its name", choices=_file_types())
    ]


class Text(TypedDict, total=False):
    separator: Annotated[
        str | None, Flag(r"split plain text at this; \n is a line end (a document a file)", "TEXT")
    ]
    quoting: Annotated[
        str | None,
        Flag(
            "whether quotes in CSV and TSV enclose cells, or are text (whichever is plain)",
            choices=options.QUOTINGS,
        ),
    ]
    max_documents: Annotated[int | None, Flag("read only the first N of each split", "N")]
    max_document_bytes: Annotated[int, Flag("the largest record (64MB)", "SIZE")]
    on_bad_record: Annotated[str, Flag("(fail)", choices=options.BAD_RECORD_ACTIONS)]


class Chatting(TypedDict, total=False):
    chat: Annotated[bool, Flag("read conversations, and render them with a chat template")]
    chat_layout: Annotated[
        str | None, Flag("(recognized by the fields)", choices=tuple(options.CHAT_LAYOUTS))
    ]
    chat_template: Annotated[Path | None, Flag("a file of Jinja (the tokenizer's own)", "FILE")]
    chat_date: Annotated[
        str | None, Flag(f"the template's today ({options.DEFAULT_CHAT_DATE})", "YYYY-MM-DD")
    ]


class Filtering(TypedDict, total=False):
    where: Annotated[str | None, Flag("keep only the records for which this SQL is true", "SQL")]
    template: Annotated[
        str | None, Flag(r"build the text from fields, as in '{{title}}\n\n{{body}}'", "TEXT")
    ]
    decontaminate: Annotated[
        Paths | None, Flag("remove documents that hold an item of this; repeatable", "INPUT")
    ]
    benchmark_fields: Annotated[
        str | None, Flag("the items' fields, with commas between (every text field)", "NAMES")
    ]
    benchmark_splits: Annotated[
        str | None, Flag("the items' splits, with commas between (the held-out ones)", "NAMES")
    ]


class Deduplicating(TypedDict, total=False):
    dedup: Annotated[str | None, Flag("remove copies from train", choices=options.DEDUPS)]
    similarity: Annotated[float | None, Flag("from which --dedup near sees a copy (0.8)", "F")]


class Tokenizing(TypedDict, total=False):
    tokenizer: Annotated[Any, Flag(_tokenizer_help(), "NAME")]  # from Python, also an object
    engine: Annotated[
        str, Flag("the fastest exact one, or the reference (auto)", choices=options.ENGINES)
    ]
    special_tokens: Annotated[
        str | None,
        Flag(
            "whether text that spells one stays text, or is kept as that token (text, if rare)",
            choices=options.SPECIAL_TOKENS,
        ),
    ]


class ForeignIds(TypedDict, total=False):
    tokenizer: Annotated[Any, Flag("the one that made ids from elsewhere", "NAME")]


class Marking(TypedDict, total=False):
    markers: Annotated[
        str, Flag("the tokens around each document ({markers})", choices=options.MARKERS)
    ]
    bos_token: Annotated[str | int | None, Flag("the marker before, as text or id", "TOKEN")]
    eos_token: Annotated[str | int | None, Flag("the marker after, as text or id", "TOKEN")]
    train_on: Annotated[
        str | None,
        Flag("a conversation's tokens that get a loss (assistant)", choices=options.TRAIN_ON),
    ]
    val_fraction: Annotated[float, Flag("move this share to val, by content", "F")]


class Mixing(TypedDict, total=False):
    max_epochs: Annotated[Ratio, Flag("how often a document may appear (1)", "N")]


class Writing(TypedDict, total=False):
    format: Annotated[str, Flag(f"{', '.join(FORMATS)} (npy)", "FORMAT", tuple(FORMATS))]
    shard_tokens: Annotated[int | None, Flag("the size of a shard (100M)", "N")]
    num_shards: Annotated[int | None, Flag("or how many to write", "N")]
    name: Annotated[str | None, Flag("a prefix for the shards' names")]
    seed: Annotated[int, Flag("of the order and of samples (0)")]
    shuffle: Annotated[bool, Flag("keep the input's order", name="--no-shuffle")]
    max_tokens: Annotated[int | None, Flag("a token budget for train, drawn uniformly", "N")]
    seq_len: Annotated[int | None, Flag("write rows of this many tokens", "N")]
    packing: Annotated[
        str, Flag("how rows are filled (concat; best-fit for chat)", choices=options.PACKINGS)
    ]
    too_long: Annotated[
        str, Flag("for a conversation longer than a row (skip)", choices=options.TOO_LONG)
    ]
    pad_token: Annotated[
        str | int | None, Flag("for best-fit (the tokenizer's, or else EOS)", "TOKEN")
    ]
    work_dir: Annotated[Path | None, Flag("where parts wait (inside the output)", "DIR")]
    overwrite: Annotated[bool, Flag("replace another dataset in the output")]


class Verifying(TypedDict, total=False):
    against_source: Annotated[
        bool,
        Flag("also tokenize a sample of the original documents with the reference, and compare"),
    ]


class Publishing(TypedDict, total=False):
    public: Annotated[bool, Flag("let anyone read it (private)")]
    overwrite: Annotated[bool, Flag("replace another dataset in the repository")]


class Running(TypedDict, total=False):
    workers: Annotated[int | None, Flag("local parallelism (the CPUs available)", "N")]
    beam_args: Annotated[Sequence[str], None]  # the command line passes Beam's flags through


class Stopping(TypedDict, total=False):
    dry_run: Annotated[bool, Flag("show what would be done, and write nothing")]
    wait: Annotated[bool, Flag("on Dataflow, return once the job is submitted", name="--no-wait")]


class Showing(TypedDict, total=False):
    quiet: Annotated[bool, Flag("show no progress")]


class TokenizeOptions(
    Files, Text, Chatting, Filtering, Deduplicating, Tokenizing, Marking, Writing, Running, Showing
): ...


class CountOptions(
    Files, Text, Chatting, Filtering, Deduplicating, Tokenizing, Marking, Running, Showing
): ...


class ConvertOptions(Files, ForeignIds, Deduplicating, Marking, Writing, Running, Showing): ...


class MixOptions(Deduplicating, Marking, Mixing, Writing, Running, Showing): ...


class VerifyOptions(Verifying, Running, Showing): ...


class PublishOptions(Publishing, Showing): ...


# `Stopping` stands apart, since its options change the type of a function's result.
JOBS: dict[str, tuple[type, ...]] = {
    "tokenize": (TokenizeOptions, Stopping),
    "count": (CountOptions, Stopping),
    "convert": (ConvertOptions, Stopping),
    "mix": (MixOptions, Stopping),
    "verify": (VerifyOptions,),
    "publish": (PublishOptions,),
}
# The headings of `--help`. Options of any other group come under "options".
HEADINGS: dict[str, tuple[type, ...]] = {
    "input": (Files, Text),
    "conversations": (Chatting,),
    "selection": (Filtering, Deduplicating),
    "tokenizer": (Tokenizing,),
    "documents": (Marking, Mixing),
    "output": (Writing,),
    "running": (Running, Stopping, Showing),
}


class Keyword(NamedTuple):
    name: str
    type: Any
    flag: Flag | None

    @property
    def is_negative(self) -> bool:
        """Whether its flag turns it off."""
        return self.flag_name is not None and self.flag_name.startswith("--no-")

    @property
    def flag_name(self) -> str | None:
        return (self.flag.name or options.flag(self.name)) if self.flag else None


@functools.cache
def keywords_of(job: str) -> dict[str, Keyword]:
    return {
        name: Keyword(name, *get_args(annotation))
        for group in JOBS[job]
        for name, annotation in get_type_hints(group, include_extras=True).items()
    }
