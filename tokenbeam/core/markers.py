"""What a marker mode (`bos`, `eos`, `both` or `none`) puts around each document.

This needs no tokenizer. `tokenizer/markers.py` finds the tokens themselves.
"""

from typing import NamedTuple


class MarkerCounts(NamedTuple):
    """How many markers stand before each document, and how many after it."""

    before: int
    after: int

    @property
    def total(self) -> int:
        return self.before + self.after


def marker_counts(mode: str) -> MarkerCounts:
    return MarkerCounts(
        before=1 if mode in ("bos", "both") else 0,
        after=1 if mode in ("eos", "both") else 0,
    )


def resolve_mode(asked: str, *, template_adds_bos: bool, bos_token: str | int | None) -> str:
    """`auto` means EOS, and BOS too if the tokenizer adds one or the user has named one."""
    if asked != "auto":
        return asked
    return "both" if template_adds_bos or bos_token is not None else "eos"
