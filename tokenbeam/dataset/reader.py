"""Reads a finished dataset back: documents, windows and text."""

from __future__ import annotations

import bisect
import functools
import operator
import os
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Stored, read_file, read_manifest, read_sources
from tokenbeam.core.masks import TRAINED, is_trained
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.dataset.loader import Loader
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.formats import BARE, get_format
from tokenbeam.formats.base import Format, TokenFile
from tokenbeam.formats.index import read_index, starts_document
from tokenbeam.tokenizer.frozen import FILES, MODEL_FILE, FrozenTokenizer, freeze

_CACHED_DOCUMENTS = 32_000_000


class IndexPieces(NamedTuple):
    """One index file's pieces. `firsts` and `next` are None where each is a whole document."""

    bounds: Array  # token positions in the split
    firsts: Array | None  # the pieces that start a document
    next: Array | None  # the position at which each piece's document goes on, or -1


class Provenance(NamedTuple):
    file: str
    row: int
    id: str | None


def dataset_tokenizer(folder: str, manifest: Manifest) -> FrozenTokenizer:
    files = {name: read_file(folder, f"tokenizer/{name}") for name in FILES}
    if any(file.path == f"tokenizer/{MODEL_FILE}" for file in manifest.files):
        files[MODEL_FILE] = read_file(folder, f"tokenizer/{MODEL_FILE}")
    for name in files.keys() & {"tokenizer.json", MODEL_FILE}:  # these two decide the ids
        path = f"tokenizer/{name}"
        if Stored.of(path, storage.Digest.of(files[name])) not in manifest.files:
            raise TokenbeamError(f"{folder}/{path} is not the one that the manifest names.")
    return freeze(manifest.tokenizer.name, files, manifest.tokenizer.commit)


def _checked(index: SupportsIndex, length: int) -> int:
    """The index counted from the start, as a list would take it."""
    i = operator.index(index)
    if not -length <= i < length:
        raise IndexError(f"{i} is out of range for {length:,} items")
    return i % length


