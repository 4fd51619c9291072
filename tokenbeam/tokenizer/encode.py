"""Turns a batch of documents into a batch of tokens."""

from collections.abc import Callable

import msgspec
import numpy as np

from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.ledger import BadRecord, Ledger
from tokenbeam.core.options import Encoding
from tokenbeam.tokenizer.engine import load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.spelled import spellings


def as_asked(tokenizer: FrozenTokenizer, encoding: Encoding) -> FrozenTokenizer:
    return msgspec.structs.replace(tokenizer, keeps_special=encoding.special_tokens == "keep")


def _failure(
    batch: Documents, number: int, message: str, file_of: Callable[[int], str]
) -> BadRecord:
    detail = f"the tokenizer failed on it ({message})"
    if batch.position is None:
        return BadRecord("An element", None, None, "tokenizer_failed", detail)
    source, row, place = batch.provenance[["source", "row", "place"]][number].tolist()
    offset = place if batch.position.mid_file else None
    return BadRecord(file_of(source), row, offset, "tokenizer_failed", detail)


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
    sizes = [len(text) if text.isascii() else len(text.encode()) for text in batch.texts]
    spelled = 0 if tokenizer.keeps_special else len(spellings(tokenizer).find(batch.texts))
    tokens = Tokens(
        ids=ids,
        text_bytes=np.array(sizes, np.int64),
        provenance=batch.provenance,
        fields=batch.fields,
        split=batch.split,
        ledger=batch.ledger + Ledger(spelled_special=spelled) if spelled else batch.ledger,
        position=batch.position,
        tokenizer=engine.sha256,
        engine=engine.name,
    )
    if failures:
        bad = [_failure(batch, number, message, file_of) for number, message in failures.items()]
        if not skip_bad:
            raise msgspec.structs.replace(batch, ledger=Ledger(bad=bad)).bad_records()[0].error()
        failed = np.isin(np.arange(len(batch)), list(failures))
        tokens = tokens.leave_out("tokenizer_failed", failed).noting(Ledger(bad=bad))
    return tokens.leave_out("no_tokens", tokens.ids.lengths == 0)
