"""What the search for duplicates knows of a document, and of the place that holds documents."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tokenbeam.core.hashing import content_hashes
from tokenbeam.core.ledger import Removal
from tokenbeam.core.manifest import Source
from tokenbeam.core.options import Choosing
from tokenbeam.core.ragged import Array, Ragged, copy_ranges, runs
from tokenbeam.select.dedup import signatures
from tokenbeam.tokenizer.frozen import FrozenTokenizer

# A rank's bits, from the top: whether the document is for training, its source, and its row.
_TRAIN, _ROW_BITS = 1 << 63, 39
_SIGNED_AT_ONCE = 1 << 20  # tokens

# A removed document by its number in its chunk, and its partner by its rank.
REMOVED = np.dtype([("number", "<u4"), ("partner", "<u8"), ("score", "<f4"), ("is_exact", "?")])


def card_type(choosing: Choosing) -> np.dtype[Any]:
    """`tie` orders documents of one rank, as the copies in a mix are."""
    fields: list[Any] = [("rank", "<u8"), ("tie", "<u8"), ("content", "<u8", 2)]
    if choosing.dedup == "near":
        fields.append(("signature", "u1", signatures.SIZE))
    return np.dtype(fields)


def is_held_out(ranks: Array) -> Array:
    return ranks < np.uint64(_TRAIN)


class Chunks(msgspec.Struct, kw_only=True):
    """Documents in chunks that fit in memory. A chunk is anything with a count of `documents`."""

    choosing: Choosing
    tokenizer: FrozenTokenizer
    sources: list[Source]
    folder: str  # for this run's files

    def of(self, whole: Any) -> Sequence[Any]:
        raise NotImplementedError

    def cards(self, chunk: Any) -> Array:
        raise NotImplementedError

    def remove(self, chunk: Any, removed: Array) -> Any:
        """Marks some documents as removed. What it returns goes to `without_removed`."""
        raise NotImplementedError

    def without_removed(self, whole: Any, results: Sequence[Any]) -> Any:
        raise NotImplementedError

    def make_cards(
        self,
        ids: Ragged,
        *,
        for_training: Array | bool,
        sources: Array,
        rows: Array,
        ties: Array,
        before: int = 0,
        after: int = 0,
    ) -> Array:
        """Each document has `before` and `after` markers around its own ids."""
        cards = np.empty(len(ids), card_type(self.choosing))
        cards["content"], cards["tie"] = content_hashes(ids), ties
        # A document that no file is behind has no row, and is ranked by its content instead.
        by_content = cards["content"][:, 1] >> np.uint64(64 - _ROW_BITS)
        cards["rank"] = np.where(rows > 0, rows.astype(np.uint64), by_content)
        cards["rank"] |= sources.astype(np.uint64) << np.uint64(_ROW_BITS)
        cards["rank"] |= np.where(for_training, np.uint64(_TRAIN), np.uint64(0))
        if self.choosing.dedup == "near":
            starts, lengths = ids.bounds[:-1] + before, ids.lengths - before - after
            for run in runs(ids.bounds, _SIGNED_AT_ONCE):
                bare = copy_ranges(ids.values, starts[run], lengths[run])
                cards["signature"][run] = signatures.sign(bare, self.tokenizer)
        return cards

    def removals(self, provenance: Array, removed: Array) -> list[Removal]:
        """For the removed documents, whose provenance this is, the lines of the dataset's list."""
        numbers, rows = np.divmod(removed["partner"] % np.uint64(_TRAIN), np.uint64(1 << _ROW_BITS))
        partners = [self.sources[number] for number in numbers.tolist()]
        columns = [provenance["unit"], provenance["source"], provenance["row"], rows]
        columns += [removed["score"].astype(float).round(3), removed["is_exact"]]
        return [
            Removal(
                unit=unit,
                source=source,
                row=row,
                reason="duplicate" if is_exact else "near_duplicate",
                partner_file=partner.name,
                partner_row=partner_row if partner.size else 0,
                score=score,
            )
            for partner, unit, source, row, partner_row, score, is_exact in zip(
                partners, *(column.tolist() for column in columns)
            )
        ]
