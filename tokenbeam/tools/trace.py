"""Shows documents as text, and finds the document that a token belongs to."""

import random

import msgspec
import numpy as np

from tokenbeam.core.manifest import Manifest
from tokenbeam.core.ragged import Array, from_arrow
from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import UsageError, listed
from tokenbeam.formats.index import read_index

_EXCERPT_TOKENS = 120


class DocumentView(msgspec.Struct):
    """A document as `inspect` shows it: its number, size and provenance, and some of its text."""

    document: int
    tokens: int
    file: str
    row: int
    id: str | None
    text: str
    offset: int | None = None  # of a traced token in the document
    token: str | None = None


def excerpt(dataset: Dataset, ids: Array) -> str:
    """The beginning and the end, so that both markers show."""
    if len(ids) <= _EXCERPT_TOKENS:
        return dataset.decode(ids)
    head, tail = ids[: _EXCERPT_TOKENS * 3 // 4], ids[-_EXCERPT_TOKENS // 4 :]
    gap = len(ids) - len(head) - len(tail)
    return f"{dataset.decode(head)} [... {gap:,} tokens ...] {dataset.decode(tail)}"


def show_document(dataset: Dataset, number: int, whole: bool = False) -> DocumentView:
    if not 0 <= number < len(dataset):
        raise UsageError(f"The {dataset.split} split has documents 0 to {len(dataset) - 1:,}.")
    ids = dataset[number]
    text = dataset.decode(ids) if whole else excerpt(dataset, ids)
    file, row, id = dataset.source(number)
    return DocumentView(document=number, tokens=len(ids), file=file, row=row, id=id, text=text)


def samples(dataset: Dataset, count: int) -> list[DocumentView]:
    numbers = random.Random(0).sample(range(len(dataset)), max(0, min(count, len(dataset))))
    return [show_document(dataset, number) for number in sorted(numbers)]


def find_shard(manifest: Manifest, split: str, name: str) -> tuple[str, int]:
    """The split and the number of the shard that a path, a file name or a number stands for."""
    own_split_first = sorted(manifest.splits, key=lambda other: other != split)
    paths = {
        (other, n): shard.path
        for other in own_split_first
        for n, shard in enumerate(manifest.splits[other].shards)
    }
    if name.isdecimal() and (split, int(name)) in paths:
        return split, int(name)
    for place, path in paths.items():
        if f"/{name}".endswith(f"/{path}") or path.endswith(f"/{name}"):
            return place
    raise UsageError(f"There is no shard {name}. There are: {listed(paths.values())}.")


def _previous_piece(dataset: Dataset, number: int, position: int) -> tuple[int, int]:
    """The piece that leads to this position. It lies in this index file or in one near it."""
    for other in sorted(range(len(dataset.indexes)), key=lambda other: abs(other - number)):
        if len(rows := np.flatnonzero(dataset.pieces(other).next == position)):
            return other, int(rows[0])
    raise UsageError("The index is damaged. Run `tokenbeam verify`.")


def trace(dataset: Dataset, position: int) -> DocumentView | None:
    """The document at a token position of the split, with the text around it. None for padding."""
    number, row = dataset.piece_at(position)
    offset = position - int(dataset.pieces(number).bounds[row])
    if dataset.manifest.options.seq_len:
        index = read_index(dataset.folder, dataset.indexes[number], ["source", "offset"])
        if from_arrow(index["source"])[row] < 0:
            return None
        offset += int(from_arrow(index["offset"])[row])
    # Back along the links to the document's first piece, whose rank gives the document's number.
    while (firsts := dataset.pieces(number).firsts) is not None and row not in firsts:
        number, row = _previous_piece(dataset, number, int(dataset.pieces(number).bounds[row]))
    rank = row if firsts is None else int(np.searchsorted(firsts, row))
    shown = show_document(dataset, dataset.index_documents[number] + rank)
    ids, reach = dataset[shown.document], _EXCERPT_TOKENS // 2
    before, after = ids[max(0, offset - reach) : offset], ids[offset + 1 :][:reach]
    shown.offset, shown.token = offset, dataset.decode([ids[offset]])
    shown.text = f"{dataset.decode(before)}>>>{shown.token}<<<{dataset.decode(after)}"
    return shown