class Dataset:
    """One split of a dataset. `dataset[i]` is document `i`, with its markers.

    Local files are memory-mapped, and none is held open. It pickles as its folder and manifest, so
    it serves as a PyTorch map-style dataset under any number of workers.
    """

    def __init__(self, folder: str, manifest: Manifest, split: str, mapped: bool = True) -> None:
        if split not in manifest.splits:
            raise UsageError(f"{folder} has no split {split}. It has: {listed(manifest.splits)}.")
        self.folder, self.manifest, self.split, self._mapped = folder, manifest, split, mapped
        self.dtype = np.dtype(manifest.dtype)
        self.num_tokens = manifest.splits[split].tokens
        self.shards = manifest.splits[split].stream
        self.shard_starts = [0, *accumulate(shard.tokens for shard in self.shards)]
        self.indexes = [index for shard in self.shards for index in shard.indexes]
        self._masks = [mask for shard in self.shards for mask in shard.masks]
        self.index_starts = [0, *accumulate(index.tokens for index in self.indexes)]
        self.index_documents = [0, *accumulate(index.documents for index in self.indexes)]
        largest = max((index.documents for index in self.indexes), default=0)
        cached_indexes = max(3, _CACHED_DOCUMENTS // (largest + 1))
        self.pieces = functools.lru_cache(cached_indexes)(self._pieces)
        self._file = functools.lru_cache(16_384 if mapped else 4)(self._open)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.folder, self.manifest, self.split, self._mapped)

    def __repr__(self) -> str:
        return (
            f"<tokenbeam {self.split} split: {len(self):,} documents, {self.num_tokens:,} tokens>"
        )

    def format_of(self, shard_number: int) -> Format:
        """A split's remainder is bare tokens, whatever the dataset's format."""
        is_remainder = self.shards[shard_number] is self.manifest.splits[self.split].remainder
        if is_remainder:
            return BARE
        return get_format(self.manifest.format).for_layout(self.manifest.options)

    def _open(self, number: int) -> TokenFile:
        shard = self.shards[number]
        uri = f"{self.folder}/{shard.path}"
        return self.format_of(number).open(uri, shard, self.dtype, self._mapped)

    def _pieces(self, number: int) -> IndexPieces:
        has_rows = bool(self.manifest.options.seq_len)
        columns = ["length", "source", "offset", "next"] if has_rows else ["length"]
        index = read_index(self.folder, self.indexes[number], columns)
        bounds = self.index_starts[number] + bounds_of(from_arrow(index["length"]))
        if not has_rows:
            return IndexPieces(bounds, firsts=None, next=None)
        firsts = np.flatnonzero(starts_document(index))
        return IndexPieces(bounds, firsts=firsts, next=from_arrow(index["next"]))

    def tokens(self, start: int, stop: int) -> Array:
        """A range of the split's tokens, as if its shards were one array. Do not write to it."""
        starts = self.shard_starts
        if not 0 <= start < stop <= starts[-1]:
            raise IndexError(f"{start} to {stop} is not a range within {starts[-1]:,} tokens")
        n = bisect.bisect_right(starts, start) - 1
        if stop <= starts[n + 1]:
            return self._file(n)[start - starts[n] : stop - starts[n]]
        cuts = [start, *starts[n + 1 : bisect.bisect_left(starts, stop)], stop]
        return np.concatenate([self.tokens(low, high) for low, high in pairwise(cuts)])

    def flags(self, start: int, stop: int) -> Array:
        """The mask of a range of the split's tokens, with all that core/masks.py describes."""
        starts = self.index_starts
        if not 0 <= start < stop <= starts[-1]:
            raise IndexError(f"{start} to {stop} is not a range within {starts[-1]:,} tokens")
        flags = np.full(stop - start, TRAINED, np.uint8)
        if not self._masks:
            return flags
        for n in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
            low, high = max(start, starts[n]), min(stop, starts[n + 1])
            uri = f"{self.folder}/{self._masks[n].path}"
            storage.read_into(uri, low - starts[n], flags[low - start : high - start].data)
        return flags

    def mask(self, document: SupportsIndex) -> Array:
        """Whether each token of a document is trained. All of a plain document's are."""
        return is_trained(np.concatenate([self.flags(*span) for span in self._spans(document)]))

    def piece_at(self, position: int) -> tuple[int, int]:
        """The index file, and the row of it, that describe a token position."""
        number = bisect.bisect_right(self.index_starts, position) - 1
        return number, int(self.pieces(number).bounds.searchsorted(position, "right")) - 1

    def first_piece(self, document: SupportsIndex) -> tuple[int, int]:
        """The index file, and the row of it, at which a document starts."""
        i = _checked(document, len(self))
        number = bisect.bisect_right(self.index_documents, i) - 1
        within = i - self.index_documents[number]
        firsts = self.pieces(number).firsts
        return number, (within if firsts is None else int(firsts[within]))

    def __len__(self) -> int:
        return self.index_documents[-1]

    def _spans(self, document: SupportsIndex) -> Iterator[tuple[int, int]]:
        """Where each piece of a document starts and stops."""
        number, row = self.first_piece(document)
        while True:
            bounds, _, links = self.pieces(number)
            yield bounds.item(row), bounds.item(row + 1)
            if links is None or links[row] < 0:
                return
            number, row = self.piece_at(int(links[row]))

    def __getitem__(self, document: SupportsIndex) -> Array:
        found = [self.tokens(start, stop) for start, stop in self._spans(document)]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def windows(
        self, length: int | None = None, stride: int | None = None, dtype: DTypeLike = np.int64
    ) -> Windows:
        """Fixed-length ranges of the token stream, across documents and shards.

        Args:
            length: By default the dataset's `--seq-len`, which gives its rows.
            stride: From one window's start to the next; by default `length`. For inputs and
                targets of `n` tokens, use `windows(n + 1, stride=n)`.
        """
        length = self.manifest.options.seq_len if length is None else length
        if length is None or length < 1 or (stride is not None and stride < 1):
            raise UsageError("Windows need a length and a stride above zero.")
        return Windows(self, length, stride or length, np.dtype(dtype))

    def loader(
        self,
        batch_size: int,
        seq_len: int | None = None,
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        step: int = 0,
    ) -> Loader:
        """Training batches, epoch after epoch. A step's rows depend on the seed and the step alone.

        Args:
            batch_size: The rows of a step on all ranks together. Shares differ by at most one row.
            seq_len: By default the dataset's `--seq-len`.
            step: The first step to give. To resume, pass the count of steps done.
        """
        return Loader(self, batch_size, seq_len, rank, world_size, seed, step)

    @functools.cached_property
    def tokenizer(self) -> FrozenTokenizer:
        return dataset_tokenizer(self.folder, self.manifest)

    def decode(self, ids: Iterable[int], markers: bool = True) -> str:
        """The text of some ids. Without `markers`, special tokens are left out."""
        from tokenbeam.tokenizer.reference import vocabulary

        tokens = vocabulary(self.tokenizer)
        return str(tokens.decode(list(map(int, ids)), skip_special_tokens=not markers))

    @functools.cached_property
    def source_names(self) -> list[str]:
        return [source.name for source in read_sources(self.folder)]

    def source(self, document: SupportsIndex) -> Provenance:
        """The file and row that a document came from, and its id if ids were kept."""
        number, row = self.first_piece(document)
        index = read_index(self.folder, self.indexes[number], ["source", "row", "id"])
        entry = index.slice(row, 1).to_pylist()[0]
        return Provenance(self.source_names[entry["source"]], entry["row"], entry.get("id"))


class Windows:
    """A sequence of equally long token arrays. Tokens after the last whole window are not in it."""

    def __init__(self, dataset: Dataset, length: int, stride: int, dtype: np.dtype[Any]) -> None:
        self._dataset, self._length, self._dtype = dataset, length, dtype
        self._starts = range(0, dataset.num_tokens - length + 1, stride)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: SupportsIndex) -> Array:
        start = self._starts[index]
        return self._dataset.tokens(start, start + self._length).astype(self._dtype)


def open_dataset(folder: str | os.PathLike[str], split: str = "train") -> Dataset:
    """Opens a finished dataset of any format, in a local folder or a bucket."""
    uri = storage.absolute(folder)
    return Dataset(uri, read_manifest(uri), split)
