"""Texts with planted copies, and what a job removed of them beside exact Jaccard similarities.

Nothing here shares code with the product, or looks at tokens.
"""

import dataclasses
import json
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

Pairs = list[tuple[int, int]]
_WORD = re.compile("[\u3040-\u9fff]|[^\\W_\u3040-\u9fff]+")


def _shingles(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return set(zip(*(words[n:] for n in range(5)))) or {tuple(words)}


def jaccard(first: str, second: str) -> float:
    """Of runs of five words, without case or punctuation."""
    one, other = _shingles(first), _shingles(second)
    return len(one & other) / len(one | other)


def word_jaccard(first: str, second: str) -> float:
    """Of single words, each as often as it occurs."""
    one, other = (Counter(_WORD.findall(text.casefold()) or [""]) for text in (first, second))
    return (one & other).total() / (one | other).total()


def edited(text: str, chance: random.Random, loss: float) -> str:
    """A copy that differs in about this share of its shingles, by one of four kinds of edit."""
    spans = [match.span() for match in _WORD.finditer(text)]
    count = int(len(spans) * loss)
    if not count:
        return f"{text}\n"
    new = " ".join(f"w{chance.randrange(10**6)}" for _ in range(count))
    kind = chance.choice(["header", "footer", "cut", "scattered"])
    if kind == "header":
        return f"{new}\n{text}"
    if kind == "footer":
        return f"{text}\n{new}"
    if kind == "cut":
        at = chance.randrange(len(spans) - count)
        return text[: spans[at][0]] + text[spans[at + count][0] :]
    for start, stop in sorted(chance.sample(spans, count // 10 + 1), reverse=True):
        text = f"{text[:start]}w{chance.randrange(10**6)}{text[stop:]}"
    return text


def with_copies(texts: Sequence[str], count: int) -> tuple[list[str], Pairs]:
    """The texts and then edited copies of some, with the numbers of each pair."""
    chance = random.Random(0)
    chosen = chance.sample(range(len(texts)), min(count, len(texts)))
    losses = [chance.uniform(0, chance.choice([0.1, 0.6])) for _ in chosen]
    copies = [edited(texts[n], chance, loss) for n, loss in zip(chosen, losses)]
    return [*texts, *copies], [(n, len(texts) + copy) for copy, n in enumerate(chosen)]


def function_calls(words: Sequence[str], count: int) -> list[str]:
    """Records with one list of tools, which makes any two of them 0.5 to 0.75 similar."""
    chance = random.Random(0)
    words = [word for word in words if word.isalpha()]

    def phrase(length: int) -> str:
        return " ".join(chance.choices(words, k=length))

    tools = [{"name": phrase(2), "description": phrase(20), "needs": phrase(5)} for _ in range(10)]
    return [
        json.dumps({"tools": tools, "user": phrase(chance.randint(40, 135)), "call": phrase(6)})
        for _ in range(count)
    ]


def books(bodies: Sequence[str], licence: str) -> list[str]:
    return [f"{body}\n\n{licence}" for body in bodies]


@dataclasses.dataclass
class Result:
    close_pairs: int  # planted, and at least 0.9 similar
    found: int  # those of them of which at most one document is left
    removed: int
    originals_removed: int
    least: float  # the similarity of a removed document and its partner
    least_by_words: float


def judge(texts: Sequence[str], pairs: Pairs, dataset: Path) -> Result:
    """For a dataset that was made from one file of these texts."""
    lines = map(json.loads, (dataset / "removed.jsonl").read_bytes().splitlines())
    partners = {line["row"] - 1: line["partner_row"] - 1 for line in lines}
    if partners.keys() & partners.values():
        raise ValueError("A removed document's partner was removed too.")
    close = [(a, b) for a, b in pairs if jaccard(texts[a], texts[b]) >= 0.9]
    compared = [(texts[a], texts[b]) for a, b in partners.items()]
    return Result(
        close_pairs=len(close),
        found=sum(a in partners or b in partners for a, b in close),
        removed=len(partners),
        originals_removed=sum(n < len(texts) - len(pairs) for n in partners),
        least=min(jaccard(*pair) for pair in compared),
        least_by_words=min(word_jaccard(*pair) for pair in compared),
    )
