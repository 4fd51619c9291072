"""Training batches for one's own loop: order.py chooses the rows, and rows.py reads them."""

from __future__ import annotations

import itertools
import operator
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypedDict

import numpy as np

from tokenbeam.core.masks import NO_LOSS
from tokenbeam.core.ragged import Array, bounds_of
from tokenbeam.dataset.order import Order
from tokenbeam.dataset.rows import RowReader, Rows
from tokenbeam.errors import UsageError

if TYPE_CHECKING:
    from tokenbeam.dataset.reader import Dataset

_READ_AHEAD = 4  # batches


class TrainingBatch(TypedDict):
    """One rank's rows of a step, under the names that Hugging Face models take."""

    input_ids: Array  # int64, rows by seq_len, as are the next two
    labels: Array
    position_ids: Array
    cu_seq_lens_q: Array  # int32: the bounds of the sequences in the flattened rows
    cu_seq_lens_k: Array
    max_length_q: int
    max_length_k: int


def _labels(rows: Rows, starts: Array) -> Array:
    """The tokens, but for padding, masked ones, and those that another sequence would predict."""
    labels = rows.tokens.flatten()
    labels[starts] = NO_LOSS
    if rows.is_padding.any():
        labels[np.repeat(rows.is_padding, rows.lengths)] = NO_LOSS
    if rows.trained is not None:
        labels[~rows.trained] = NO_LOSS
    return labels.reshape(rows.tokens.shape)


def _batch(rows: Rows) -> TrainingBatch:
    bounds = bounds_of(rows.lengths)
    starts, longest = bounds[:-1], int(rows.lengths.max())
    counting = np.arange(longest, dtype=np.int64)
    positions = np.concatenate([counting[:length] for length in rows.lengths.tolist()])
    return TrainingBatch(
        input_ids=rows.tokens,
        labels=_labels(rows, starts),
        position_ids=positions.reshape(rows.tokens.shape),
        cu_seq_lens_q=bounds.astype(np.int32),
        cu_seq_lens_k=bounds.astype(np.int32),
        max_length_q=longest,
        max_length_k=longest,
    )


def _row_length(dataset: Dataset, seq_len: int | None) -> int:
    layout = dataset.manifest.options
    if seq_len is None:
        seq_len = layout.seq_len
    if seq_len is None:
        raise UsageError("This dataset has no fixed-length rows, so the loader needs seq_len.")
    seq_len = operator.index(seq_len)
    if not 1 <= seq_len <= dataset.num_tokens:
        raise UsageError(
            f"seq_len is {seq_len:,}. It must be from 1 to the {dataset.num_tokens:,} tokens of "
            f"the {dataset.split} split."
        )
    if layout.packing == "best-fit" and layout.seq_len and seq_len % layout.seq_len:
        raise UsageError(
            f"seq_len={seq_len} would cut this dataset's best-fit rows of {layout.seq_len}. Use a "
            "multiple of that, or pack them again with `tokenbeam convert`."
        )
    return seq_len


class Loader:
    """An endless sequence of batches, made by `Dataset.loader`. `loader[i]` is step `step + i`.

    It keeps no position: each loop over it starts at `step`. To PyTorch it is a map-style dataset,
    so `DataLoader(loader, batch_size=None, num_workers=n)` gives each step once and in order.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        seq_len: int | None,
        rank: int,
        world_size: int,
        seed: int,
        step: int,
    ) -> None:
        batch_size, rank, world_size, seed, step = map(
            operator.index, (batch_size, rank, world_size, seed, step)
        )
        if not 0 <= rank < world_size:
            raise UsageError(f"rank is {rank}. It must be from 0 to below world_size={world_size}.")
        if batch_size < world_size:
            raise UsageError(
                f"batch_size counts the rows of all ranks together, so {batch_size} is too few "
                f"for world_size={world_size}."
            )
        if step < 0 or not 0 <= seed < 1 << 64:
            raise UsageError("step and seed cannot be negative, and seed must fit in 64 bits.")
        self.batch_size, self.seq_len, self.step = batch_size, _row_length(dataset, seq_len), step
        self._arguments = (dataset, batch_size, seq_len, rank, world_size, seed, step)
        self._share = range(batch_size * rank // world_size, batch_size * (rank + 1) // world_size)
        if len(self._share) * self.seq_len >= 1 << 31:
            raise UsageError("A rank's batch must have under 2**31 tokens. Lower batch_size.")
        self._reader = RowReader(dataset, self.seq_len)
        self.rows_per_epoch = self._reader.count
        self._order = Order(self.rows_per_epoch, self._reader.block_rows, seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, self._arguments

    def __len__(self) -> int:
        """As long as a sequence can be, since PyTorch asks for a length."""
        return sys.maxsize

    def __getitem__(self, index: SupportsIndex) -> TrainingBatch:
        steps_ahead = operator.index(index)
        if steps_ahead < 0:
            raise IndexError("A loader has no end to count back from.")
        first = (self.step + steps_ahead) * self.batch_size
        numbers = self._order.between(first + self._share.start, first + self._share.stop)
        return _batch(self._reader.read(numbers))

    def __getitems__(self, indexes: list[int]) -> NoReturn:
        """PyTorch calls this only when it means to stack several items into a batch."""
        raise UsageError("A loader gives whole batches. Pass batch_size=None to the DataLoader.")

    def __iter__(self) -> Iterator[TrainingBatch]:
        thread = ThreadPoolExecutor(1, "tokenbeam-loader")
        try:
            ahead = deque(thread.submit(self.__getitem__, i) for i in range(_READ_AHEAD))
            for i in itertools.count(_READ_AHEAD):
                ahead.append(thread.submit(self.__getitem__, i))
                yield ahead.popleft().result()
        finally:
            thread.shutdown(wait=False, cancel_futures=True)
