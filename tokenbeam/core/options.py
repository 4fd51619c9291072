"""The options of a job, checked once for the command line and the transforms alike."""

import datetime
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from tokenbeam.errors import UsageError

MARKERS = ("auto", "eos", "bos", "both", "none")
ENGINES = ("auto", "reference")
PACKINGS = ("auto", "concat", "best-fit")
TRAIN_ON = ("assistant", "last", "all")
TOO_LONG = ("skip", "cut")
BAD_RECORD_ACTIONS = ("fail", "skip")
QUOTINGS = ("standard", "none")
DEDUPS = ("exact", "near")
SPLIT_RULES = ("auto", "names", "none")
SPECIAL_TOKENS = ("text", "keep")
# Each layout of a conversation, with the fields by which it is known.
CHAT_LAYOUTS: dict[str, tuple[str, ...]] = {
    "messages": ("messages",),
    "sharegpt": ("conversations",),
    "prompt-completion": ("prompt", "completion"),
    "alpaca": ("instruction", "output"),
}
DEFAULT_CHAT_DATE = "2026-01-01"
DEFAULT_SHARD_TOKENS = 100_000_000
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _check(options: Any, positive: tuple[str, ...], **choices: tuple[str | None, ...]) -> None:
    for field in positive:
        value = getattr(options, field)
        if value is not None and (not isinstance(value, int) or value < 1):
            raise UsageError(f"{flag(field)} must be a whole number above zero, not {value}.")
    for field, allowed in choices.items():
        if (value := getattr(options, field)) not in allowed:
            known = ", ".join(filter(None, allowed))
            raise UsageError(f"{flag(field)} must be one of {known}, not {value}.")


def shared_train_on(choices: Iterable[str | None]) -> str | None:
    """For conversations from several places. `assistant` leaves every mask as it is."""
    distinct = set(choices) - {None}
    return "assistant" if len(distinct) > 1 else next(iter(distinct), None)


def narrowed_train_on(asked: str | None, made_with: str | None) -> str | None:
    """The choice for conversations that already have their masks."""
    if asked not in (None, "all", made_with) and made_with in ("last", "all"):
        raise UsageError(
            f"These masks were made with --train-on {made_with}, so {asked} cannot be told from "
            "them. Tokenize the conversations again."
        )
    return asked or made_with


class Selection(msgspec.Struct, frozen=True):
    """Which part of the inputs to read, and how their files fall into splits."""

    config: str | None = None
    split: str | None = None
    revision: str | None = None
    split_rule: str = "auto"

    def __post_init__(self) -> None:
        _check(self, (), split_rule=SPLIT_RULES)


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    """How records become documents."""

    text_field: str = "text"
    id_field: str | None = None
    keep_fields: tuple[str, ...] = ()
    file_type: str | None = None
    separator: str | None = None
    quoting: str | None = None
    where: str | None = None
    template: str | None = None
    chat: bool = False
    chat_layout: str | None = None
    max_documents: int | None = None
    max_document_bytes: int = 64_000_000
    on_bad_record: str = "fail"

    def __post_init__(self) -> None:
        _check(
            self,
            ("max_documents", "max_document_bytes"),
            on_bad_record=BAD_RECORD_ACTIONS,
            quoting=(None, *QUOTINGS),
            chat_layout=(None, *CHAT_LAYOUTS),
        )
        if self.max_document_bytes > 1_000_000_000:
            raise UsageError("--max-document-bytes can be 1GB at most.")
        if self.separator == "":
            raise UsageError("--separator is empty.")
        if self.template is not None and self.text_field != "text":
            raise UsageError("Give --template or --text-field, not both.")
        if self.chat_layout and not self.chat:
            raise UsageError("--chat-layout applies to conversations, so it needs --chat.")
        if self.chat and self.template is not None:
            raise UsageError("--template builds plain text. With --chat, give --chat-template.")
        if self.text_field != "text" and self.chat_layout in ("prompt-completion", "alpaca"):
            raise UsageError(
                f"--text-field names a list of messages, and {self.chat_layout} has none."
            )

    @property
    def extra_fields(self) -> tuple[str, ...]:
        named = (self.id_field, *self.keep_fields)
        return tuple(dict.fromkeys(field for field in named if field is not None))


