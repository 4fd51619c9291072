"""The mask of a conversation: a byte of flags for each token.

A conversation's last token always has `TURN_END`. That tells it from a plain document in the same
dataset, whose tokens are all `TRAINED` and which may be split between rows.
"""

import numpy as np
from msgspec.structs import replace

from tokenbeam.core.batches import Tokens
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.ragged import Array, Ragged, copy_ranges

TRAINED = 1
TURN_END = 2  # ends an assistant's turn, or the conversation
NO_LOSS = -100  # the label of a token that is not trained

# In a part, the flags ride in an id's top bits. With none set it is an id of a plain document.
_FLAGS_AT = 30
_ID_BITS = (1 << _FLAGS_AT) - 1


def folded(ids: Array, mask: Array) -> Array:
    return np.asarray(ids | (mask ^ TRAINED).astype(np.uint32) << _FLAGS_AT)


def ids_of(folded: Array) -> Array:
    return folded & np.uint32(_ID_BITS)


def mask_of(folded: Array) -> Array:
    return np.asarray((folded >> _FLAGS_AT).astype(np.uint8) ^ TRAINED)


def is_trained(mask: Array) -> Array:
    return (mask & TRAINED).view(bool)


def from_trained(trained: Array, bounds: Array) -> Array:
    """The mask of conversations of which only this is known. Each trained stretch is a turn."""
    mask = trained.astype(np.uint8)
    mask[:-1][trained[:-1] & ~trained[1:]] |= TURN_END
    mask[bounds[1:][bounds[1:] > bounds[:-1]] - 1] |= TURN_END
    return mask


def train_on(batch: Tokens, choice: str) -> Tokens:
    """Applies `--train-on`, and leaves out the conversations that then have nothing to train on."""
    if batch.mask is None or not len(batch):
        return batch
    mask, firsts = batch.mask, batch.ids.bounds[:-1]
    if choice == "all":
        mask = mask | TRAINED
    elif choice == "last":
        ends = (mask & TURN_END) > 0
        turns: Array = np.cumsum(ends) - ends
        last = np.maximum.reduceat(np.where(is_trained(mask), turns, -1), firsts)
        mask = np.where(turns == np.repeat(last, batch.ids.lengths), mask, mask & TURN_END)
    predicted = is_trained(mask).copy()
    predicted[firsts] = False  # nothing comes before a first token
    is_useless = ~np.logical_or.reduceat(predicted, firsts) & _is_conversation(batch.ids, mask)
    return replace(batch, mask=mask).leave_out("nothing_to_train", is_useless)


def _is_conversation(ids: Ragged, mask: Array) -> Array:
    return np.asarray(mask[ids.bounds[1:] - 1] & TURN_END > 0)


def _longest_start(mask: Array) -> int:
    """The length up to the last turn's end in this mask, or 0 if that has nothing to train on."""
    ends = np.flatnonzero(mask & TURN_END)
    length = int(ends[-1]) + 1 if len(ends) else 0
    return length if is_trained(mask[1:length]).any() else 0


def fit(batch: Tokens, seq_len: int, too_long: str) -> Tokens:
    """Leaves out each conversation that is longer than a row, or cuts it at a turn's end."""
    if batch.mask is None:
        return batch
    mask, starts, lengths = batch.mask, batch.ids.bounds[:-1], batch.ids.lengths
    long = np.flatnonzero((lengths > seq_len) & _is_conversation(batch.ids, mask))
    if not len(long):
        return batch
    lengths[long] = 0
    if too_long == "cut":
        lengths[long] = [_longest_start(mask[at : at + seq_len]) for at in starts[long].tolist()]
    kept = lengths > 0
    return replace(
        batch.leave_out("too_long", ~kept),
        ids=copy_ranges(batch.ids.values, starts[kept], lengths[kept]),
        mask=copy_ranges(mask, starts[kept], lengths[kept]).values,
    ).noting(Ledger(cut=int(kept[long].sum())))


def among_conversations(batch: Tokens, before: list[int], after: list[int]) -> Tokens:
    """Plain documents as a dataset of conversations holds them: with their markers inside."""
    ids, around = batch.ids, [*after, *before]
    values = np.insert(ids.values, np.repeat(ids.bounds, len(around)), around * len(ids.bounds))
    values = values[len(after) : len(values) - len(before)]
    bounds = ids.bounds + len(around) * np.arange(len(ids.bounds))
    return replace(batch, ids=Ragged(values, bounds), mask=np.full(len(values), TRAINED, np.uint8))
