"""Finds the passage that each document holds most of.

A document that has some of a passage's anchors is a candidate. Each shared anchor is then extended
to both sides for as long as the letters agree. The score is the share of the passage's own letters
that such matches cover, in one place of the document.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokenbeam.core.ragged import Array, Ragged, equal_runs, ranges, starts_run
from tokenbeam.select.decontaminate.anchors import GRAM, anchors_of, grams_at, owners
from tokenbeam.select.decontaminate.index import SHORTEST, Index
from tokenbeam.select.decontaminate.letters import SPACE, joined_letters

THRESHOLD = 0.7
_CANDIDATE_SHARE = 0.25  # of a passage's anchors
_MOST_REPEATS = 32  # of one anchor in one document that are followed up


class Match(NamedTuple):
    score: float
    passage: int
    start: int  # of the longest shared run, among the document's letters
    stop: int


def _whole_matches(
    index: Index, texts: Ragged, documents: Array, starts: Array, keys: Array
) -> Iterator[tuple[int, Match]]:
    """The first in each document."""
    likely, done = index.shape_filter.may_hold(keys), -1
    for document, anchor, key in zip(*(one[likely].tolist() for one in (documents, starts, keys))):
        if document == done:
            continue
        for offset, length in index.shapes.get(key, ()):
            start, stop = anchor - offset, anchor - offset + length
            if start >= 0 and stop <= len(texts[document]):
                passage = index.whole.get(texts[document][start:stop].tobytes())
                if passage is not None:
                    yield document, Match(1.0, passage, start, stop)
                    done = document


def _same_keys(index: Index, documents: Array, keys: Array) -> tuple[Array, Array]:
    """Pairs the anchors, by their numbers, with the starts of the index's that have their key."""
    tags = keys.astype(np.int64) << 31 | documents
    order = np.argsort(tags, kind="stable")
    tags = tags[order]
    is_followed = np.ones(len(tags), bool)
    is_followed[_MOST_REPEATS:] = tags[_MOST_REPEATS:] != tags[:-_MOST_REPEATS]
    order = order[is_followed]
    firsts, stops = (index.keys.searchsorted(keys[order], side) for side in ("left", "right"))
    counts = stops - firsts
    return order.repeat(counts), index.starts[ranges(firsts, counts)].astype(np.int64)


def _score(index: Index, passage: int, found: Array, here: Array, there: Array) -> Match | None:
    """The shared anchors start `here` in the letters `found`, and `there` in the passage."""
    first, last = index.bounds[passage : passage + 2].tolist()
    wanted = np.frombuffer(index.letters, np.uint8, last - first, first)
    covered, longest = bytearray(len(wanted)), (0, 0)
    reached: dict[int, int] = {}  # how far into the passage, at each shift against the text
    for shift, anchor in zip((here - there).tolist(), there.tolist()):
        if anchor < reached.get(shift, 0):
            continue
        low, high = max(0, -shift), min(len(wanted), len(found) - shift)
        differs = (wanted[low:high] != found[low + shift : high + shift]).tobytes()
        start = low + differs.rfind(1, 0, anchor - low) + 1
        stop = low + (differs + b"\1").find(1, anchor - low)
        covered[start:stop], reached[shift] = b"\1" * (stop - start), stop
        if stop - start > longest[1] - longest[0]:
            longest = (start + shift, stop + shift)
    total = int(index.own_counts[passage])
    if covered.count(1) / total < THRESHOLD:
        return None
    held = np.count_nonzero(np.frombuffer(covered, bool) & index.own_letters(passage))
    if held < SHORTEST or held / total < THRESHOLD:
        return None
    return Match(float(held / total), passage, *longest)


def _partial_matches(
    index: Index, texts: Ragged, documents: Array, here: Array, there: Array
) -> Iterator[tuple[int, Match]]:
    passages, _ = owners(index.bounds, there)
    pairs = documents << 32 | passages
    order = np.lexsort((here, pairs))
    documents, passages, here, there = (one[order] for one in (documents, passages, here, there))
    # A place ends where no anchor follows within the passage's length.
    lengths = index.bounds[passages + 1] - index.bounds[passages]
    starts_place = starts_run(pairs[order])
    starts_place[1:] |= here[1:] - here[:-1] > lengths[1:]
    places = starts_place.cumsum()
    firsts, counts = equal_runs(places)
    # A document may repeat one of a passage's words many times, so each anchor counts once.
    seen = np.sort(places << 32 | there)
    shared = np.add.reduceat(starts_run(seen), firsts, dtype=np.intp)
    possible = index.anchor_counts[passages[firsts]]
    is_candidate = (possible > 0) & (shared >= np.maximum(2, _CANDIDATE_SHARE * possible))
    for first, count in zip(firsts[is_candidate].tolist(), counts[is_candidate].tolist()):
        document, passage = int(documents[first]), int(passages[first])
        place = slice(first, first + count)
        within = there[place] - index.bounds[passage]
        if match := _score(index, passage, texts[document], here[place], within):
            yield document, match


def search(index: Index, originals: Sequence[str]) -> dict[int, Match]:
    """The best match of each document that has one, by the document's number."""
    letters = joined_letters(originals)
    values = np.frombuffer(letters, np.uint8)
    bounds = np.append(0, np.flatnonzero(values == SPACE) + 1)
    texts = Ragged(values, bounds)  # each ends in its space, which matches nothing
    if len(letters) < GRAM or not index.letters:
        return {}
    blocks = []
    for starts, keys in anchors_of(letters):
        likely = index.filter.may_hold(keys)
        blocks.append((starts[likely], keys[likely]))
    starts, keys = map(np.concatenate, zip(*blocks))
    documents, fits = owners(bounds, starts)
    documents, starts, keys = documents[fits], starts[fits], keys[fits]
    within = starts - bounds[documents]

    anchors, there = _same_keys(index, documents, keys)
    agrees = (grams_at(letters, starts[anchors]) == grams_at(index.letters, there)).all(axis=1)
    anchors, there = anchors[agrees], there[agrees]
    matches = [
        *_whole_matches(index, texts, documents, within, keys),
        *_partial_matches(index, texts, documents[anchors], within[anchors], there),
    ]
    best: dict[int, Match] = {}
    for document, match in sorted(matches, key=lambda one: (-one[1].score, one[1])):
        best.setdefault(document, match)
    return dict(sorted(best.items()))
