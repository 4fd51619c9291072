"""The passes that decide which documents are duplicates, and of which.

Documents are ranked: held-out ones first, and then in the order of the input. Those that share a
key (their hash, or a band of their signature) are each checked against the first that has it, its
leader. A document is removed if it passes the check against a leader that is itself kept, which a
few rounds settle. So no chain of similar documents can remove one that is unlike all that stay.

Each task sends one claim for each of its distinct keys, so copies cost nothing more than other
documents, and the outcome does not depend on how documents fall into chunks and tasks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam.core import monitor
from tokenbeam.core.hashing import KEYS
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import Array, bounds_of, starts_run
from tokenbeam.select.dedup import signatures
from tokenbeam.select.dedup.cards import REMOVED, Chunks, card_type, is_held_out
from tokenbeam.select.dedup.exchange import Exchange

DOCUMENTS_A_TASK = {"exact": 2_000_000, "near": 250_000}
_FEWEST_TASKS = 64
_ROUNDS = 5  # a chain that is still open after these stays whole
_AT_ONCE = 1 << 16
_UNDECIDED, _KEPT, _GONE = range(3)

# A document is known by its `ref`: its task's number in the high half, and its own in the low.
_CLAIM = np.dtype([(name, "<u8") for name in ("key", "rank", "tie", "ref")] + [("slot", "<u4")])
_LEADER = np.dtype([("slot", "<u4"), ("ref", "<u8")])
_PAIR = np.dtype([("document", "<u4"), ("leader", "<u4")])  # by its place among those asked for
_EDGE = np.dtype([*_PAIR.descr, ("rank", "<u8"), ("score", "<f4"), ("is_exact", "?")])
_STATE = np.dtype([("status", "u1"), ("edge", "<i4")])  # the edge to its partner, if it is gone


class Search(msgspec.Struct):
    """What the passes hand on. `whole` is whatever the chunks came from."""

    whole: Any
    groups: list[list[Any]]  # each task's chunks
    round: int = 0  # the last that was needed
    undecided: int = 0


def _exchange(chunks: Chunks, search: Search, task: int) -> Exchange:
    return Exchange(chunks.folder, task, len(search.groups))


def _exchanges(chunks: Chunks, search: Search) -> list[Exchange]:
    return [_exchange(chunks, search, task) for task in range(len(search.groups))]


def _with_chunks(chunks: Chunks, search: Search) -> Iterable[tuple[Exchange, list[Any]]]:
    return zip(_exchanges(chunks, search), search.groups)


def _unchanged(chunks: Chunks, search: Search, results: list[None]) -> Search:
    return search


def _group(chunks: Chunks, whole: Any, results: list[None]) -> Search:
    every = chunks.of(whole)
    documents = sum(chunk.documents for chunk in every)
    most = DOCUMENTS_A_TASK[chunks.choosing.dedup or "exact"]
    monitor.report("dedup", total=documents)
    size = min(most, math.ceil(documents / _FEWEST_TASKS))
    groups: list[list[Any]] = []
    held = size
    for chunk in every:
        if not groups or held + chunk.documents > size:
            groups.append([])
            held = 0
        groups[-1].append(chunk)
        held += chunk.documents
    return Search(whole, groups)


def _refs(task: int, numbers: Array) -> Array:
    return np.uint64(task << 32) | numbers.astype(np.uint64)


def _keys(chunks: Chunks, cards: Array) -> Array:
    """A row for each document."""
    keys = cards["content"][:, :1]
    if chunks.choosing.dedup == "near":
        return np.hstack([keys, signatures.bands(cards["signature"], chunks.choosing.threshold)])
    return keys.copy()


def _distinct_keys(keys: Array, by_rank: Array) -> tuple[Array, Array, Array]:
    """They come sorted, with the first document that has each, and with each given key's slot."""
    order = np.argsort(keys, axis=None).astype(np.uint32)
    is_new = starts_run(keys.ravel()[order])
    slots = np.empty(keys.size, "<u4")
    slots[order] = np.cumsum(is_new, dtype=np.uint32) - np.uint32(1)
    distinct = keys.ravel()[order[is_new]]
    places = np.argsort(by_rank).astype(np.uint32)
    firsts = np.full(len(distinct), len(keys), np.uint32)
    for column in slots.reshape(keys.shape).T:
        np.minimum.at(firsts, column, places)
    return distinct, by_rank.astype(np.uint32)[firsts], slots


