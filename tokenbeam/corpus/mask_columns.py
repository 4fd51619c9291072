"""The columns by which trainers mask, pad and pack rows of ids, turned into plain sequences."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenbeam.core.masks import NO_LOSS
from tokenbeam.core.ragged import Array, Ragged, bounds_of, from_arrow

_LABELS = ("labels", "label_ids")
_LOSSES = (
    *_LABELS,
    *("assistant_mask", "assistant_masks", "completion_mask"),
    *("label_mask", "labels_mask", "loss_mask", "loss_masks", "loss_weights"),
)
COLUMNS = (*_LOSSES, "attention_mask", "seq_lengths", "seq_start_id")
_DROP = "To train on every token, pass --train-on all"


class ColumnError(Exception):
    def __init__(self, row: int, name: str, problem: str) -> None:
        super().__init__(f"the column {name!r} {problem}")
        self.row = row


class Sequences(NamedTuple):
    """A block's sequences, without padding."""

    ids: Ragged
    rows: Array  # of the block, for each sequence
    trained: Array | None  # for each token, if a column tells
    first_masked: tuple[int, str] | None  # the first row that is not all trained, and by what


def _refuse(is_wrong: Array, bounds: Array, name: str, problem: str) -> None:
    """`bounds` say which entries of `is_wrong` belong to which row."""
    if is_wrong.any():
        raise ColumnError(_row_of(is_wrong, bounds), name, problem)


def _row_of(marked: Array, bounds: Array) -> int:
    return int(np.searchsorted(bounds, marked.argmax(), "right")) - 1


def _numbers(name: str, column: pa.Array) -> Ragged:
    """A null row is empty, and a null value is NaN."""
    try:
        values = column.flatten().cast(pa.float64()).fill_null(float("nan"))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ColumnError(0, name, f"is {column.type}, not lists of numbers") from None
    return Ragged(from_arrow(values), bounds_of(from_arrow(column.value_lengths().fill_null(0))))


def _flags(name: str, column: pa.Array, ids: Ragged, counts: Array) -> Array:
    """A column as a bool for each token. Only values that `counts` marks must make sense."""
    numbers = _numbers(name, column)
    advice = _DROP if name in _LOSSES else "Mend or remove it"
    is_given = from_arrow(column.is_valid().cast(pa.uint8())) > 0
    is_uneven = is_given & (numbers.lengths != ids.lengths)
    _refuse(is_uneven, np.arange(len(ids)), name, f"is not as long as the ids. {advice}")
    values = (ids.values if name in _LABELS else np.ones_like(ids.values)).astype(np.float64)
    values[np.repeat(is_given, ids.lengths)] = numbers.values
    if name in _LABELS:
        is_on, is_off = values == ids.values, values == NO_LOSS
        problem = f"has labels that are neither the ids nor {NO_LOSS}, as if shifted"
    else:
        is_on, is_off, problem = values == 1, values == 0, "has values other than 0 and 1"
    _refuse(~(is_on | is_off) & counts, ids.bounds, name, f"{problem}. {advice}")
    return np.asarray(is_on)


def _packed_starts(name: str, column: pa.Array, ids: Ragged) -> Array:
    """Where in the block this column starts a sequence."""
    numbers = _numbers(name, column)
    rows = np.repeat(np.arange(len(ids)), numbers.lengths)
    starts, sizes = numbers.values, ids.lengths[rows]
    if name == "seq_lengths":
        totals = np.append(0, np.cumsum(numbers.values))
        starts = totals[:-1] - totals[numbers.bounds[rows]]
        is_wrong = (numbers.values < 0) | (np.diff(totals[numbers.bounds])[rows] != sizes)
    else:
        is_first = np.arange(len(rows)) == numbers.bounds[rows]
        is_wrong = np.where(is_first, starts != 0, starts < np.roll(starts, 1)) | (starts > sizes)
    is_wrong |= starts != np.floor(starts)
    _refuse(is_wrong, numbers.bounds, name, "does not divide the row's ids. Mend or remove it")
    return np.asarray(ids.bounds[rows] + starts.astype(np.int64))