class Encoding(msgspec.Struct, frozen=True, kw_only=True):
    """How a tokenizer is run. Without `special_tokens`, they are text if few documents have any."""

    engine: str = "auto"
    special_tokens: str | None = None
    chat_date: str | None = None  # for conversations, the day that their template takes for today

    def __post_init__(self) -> None:
        _check(self, (), engine=ENGINES, special_tokens=(None, *SPECIAL_TOKENS))
        try:
            datetime.date.fromisoformat(
                DEFAULT_CHAT_DATE if self.chat_date is None else self.chat_date
            )
        except (TypeError, ValueError):
            raise UsageError(f"--chat-date must be YYYY-MM-DD, not {self.chat_date!r}.") from None


class Choosing(msgspec.Struct, frozen=True, kw_only=True):
    """Which documents are removed for what other documents, or benchmarks, hold."""

    dedup: str | None = None
    similarity: float | None = None
    decontaminate: tuple[str, ...] = ()
    benchmark_fields: str | None = None
    benchmark_splits: str | None = None

    def __post_init__(self) -> None:
        _check(self, (), dedup=(None, *DEDUPS))
        if self.similarity is not None and self.dedup != "near":
            raise UsageError("--similarity applies to --dedup near alone.")
        if not 0.5 <= self.threshold <= 1:
            raise UsageError(f"--similarity must be from 0.5 to 1, not {self.similarity}.")
        if (self.benchmark_fields or self.benchmark_splits) and not self.decontaminate:
            raise UsageError("--benchmark-fields and --benchmark-splits need --decontaminate.")

    @property
    def threshold(self) -> float:
        return 0.8 if self.similarity is None else self.similarity


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    """How tokenized documents become shards. With the inputs, this decides every byte."""

    format: str = "npy"
    name: str | None = None
    shard_tokens: int | None = None
    num_shards: int | None = None
    seed: int = 0
    shuffle: bool = True
    markers: str = "auto"
    bos_token: str | int | None = None
    eos_token: str | int | None = None
    val_fraction: float = 0.0
    max_tokens: int | None = None
    seq_len: int | None = None
    packing: str = "auto"
    pad_token: str | int | None = None
    train_on: str | None = None  # None unless the dataset holds conversations
    too_long: str = "skip"

    def __post_init__(self) -> None:
        positive = ("shard_tokens", "num_shards", "max_tokens", "seq_len")
        _check(self, positive, markers=MARKERS, packing=PACKINGS, too_long=TOO_LONG)
        _check(self, (), train_on=(None, *TRAIN_ON))
        if self.shard_tokens and self.num_shards:
            raise UsageError("Give --shard-tokens or --num-shards, not both.")
        if not 0 <= self.seed < 1 << 63:
            raise UsageError(f"--seed must be from 0 to 2^63 - 1, not {self.seed}.")
        if not 0 <= self.val_fraction < 1:
            raise UsageError(f"--val-fraction must be from 0 to below 1, not {self.val_fraction}.")
        if self.seq_len and self.seq_len > 1 << 24:
            raise UsageError(f"--seq-len can be {1 << 24:,} at most.")
        if self.packing == "best-fit" and not self.seq_len:
            raise UsageError("--packing best-fit needs --seq-len.")
        if self.name is not None and not NAME.fullmatch(self.name):
            raise UsageError("--name may hold letters, digits, '_', '-' and '.', 100 at most.")

    @property
    def is_masked(self) -> bool:
        """Whether some tokens are kept out of the loss."""
        return self.train_on not in (None, "all")

    def settled(self) -> "Layout":
        """With its packing chosen, once it is known whether there are conversations."""
        packs_whole = bool(self.train_on and self.seq_len)
        packing = self.packing
        if packing == "auto":
            packing = "best-fit" if packs_whole else "concat"
        if packs_whole and packing == "concat":
            raise UsageError("--packing concat would split conversations. Leave it out.")
        if self.pad_token is not None and packing != "best-fit":
            raise UsageError("--pad-token applies to --packing best-fit alone.")
        if self.too_long != "skip" and not packs_whole:
            raise UsageError("--too-long applies to conversations with --seq-len alone.")
        return msgspec.structs.replace(self, packing=packing)
