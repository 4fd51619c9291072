"""Turns a batch of documents into a batch of tokens."""

from collections.abc import Callable

import msgspec
import numpy as np

from tokenbeam.core.batches import Documents, Tokens
from tokenbeam.core.ledger import BadRecord, Ledger
from tokenbeam.core.options import Encoding
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer.engine import Engine, load_engine
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.spelled import spellings

NEEDS_CHAT = "These are conversations, so they need TokenizeChat in place of Tokenize."


def as_asked(tokenizer: FrozenTokenizer, encoding: Encoding) -> FrozenTokenizer:
    return msgspec.structs.replace(tokenizer, keeps_special=encoding.special_tokens == "keep")


def tokens_from(
    batch: Documents, ids: Ragged, text_bytes: Array, spelled: int, engine: Engine
) -> Tokens:
    return Tokens(
        ids=ids,
        text_bytes=text_bytes,
        provenance=batch.provenance,
        fields=batch.fields,
        split=batch.split,
        ledger=batch.ledger + Ledger(spelled_special=spelled) if spelled else batch.ledger,
        position=batch.position,
        tokenizer=engine.sha256,
        engine=engine.name,
    )


def _bad_record(
    batch: Tokens, number: int, reason: str, detail: str, file_of: Callable[[int], str]
) -> BadRecord:
    if batch.position is None:
        return BadRecord("An element", None, None, reason, detail)
    source, row, place = batch.provenance[["source", "row", "place"]][number].tolist()
    offset = place if batch.position.mid_file else None
    return BadRecord(file_of(source), row, offset, reason, detail)


def without_failures(
    tokens: Tokens,
    failures: dict[int, tuple[str, str]],
    skip_bad: bool,
    file_of: Callable[[int], str],
) -> Tokens:
    """Also leaves out documents without tokens. A failure is a reason and its detail."""
    if failures:
        bad = [_bad_record(tokens, n, *failures[n], file_of) for n in sorted(failures)]
        if not skip_bad:
            raise msgspec.structs.replace(tokens, ledger=Ledger(bad=bad)).bad_records()[0].error()
        reasons = np.array([failures.get(n, ("", ""))[0] for n in range(len(tokens))])
        for reason in sorted({record.reason for record in bad}):
            tokens = tokens.leave_out(reason, reasons == reason)
            reasons = reasons[reasons != reason]
        tokens = tokens.noting(Ledger(bad=bad))
    return tokens.leave_out("no_tokens", tokens.ids.lengths == 0)


def tokenize(
    batch: Documents,
    tokenizer: FrozenTokenizer,
    encoding: Encoding,
    skip_bad: bool,
    file_of: Callable[[int], str],
) -> Tokens:
    """Leaves out, and counts, documents that have no tokens or that the tokenizer fails on."""
    if batch.conversations:
        raise UsageError(NEEDS_CHAT)
    engine = load_engine(tokenizer, encoding.engine == "reference")
    ids, failures = engine.encode(batch.texts)
    sizes = [len(text) if text.isascii() else len(text.encode()) for text in batch.texts]
    spelled = 0 if tokenizer.keeps_special else len(spellings(tokenizer).find(batch.texts))
    tokens = tokens_from(batch, ids, np.array(sizes, np.int64), spelled, engine)
    causes = {
        number: ("tokenizer_failed", f"the tokenizer failed on it ({message})")
        for number, message in failures.items()
    }
    return without_failures(tokens, causes, skip_bad, file_of)
