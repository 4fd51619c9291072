"""What a fast engine is. To add one, write such a class and list it in `engine.FAST_ENGINES`."""

from typing import Protocol, Self

from tokenbeam.core.ragged import Ragged
from tokenbeam.tokenizer.reference import Reference


class OverLimit(Exception):
    """A text is beyond a stated limit. The reference, which would fare no better, is not tried."""


class FastEngine(Protocol):
    name: str
    # The characters that it may treat differently from the reference, none of them ASCII.
    # A text that holds one goes to the reference.
    disputed: str

    @classmethod
    def for_reference(cls, reference: Reference) -> Self | None:
        """The engine, if by its rules it can take this tokenizer."""

    def encode(self, texts: list[str]) -> Ragged:
        """Each text's ids, which do not depend on the other texts."""