def _sequence_bounds(ids: Ragged, columns: dict[str, pa.Array]) -> Array:
    found = [
        np.union1d(ids.bounds, _packed_starts(name, columns[name], ids))
        for name in ("seq_lengths", "seq_start_id")
        if name in columns
    ]
    if len(found) == 2 and len(differing := np.setxor1d(found[0], found[1])):
        row = int(np.searchsorted(ids.bounds, differing[0], "right")) - 1
        raise ColumnError(row, "seq_lengths", "is at odds with 'seq_start_id'. Remove one")
    return found[0] if found else np.unique(ids.bounds)


def _trained(
    ids: Ragged, columns: dict[str, pa.Array], is_target: Array, is_strict: bool
) -> tuple[str, Array] | None:
    """The first column that tells which tokens are trained, and what it tells."""
    first = None
    for name in filter(columns.__contains__, _LOSSES):
        # Beside `seq_start_id`, each entry of `loss_mask` is about the token that follows it.
        is_shifted = name == "loss_mask" and "seq_start_id" in columns
        try:
            counts = np.roll(is_target, -1) if is_shifted else is_target
            trained = _flags(name, columns[name], ids, counts)
            if is_shifted:
                trained = np.roll(trained, 1) & is_target
            if first:
                problem = f"and {first[0]!r} mask different tokens. Remove one. {_DROP}"
                _refuse((trained != first[1]) & is_target, ids.bounds, name, problem)
            first = first or (name, trained)
        except ColumnError:
            if is_strict:
                raise
    return first


def _is_filler(ids: Ragged, bounds: Array, trained: Array) -> Array:
    """The tokens of a packed row's last sequence, where that repeats one id and is not trained.

    A single token may as well be the start of a document, and so is not taken for padding.
    """
    starts, lengths = bounds[:-1], np.diff(bounds)
    is_one_id = np.minimum.reduceat(ids.values, starts) == np.maximum.reduceat(ids.values, starts)
    ends_pack = np.isin(bounds[1:], ids.bounds) & ~np.isin(starts, ids.bounds)
    is_untrained = ~np.logical_or.reduceat(trained, starts)
    return np.repeat(is_one_id & ends_pack & is_untrained & (lengths > 1), lengths)


def sequences_of(ids: Ragged, found: list[pa.Array], is_strict: bool) -> Sequences:
    """`found` has each of `COLUMNS`. Unless `is_strict`, a loss column may make no sense."""
    # A column with one value a row, such as a class, is no mask.
    columns = {name: one for name, one in zip(COLUMNS, found) if hasattr(one, "value_lengths")}
    if not columns or not len(ids.values):
        return Sequences(ids, np.arange(len(ids)), None, None)
    bounds = _sequence_bounds(ids, columns)
    is_real = np.ones(len(ids.values), bool)
    if "attention_mask" in columns:
        is_real = _flags("attention_mask", columns["attention_mask"], ids, is_real)
    follows_real = np.roll(is_real, 1)
    follows_real[bounds[:-1]] = False
    runs = np.add.reduceat(is_real & ~follows_real, bounds[:-1])
    has_gap = np.repeat(runs > 1, np.diff(bounds))
    _refuse(has_gap, ids.bounds, "attention_mask", "hides tokens inside a text. Mend or remove it")

    is_target = is_real & follows_real  # no loss is ever taken on a sequence's first token
    trained = first_masked = None
    if told := _trained(ids, columns, is_target, is_strict):
        name, trained = told
        is_real = is_real & ~_is_filler(ids, bounds, trained)
        if (is_masked := is_target & is_real & ~trained).any():
            first_masked = _row_of(is_masked, ids.bounds), name
        trained = trained[is_real]

    lengths = np.add.reduceat(is_real, bounds[:-1])
    rows = np.searchsorted(ids.bounds, bounds[:-1], "right")[lengths > 0] - 1
    # A row without tokens is one empty sequence, so that it is counted.
    empty = np.setdiff1d(np.arange(len(ids)), rows)
    places = np.searchsorted(rows, empty)
    lengths, rows = np.insert(lengths[lengths > 0], places, 0), np.insert(rows, places, empty)
    return Sequences(Ragged(ids.values[is_real], bounds_of(lengths)), rows, trained, first_masked)
