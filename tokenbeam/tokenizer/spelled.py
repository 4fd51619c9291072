"""Finds text that spells a special token."""

import functools
import re
from itertools import groupby

from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import special_texts


class Spellings:
    def __init__(self, tokens: list[str]) -> None:
        # A pattern with one first character is fast, and looking for one character is faster still.
        self._groups: list[tuple[list[str], re.Pattern[str]]] = []
        for first, found in groupby(sorted(filter(None, tokens)), lambda token: token[0]):
            group = list(found)
            signs = ["|", first] if all("|" in token for token in group) else [first]
            self._groups.append((signs, re.compile("|".join(map(re.escape, group)))))

    def find(self, texts: list[str]) -> dict[int, str]:
        """The texts that spell a special token, by number, each with one such token."""
        found = {}
        for (rarest, *others), pattern in self._groups:
            for number in [n for n, text in enumerate(texts) if rarest in text]:
                text = texts[number]
                if all(sign in text for sign in others) and (match := pattern.search(text)):
                    found[number] = match[0]
        return found


@functools.lru_cache(4)
def spellings(tokenizer: FrozenTokenizer) -> Spellings:
    return Spellings(special_texts(tokenizer))
