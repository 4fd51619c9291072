"""Finds the texts that hold any of some rare characters, at a small part of an engine's cost."""

from itertools import compress, filterfalse, repeat
from operator import contains

import numpy as np

from tokenbeam.core.ragged import Array, bounds_of

# Python searches for one character at the speed of memory, and not at all in a text whose
# characters are all narrower. For more than this many, one pass over every character is quicker.
_FEW = 16


def _codes(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


class Screen:
    def __init__(self, characters: str) -> None:
        """None of the characters may be ASCII, since ASCII texts are not searched."""
        self._characters = characters
        self._is_listed = np.zeros(0x110000, bool)
        self._is_listed[_codes(characters)] = True

    def find(self, texts: list[str]) -> list[int]:
        """The positions of those texts, in order."""
        if not self._characters:
            return []
        found = self._among(list(filterfalse(str.isascii, texts)))
        if not found:
            return []
        return [i for i, text in enumerate(texts) if not text.isascii() and text in found]

    def _among(self, texts: list[str]) -> set[str]:
        if len(self._characters) <= _FEW:
            return {
                text
                for character in self._characters
                for text in compress(texts, map(contains, texts, repeat(character)))
            }
        codes = _codes("".join(texts))
        beyond_ascii = np.flatnonzero(codes > 0x7F)
        places = beyond_ascii[self._is_listed[codes[beyond_ascii]]]
        bounds = bounds_of(list(map(len, texts)))
        return {texts[i] for i in np.unique(np.searchsorted(bounds, places, "right") - 1)}
