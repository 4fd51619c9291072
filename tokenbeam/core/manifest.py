"""`manifest.json`, which describes a finished dataset, and the files that go with it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from tokenbeam import storage
from tokenbeam.core.markers import MarkerCounts, marker_counts
from tokenbeam.core.options import Choosing, Encoding, Layout, Reading
from tokenbeam.errors import TokenbeamError

FORMAT_VERSION = 2  # for datasets with conversations. Others are still of version 1.
MANIFEST = "manifest.json"
SOURCES = "index/sources.json"
REJECTS = "rejects.jsonl"
REMOVED = "removed.jsonl"


class Input(msgspec.Struct, frozen=True):
    """A folder that source files came from. Their names are relative to it, after `prefix`."""

    folder: str
    reading: Reading
    prefix: str = ""
    config: str | None = None
    commit: str | None = None
    encoding: Encoding = msgspec.field(default_factory=Encoding)
    edited: bool = False  # a step of the user's may have changed its texts


class Source(msgspec.Struct, frozen=True, gc=False):
    """A source file. Indexes refer to it by its place in `index/sources.json`."""

    name: str
    split: str
    size: int
    stamp: str
    input: int

    def file(self, inputs: list[Input]) -> storage.File:
        input = inputs[self.input]
        uri = f"{input.folder}/{self.name.removeprefix(input.prefix)}"
        return storage.File(uri, self.size, self.stamp)


class PassedOver(msgspec.Struct, frozen=True):
    """A file among the inputs that was not read. A name that ends in `/` is a whole folder."""

    name: str
    reason: str


class RemovedDocument(msgspec.Struct, order=True, omit_defaults=True, gc=False):
    """A line of `removed.jsonl`. The partner is a kept document, or a benchmark's item."""

    file: str
    row: int
    reason: str
    partner_file: str
    partner_row: int
    score: float
    match: str = ""


class Ingredient(msgspec.Struct):
    """A dataset that another was made from, and what its `train` split gave."""

    name: str
    folder: str
    job: str
    weight: float
    available_tokens: int
    documents: int = 0
    tokens: int = 0
    is_whole: bool = False  # it was mixed without a weight


class Stored(msgspec.Struct):
    """A file of the dataset. `path` is from the dataset's folder."""

    path: str
    bytes: int
    checksum: str

    @classmethod
    def of(cls, path: str, digest: storage.Digest) -> Stored:
        return cls(path, digest.size, digest.checksum)


class IndexFile(Stored):
    """Describes the next `tokens` tokens of a shard, in which `documents` documents start."""

    documents: int
    tokens: int


class Shard(Stored):
    documents: int
    tokens: int
    indexes: list[IndexFile]
    sidecars: list[Stored] = []
    masks: list[Stored] = []  # with conversations: one for each index


class Split(msgspec.Struct):
    """`tokens` counts all that the shards hold, `padding` included, but not the `remainder`."""

    documents: int
    tokens: int
    text_bytes: int
    shards: list[Shard]
    padding: int = 0
    remainder: Shard | None = None
    trained_tokens: int | None = None  # with conversations

    @property
    def stream(self) -> list[Shard]:
        """The files that hold the split's tokens, in order."""
        return [*self.shards, self.remainder] if self.remainder else self.shards

    @property
    def document_tokens(self) -> int:
        return sum(shard.tokens for shard in self.stream) - self.padding


class TokenizerInfo(msgspec.Struct):
    name: str
    sha256: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    bos_token: str | None
    eos_token: str | None
    commit: str | None
    engine: str | None


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int
    job: str
    format: str
    dtype: Literal["uint16", "uint32", "int32"]
    markers: str
    tokenizer: TokenizerInfo
    skipped: dict[str, int]
    skipped_by_source: dict[str, dict[str, int]] = {}  # what steps left out, by file and reason
    accounts_complete: bool = True  # every record that was read is written, or in `skipped`
    repaired: int
    spelled_special: int = 0
    cut: int = 0  # conversations that were cut to fit in a row
    options: Layout
    choosing: Choosing = msgspec.field(default_factory=Choosing)
    inputs: list[Input]
    passed_over: list[PassedOver] = []
    datasets: list[Ingredient]
    notes: list[str]
    versions: dict[str, str]
    splits: dict[str, Split]
    files: list[Stored] = []

    @property
    def marker_counts(self) -> MarkerCounts:
        return marker_counts(self.markers)

    def stored(self) -> Iterator[Stored]:
        """Every file of the dataset but the manifest."""
        for split in self.splits.values():
            for shard in split.stream:
                yield from (shard, *shard.indexes, *shard.sidecars, *shard.masks)
        yield from self.files


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


class _Version(msgspec.Struct):
    format_version: int
    splits: msgspec.Raw


def parse_manifest(data: bytes, uri: str) -> Manifest:
    try:
        version = msgspec.json.decode(data, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise TokenbeamError(
                f"{uri} has format_version {version}, and this tokenbeam reads up to "
                f"{FORMAT_VERSION}. Upgrade tokenbeam."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TokenbeamError(f"{uri} is damaged, or is not tokenbeam's: {error}") from error
    for file in manifest.stored():
        steps = file.path.split("/")
        if "" in steps or ".." in steps:
            raise TokenbeamError(f"{uri} names {file.path}, which is outside the dataset's folder.")
    return manifest


def find_manifest(folder: str) -> Manifest | None:
    data = storage.read_all(f"{folder}/{MANIFEST}")
    return None if data is None else parse_manifest(data, f"{folder}/{MANIFEST}")


def read_manifest(folder: str) -> Manifest:
    if manifest := find_manifest(folder):
        return manifest
    raise TokenbeamError(
        f"{folder} has no {MANIFEST}, so it is not a finished dataset. If a job was writing it, "
        "run the same command again."
    )


def read_file(folder: str, path: str) -> bytes:
    data = storage.read_all(f"{folder}/{path}")
    if data is None:
        raise TokenbeamError(f"{folder}/{path} is missing.")
    return data


def read_sources(folder: str) -> list[Source]:
    return msgspec.json.decode(read_file(folder, SOURCES), type=list[Source])
