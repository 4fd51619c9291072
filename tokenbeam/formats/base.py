"""The interface behind every output format. The defaults suit a flat file of tokens."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Shard, Source
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import Array, from_arrow
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.formats.recipes import loader_recipe
from tokenbeam.storage import Sink

HELD_OUT = "held-out"  # a folder whose name has neither "train" nor "val" in it


def is_held_out(split: str) -> bool:
    """Whether it is a `val_NAME`, such as a mix keeps for each source."""
    return split.startswith("val_")


def set_apart(split: str, name: str) -> str:
    """A shard's path, out of sight of trainers that would take `val_NAME` for `val`."""
    return f"{HELD_OUT}/{name}" if is_held_out(split) else name


class Page(msgspec.Struct):
    """Consecutive pieces of a shard: its rows of the index, and its tokens in the format's type."""

    index: pa.Table
    keys: Array  # the shuffle key of each row's document
    blocks: Callable[[], Iterable[Array]]
    trained: Array | None = None  # for each token, if the layout `is_masked`. Padding is not.


class ShardInfo(msgspec.Struct):
    """What is known of a shard before it is written. `lengths` costs a pass over its index."""

    tokens: int
    dtype: np.dtype[Any]
    layout: Layout
    lengths: Callable[[], Array]
    sources: Sequence[Source] = ()

    def items(self, lengths: Array | None = None) -> Array:
        """The length of each row if there are rows, or else of each document."""
        if self.layout.seq_len:
            return np.full(self.tokens // self.layout.seq_len, self.layout.seq_len, np.int32)
        return self.lengths() if lengths is None else lengths


class TokenFile(Protocol):
    def __getitem__(self, range: slice, /) -> Array: ...


class _Fetched:
    """A flat file of tokens that is read on demand, and not mapped."""

    def __init__(self, uri: str, offset: int, dtype: np.dtype[Any]) -> None:
        self._uri, self._offset, self._dtype = uri, offset, dtype

    def __getitem__(self, range: slice) -> Array:
        tokens = np.empty(range.stop - range.start, self._dtype)
        storage.read_into(self._uri, self._offset + range.start * tokens.itemsize, tokens.data)
        return tokens


class Format:
    trainer: str  # the program that reads it, as messages name it
    prefix: str | None = "shard"  # what --name replaces; None where names are fixed
    claims: str  # a pattern for the files that a trainer would take as part of the dataset
    markers = "auto"  # the marker mode that its trainer expects
    needs_val = False  # its trainer does not start without a validation split
    reads_buckets = True  # or else its recipe is for a copy on a disk
    takes_mask = False  # its trainer can keep tokens out of the loss
    single_file = False  # a split's segments are joined into one file
    is_flat = True  # the tokens are the end of the file, as they lie in memory

    def for_layout(self, layout: Layout) -> "Format":
        """What writes and opens the shards, for a format that has several kinds of them."""
        return self

    def dtype(self, vocab_size: int) -> str:
        return "uint16" if vocab_size <= 1 << 16 else "uint32"

    def most_tokens(self, dtype: np.dtype[Any], layout: Layout) -> int | None:
        """The most that one shard can hold."""
        return None

    def fewest_shards(self, vocab_size: int) -> int:
        """How many shards the main split has at least, unless the user sets their size or count."""
        return 1

    def check(self, layout: Layout, vocab_size: int, splits: list[str]) -> None:
        """Refuses what the format cannot hold."""
        if layout.name and self.prefix is None:
            raise UsageError(f"{self.trainer} looks for fixed file names, so --name cannot apply.")

    def notes(self, manifest: Manifest) -> list[str]:
        """What the user should know before training. The manifest keeps these."""
        if self.needs_val and "val" not in manifest.splits:
            return [
                f"{self.trainer} needs a validation file, and there is none. Ask for one with "
                "--val-fraction or --val-input."
            ]
        return []

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        """The flags or settings with which its trainer reads the dataset in this folder."""
        return loader_recipe(manifest, folder)

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        """The name of shard `number` of a split's `count`, from the dataset's folder."""
        raise NotImplementedError

    def masked_path(self, prefix: str, split: str, number: int, count: int) -> str:
        """The same where there is a mask. Settings made for plain shards must not find it."""
        return self.path(prefix, split, number, count)

    def mask_sidecars(self, path: str) -> list[str]:
        """Any file for a shard's mask. The writer fills it, with a 0 or 1 byte for each token."""
        return []

    def mask_header(self, shard: ShardInfo) -> bytes:
        """What comes before those bytes."""
        return b""

    def sidecars(self, path: str, layout: Layout) -> list[str]:
        """The files that go with a shard."""
        return []

    def header(self, shard: ShardInfo) -> bytes:
        """What comes before the tokens."""
        return b""

    def write(self, shard: ShardInfo, pages: Iterator[Page], tokens: Sink, *sidecars: Sink) -> None:
        tokens.write(self.header(shard))
        lengths = []
        for page in pages:
            if sidecars:
                lengths.append(from_arrow(page.index["length"]))
            for block in page.blocks():
                tokens.write(block)
        if sidecars:
            self.write_sidecar(shard, np.concatenate(lengths), *sidecars)

    def write_sidecar(self, shard: ShardInfo, lengths: Array, sink: Sink) -> None:
        """Gets the length of each piece in the shard."""
        raise NotImplementedError

    def extras(self, manifest: Manifest, folder: str | None) -> dict[str, bytes]:
        """Small files about whole splits. Without a `folder`, they must name no place."""
        return {}

    def open(self, uri: str, shard: Shard, dtype: np.dtype[Any], mapped: bool) -> TokenFile:
        offset = shard.bytes - shard.tokens * dtype.itemsize
        if not (mapped and storage.is_local(uri)):
            return _Fetched(uri, offset, dtype)
        with pa.memory_map(uri) as file:  # unlike NumPy's, this map outlives its file descriptor
            if file.size() != shard.bytes:
                raise TokenbeamError(f"{uri} has {file.size():,} bytes, not {shard.bytes:,}.")
            tokens = np.frombuffer(file.read_buffer(), dtype, offset=offset)
        tokens.flags.writeable = False
        return tokens
