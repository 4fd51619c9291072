"""Removed documents beside their partners, with the text that they share marked."""

import re
from itertools import groupby

import msgspec

from tokenbeam.core.manifest import Manifest, RemovedDocument
from tokenbeam.corpus.batcher import repaired
from tokenbeam.select.decontaminate.benchmarks import item_texts
from tokenbeam.select.decontaminate.letters import letters_of
from tokenbeam.tools.removals import Place, select
from tokenbeam.tools.texts import Text, find_texts

# In Thai, Lao, Khmer, Burmese, Japanese and Chinese, which have no spaces, a character is a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_PHRASE = 4  # words in a row that count as shared
_MOST_PASSAGES = 9
_END = 110  # characters that are shown of each end of a long passage


class Passage(msgspec.Struct):
    text: str
    shared: bool


class Side(msgspec.Struct):
    role: str
    file: str
    row: int
    passages: list[Passage]
    note: str


class Pair(msgspec.Struct):
    reason: str
    score: float
    removed: Side
    partner: Side


class Cluster(msgspec.Struct):
    """How many documents were removed for one partner, and the lowest-scoring of them."""

    documents: int
    example: Pair


class Review(msgspec.Struct):
    reasons: dict[str, int]
    largest_clusters: list[Cluster]
    lowest_scores: list[Pair]  # some for each reason


def _phrases(words: list[str], length: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(length))))


def marked(text: str, other: str) -> list[Passage]:
    """Cuts a text into what the other has too, whatever the case and punctuation, and the rest."""
    if text == other:
        return [Passage(text, shared=True)] if text else []
    matches = list(_WORD.finditer(text))
    ours = [match[0].casefold() for match in matches]
    theirs = [word.casefold() for word in _WORD.findall(other)]
    length = min(_PHRASE, len(ours), len(theirs))
    known, is_shared = set(_phrases(theirs, length)), [False] * len(ours)
    for at, phrase in enumerate(_phrases(ours, length)):
        if phrase in known:
            is_shared[at : at + length] = [True] * length
    passages, done = [], 0
    for shared, group in groupby(range(len(ours)), is_shared.__getitem__):
        if shared:
            run = list(group)
            start, stop = matches[run[0]].start(), matches[run[-1]].end()
            passages += [Passage(text[done:start], False), Passage(text[start:stop], True)]
            done = stop
    passages.append(Passage(text[done:], False))
    return [passage for passage in passages if passage.text]


def _abridged(passages: list[Passage]) -> list[Passage]:
    shown = []
    for passage in passages[:_MOST_PASSAGES]:
        text = passage.text
        if len(text) > 3 * _END:
            text = f"{text[:_END]} [... {len(text) - 2 * _END:,} characters ...] {text[-_END:]}"
        shown.append(Passage(text, passage.shared))
    if rest := sum(len(passage.text) for passage in passages[_MOST_PASSAGES:]):
        shown.append(Passage(f" [... {rest:,} more characters]", shared=False))
    return shown


def _from_longest_match(passages: list[Passage]) -> list[Passage]:
    """Joins all that comes before it, so that chance matches do not push it out of view."""
    lengths = [len(passage.text) if passage.shared else 0 for passage in passages]
    at = lengths.index(max(lengths)) if lengths else 0
    if at < _MOST_PASSAGES // 2:
        return passages
    return [Passage("".join(one.text for one in passages[:at]), shared=False), *passages[at:]]


def _item(line: RemovedDocument, items: dict[Place, str]) -> Text:
    """The dataset keeps no item, so its benchmark must still have one that holds the match."""
    item = items.get((line.partner_file, line.partner_row), "")
    item_letters, match_letters = letters_of([item, line.match])
    if item and match_letters in item_letters:
        return Text(repaired(item))
    return Text(line.match, "the match alone, since the item was not found again")


def _pair(line: RemovedDocument, texts: dict[Place, Text], items: dict[Place, str]) -> Pair:
    ours = texts[line.file, line.row]
    if line.reason == "contaminated":
        role, theirs = "benchmark item", _item(line, items)
        passages = _from_longest_match(marked(ours.text, theirs.text))
    else:
        role, theirs = "kept", texts[line.partner_file, line.partner_row]
        passages = marked(ours.text, theirs.text)
    their_passages = _abridged(marked(theirs.text, ours.text))
    return Pair(
        reason=line.reason,
        score=line.score,
        removed=Side("removed", line.file, line.row, _abridged(passages), ours.note),
        partner=Side(role, line.partner_file, line.partner_row, their_passages, theirs.note),
    )


def review(folder: str, manifest: Manifest, most: int) -> Review:
    """Up to `most` clusters, and as many pairs for each reason."""
    selection = select(folder, manifest, most)
    lowest = [line for lines in selection.lowest.values() for line in lines]
    lines = lowest + [line for _, line in selection.clusters]
    if not lines:
        return Review(selection.reasons, [], [])
    kept: set[Place] = set()
    tested: set[Place] = set()
    for line in lines:
        partners = tested if line.reason == "contaminated" else kept
        partners.add((line.partner_file, line.partner_row))
    items = item_texts(manifest.choosing, tested)
    texts = find_texts(folder, manifest, kept, {(line.file, line.row) for line in lines})
    clusters = [Cluster(size, _pair(line, texts, items)) for size, line in selection.clusters]
    return Review(selection.reasons, clusters, [_pair(line, texts, items) for line in lowest])
