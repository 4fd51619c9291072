"""Chooses the passages that stand for an item: a document that holds any of them holds the item."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tokenbeam.select.decontaminate.index import MANY, SHORTEST

Item = tuple[tuple[str, ...], tuple[bytes, ...]]  # the names of its fields, and their letters
_SHORTEST_ANSWER = 100  # a shorter answer or list of choices is often a name or a common phrase
_ANSWER = re.compile(r"answer|choice|option|target|ending|distractor|\[\]$|^[a-e]$", re.IGNORECASE)


@functools.lru_cache(1024)
def _shortest(field: str) -> int:
    return _SHORTEST_ANSWER if _ANSWER.search(field) else SHORTEST


def passages_of(items: Sequence[Item]) -> Iterator[list[tuple[Sequence[str], bytes]]]:
    """Each item's passages, after the fields that they are made of.

    A long field is a passage. An item without one has its fields joined. A value that many
    different items have, such as an instruction, is left out.
    """
    counts = Counter(text for texts in {texts for _, texts in items} for text in set(texts))
    shared = {text for text, count in counts.items() if count >= MANY}
    del counts
    for names, texts in items:
        own = [(name, text) for name, text in zip(names, texts) if text not in shared]
        if long := [(name, text) for name, text in own if len(text) >= _shortest(name)]:
            yield [([name], text) for name, text in long]
            continue
        if sum(len(text) for _, text in own) < SHORTEST:  # then only all of it tells it apart
            own = list(zip(names, texts))
        joined = b"".join(text for _, text in own)
        yield [([name for name, _ in own], joined)] if len(joined) >= SHORTEST else []
