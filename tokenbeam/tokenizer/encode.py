"""Turns a batch of documents into a batch of tokens."""

from collections.abc import Callable

import numpy as np

from tokenbeam.batches import BadRecord, Documents, Tokens
from tokenbeam.tokenizer.engine import Engine


def tokenize(
    batch: Documents, engine: Engine, skip_bad: bool, file_of: Callable[[int], str]
) -> Tokens:
    """Leaves out, and counts, documents that have no tokens or that the tokenizer fails on."""
    ids, failures = engine.encode(batch.texts)
    sizes = np.fromiter(map(len, map(str.encode, batch.texts)), np.int64, len(batch.texts))
    tokens = Tokens(ids, sizes, batch.fields, batch.trail, None, engine.sha256, engine.name)
    if failures:
        trail, bad = batch.trail, []
        for i, message in failures.items():
            row, place = int(trail.rows[i]), int(trail.places[i])
            detail = f"the tokenizer failed on it ({message})"
            offset = place if trail.continues else None
            bad.append(
                BadRecord(file_of(trail.sources[i]), row, offset, "tokenizer_failed", detail)
            )
        if not skip_bad:
            raise bad[0].placed(trail).error()
        tokens = tokens.leave_out("tokenizer_failed", np.isin(np.arange(len(ids)), list(failures)))
        tokens.trail.bad = trail.bad + bad
    return tokens.leave_out("no_tokens", tokens.ids.lengths == 0)