def _claim_keys(chunks: Chunks, task: tuple[Exchange, list[Any]]) -> None:
    """Makes the cards, and claims each distinct key for the first document here that has it."""
    exchange, group = task
    cards = np.concatenate([chunks.cards(chunk) for chunk in group])
    exchange.keep("cards", cards)
    keys, ranks, ties = _keys(chunks, cards), cards["rank"].copy(), cards["tie"].copy()
    del cards
    keys, firsts, slots = _distinct_keys(keys, np.lexsort((ties, ranks)))
    exchange.keep("slots", slots)
    exchange.keep("firsts", firsts.astype("<u4", copy=False))

    def claims(start: int, stop: int) -> Array:
        some, documents = np.empty(stop - start, _CLAIM), firsts[start:stop]
        some["key"], some["slot"] = keys[start:stop], np.arange(start, stop)
        some["rank"], some["tie"] = ranks[documents], ties[documents]
        some["ref"] = _refs(exchange.task, documents)
        return some

    # Each task settles an equal range of the keys.
    lowest = np.array([KEYS * n // exchange.tasks for n in range(exchange.tasks)], np.uint64)
    exchange.send("claims", np.append(np.searchsorted(keys, lowest), len(keys)), claims)
    monitor.report("dedup", sum(chunk.documents for chunk in group))


def _contested(claims: Array) -> Array:
    """The claims to keys that have several."""
    keys = np.sort(claims["key"])
    keys = keys[~starts_run(keys)]
    if not len(keys):
        return claims[:0]
    found = []
    for at in range(0, len(claims), _AT_ONCE):
        some = claims[at : at + _AT_ONCE]
        nearest = keys.take(np.searchsorted(keys, some["key"]), mode="clip")
        found.append(some[nearest == some["key"]])
    return np.concatenate(found)


def _choose_leaders(chunks: Chunks, exchange: Exchange) -> None:
    """Where several tasks claim a key, tells those that lose which document leads."""
    claims = _contested(exchange.receive("claims", _CLAIM)[0])
    claims = claims[np.lexsort([claims[name] for name in ("ref", "tie", "rank", "key")])]
    wins = starts_run(claims["key"])
    answers = np.empty(len(claims), _LEADER)
    answers["slot"], answers["ref"] = claims["slot"], claims["ref"][wins][np.cumsum(wins) - 1]
    senders = claims["ref"][~wins] >> np.uint64(32)
    order = np.argsort(senders, kind="stable")
    exchange.send_sorted("leaders", answers[~wins][order], senders[order])


def _ask_for_cards(chunks: Chunks, task: tuple[Exchange, list[Any]]) -> None:
    exchange, group = task
    leaders = _refs(exchange.task, exchange.kept("firsts", "<u4"))
    answers, _ = exchange.receive("leaders", _LEADER)
    leaders[answers["slot"]] = answers["ref"]
    count = sum(chunk.documents for chunk in group)
    leaders = leaders[exchange.kept("slots", "<u4")].reshape(count, -1 if count else 0)
    leaders.sort(axis=1)
    is_new = leaders != _refs(exchange.task, np.arange(count))[:, None]
    is_new[:, 1:] &= leaders[:, 1:] != leaders[:, :-1]
    pairs = np.empty(np.count_nonzero(is_new), _PAIR)
    asked, pairs["leader"] = np.unique(leaders[is_new], return_inverse=True)
    pairs["document"] = np.nonzero(is_new)[0]
    exchange.keep("pairs", pairs)
    exchange.send_sorted("questions", asked.astype("<u4"), asked >> np.uint64(32))


def _answer(exchange: Exchange, subject: str, values: Array) -> None:
    """Tells each task the values of the documents that it asked about."""
    numbers, bounds = exchange.receive("questions", "<u4")
    exchange.send(subject, bounds, lambda start, stop: values[numbers[start:stop]])


def _show_cards(chunks: Chunks, exchange: Exchange) -> None:
    _answer(exchange, "shown", exchange.kept("cards", card_type(chunks.choosing)))


def _check_pairs(chunks: Chunks, exchange: Exchange) -> int:
    """Keeps the pairs that are alike, as edges. Returns how many documents have one."""
    kind, choosing = card_type(chunks.choosing), chunks.choosing
    cards, (leaders, _) = exchange.kept("cards", kind), exchange.receive("shown", kind)
    pairs = exchange.kept("pairs", _PAIR)
    pairs = pairs[~is_held_out(cards["rank"])[pairs["document"]]]
    edges = np.zeros(len(pairs), _EDGE)
    edges["document"], edges["leader"] = pairs["document"], pairs["leader"]
    for at in range(0, len(edges), _AT_ONCE):
        some = edges[at : at + _AT_ONCE]
        own, other = cards[some["document"]], leaders[some["leader"]]
        some["rank"], some["is_exact"] = other["rank"], (own["content"] == other["content"]).all(1)
        if choosing.dedup == "near":
            some["score"] = signatures.similarity(own["signature"], other["signature"])
    edges["score"][edges["is_exact"]] = 1
    edges = edges[edges["score"] >= np.float32(choosing.threshold)]
    # A document's best partner comes first.
    order = np.lexsort((edges["rank"], -edges["score"], ~edges["is_exact"], edges["document"]))
    exchange.keep("edges", edges[order])
    state = np.zeros(len(cards), _STATE)
    state["status"] = _KEPT
    state["status"][edges["document"]] = _UNDECIDED
    return _end_round(exchange, 0, state)


def _end_round(exchange: Exchange, number: int, state: Array) -> int:
    exchange.keep(f"state{number}", state)
    _answer(exchange, f"status{number}", state["status"])
    return int(np.count_nonzero(state["status"] == _UNDECIDED))


def _open_tasks(chunks: Chunks, search: Search) -> list[Exchange]:
    return _exchanges(chunks, search) if search.undecided else []


def _decide(number: int, chunks: Chunks, exchange: Exchange) -> int:
    """A document goes once a leader of it is kept, and stays once all of them are gone."""
    state, edges = exchange.kept(f"state{number - 1}", _STATE), exchange.kept("edges", _EDGE)
    status, documents = state["status"], edges["document"]
    leaders = exchange.receive(f"status{number - 1}", "u1")[0][edges["leader"]]
    is_open = status[documents] == _UNDECIDED
    waits = is_open & (leaders == _UNDECIDED)
    if number >= _ROUNDS - 1:  # the last round is left for exact copies of those that stay now
        waits &= edges["is_exact"]
    status[documents[is_open]] = _KEPT
    status[documents[waits]] = _UNDECIDED
    to_kept = np.flatnonzero(is_open & (leaders == _KEPT))
    best = to_kept[starts_run(documents[to_kept])]
    status[documents[best]], state["edge"][documents[best]] = _GONE, best
    return _end_round(exchange, number, state)


def _count_open(number: int, chunks: Chunks, search: Search, counts: list[int]) -> Search:
    return replace(search, round=number, undecided=sum(counts)) if counts else search


def _removal_tasks(chunks: Chunks, search: Search) -> Iterator[tuple[Exchange, list[Any], int]]:
    return ((exchange, group, search.round) for exchange, group in _with_chunks(chunks, search))


def _remove(chunks: Chunks, task: tuple[Exchange, list[Any], int]) -> list[Any]:
    exchange, group, last_round = task
    state, edges = exchange.kept(f"state{last_round}", _STATE), exchange.kept("edges", _EDGE)
    bounds, results = bounds_of([chunk.documents for chunk in group]), []
    for chunk, start, stop in zip(group, bounds, bounds[1:]):
        numbers = np.flatnonzero(state["status"][start:stop] == _GONE)
        partners = edges[state["edge"][start + numbers]]
        removed = np.empty(len(numbers), REMOVED)
        removed["number"], removed["partner"] = numbers, partners["rank"]
        removed["score"], removed["is_exact"] = partners["score"], partners["is_exact"]
        results.append(chunks.remove(chunk, removed))
    return results


def _removed(chunks: Chunks, search: Search, results: list[list[Any]]) -> Any:
    return chunks.without_removed(search.whole, [one for group in results for one in group])


def search_passes(mode: str, is_large: bool) -> list[tuple[Pass[Chunks, Any], bool]]:
    """From the whole to the whole without its duplicates, each with whether to spread it.

    Unless the job is large, one worker does a light pass sooner than a stage can start.
    """
    has_bands = mode == "near"
    sorts_much = is_large or has_bands
    passes: list[tuple[Pass[Chunks, Any], bool]] = [
        (Pass("Group", lambda chunks, whole: (), lambda chunks, task: None, _group), False),
        (Pass("ClaimKeys", _with_chunks, _claim_keys, _unchanged), True),
        (Pass("ChooseLeaders", _exchanges, _choose_leaders, _unchanged), sorts_much),
        (Pass("AskForCards", _with_chunks, _ask_for_cards, _unchanged), is_large),
        (Pass("ShowCards", _exchanges, _show_cards, _unchanged), is_large),
        (Pass("CheckPairs", _exchanges, _check_pairs, partial(_count_open, 0)), sorts_much),
    ]
    # The first of several exact copies has no leader but itself, so one round settles them all.
    for number in range(1, (_ROUNDS if has_bands else 1) + 1):
        decide, count = partial(_decide, number), partial(_count_open, number)
        passes.append((Pass(f"Decide{number}", _open_tasks, decide, count), is_large))
    return [*passes, (Pass("Remove", _removal_tasks, _remove, _removed), True)]
