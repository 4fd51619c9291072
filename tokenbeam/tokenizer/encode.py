"""Turns a batch of documents into a batch of tokens."""

from collections.abc import Callable

import msgspec
import numpy as np

from tokenbeam.core.batches import BadRecord, Documents, Tokens
from tokenbeam.core.options import Encoding
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.spelled import spellings


def as_asked(tokenizer: FrozenTokenizer, encoding: Encoding) -> FrozenTokenizer:
    return msgspec.structs.replace(tokenizer, keeps_special=encoding.special_tokens == "keep")


def tokenize(
    batch: Documents,
    tokenizer: FrozenTokenizer,
    encoding: Encoding,
    skip_bad: bool,
    file_of: Callable[[int], str],
) -> Tokens:
    """Leaves out, and counts, documents that have no tokens or that the tokenizer fails on."""
    engine = load_engine(tokenizer, encoding.engine == "reference")
    ids, failures = engine.encode(batch.texts)
    sizes = np.array([len(t) if t.isascii() else len(t.encode()) for t in batch.texts], np.int64)
    spelled = 0 if tokenizer.keeps_special else len(spellings(tokenizer).find(batch.texts))
    trail = msgspec.structs.replace(batch.trail, spelled_special=spelled)
    tokens = Tokens(ids, sizes, batch.fields, trail, None, engine.sha256, engine.name)
    if failures:
        bad = []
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
