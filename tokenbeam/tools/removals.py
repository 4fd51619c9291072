"""Picks the lines of `removed.jsonl` that are worth a look, in bounded memory."""

import heapq
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from tokenbeam.core.manifest import REMOVED, Manifest, RemovedDocument, Stored
from tokenbeam.dataset.checksums import check_size
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage.stream import read_blocks

_MOST_PARTNERS = 200_000  # that are counted at once
_partner = attrgetter("partner_file", "partner_row")
_score = attrgetter("score")

Place = tuple[str, int]  # a file and a row


class Selection(msgspec.Struct):
    """A cluster is all that was removed for one partner. Its lowest score stands for it."""

    reasons: dict[str, int] = {}
    clusters: list[tuple[int, RemovedDocument]] = []  # with their sizes, the largest first
    lowest: dict[str, list[RemovedDocument]] = {}  # by reason


def _blocks(folder: str, stored: Stored) -> Iterator[list[RemovedDocument]]:
    file, decoder, rest = check_size(folder, stored), msgspec.json.Decoder(RemovedDocument), b""
    for block in read_blocks(file):
        lines, _, rest = (rest + block).rpartition(b"\n")
        try:
            yield decoder.decode_lines(lines)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise TokenbeamError(f"{file.uri} is damaged: {error}") from error


def _thinned(counts: Counter[Place]) -> Counter[Place]:
    """Takes the median from every count, as Misra and Gries do, so that large clusters survive."""
    median = sorted(counts.values())[len(counts) // 2]
    return Counter({place: count - median for place, count in counts.items() if count > median})


def _clusters(
    folder: str, stored: Stored, candidates: set[Place], most: int
) -> list[tuple[int, RemovedDocument]]:
    sizes: Counter[Place] = Counter()
    lowest: dict[Place, RemovedDocument] = {}
    for lines in _blocks(folder, stored):
        for line, partner in zip(lines, map(_partner, lines)):
            if partner in candidates:
                sizes[partner] += 1
                if line.score < lowest.setdefault(partner, line).score:
                    lowest[partner] = line
    return [(size, lowest[partner]) for partner, size in sizes.most_common(most) if size > 1]


def select(folder: str, manifest: Manifest, most: int) -> Selection:
    """Reads the list twice: to find the partners that recur, and to count those exactly.

    Only a cluster of under a 100,000th of the list can be missed.
    """
    stored = next((file for file in manifest.files if file.path == REMOVED), None)
    if stored is None:
        return Selection()
    reasons: Counter[str] = Counter()
    partners: Counter[Place] = Counter()
    lowest: dict[str, list[RemovedDocument]] = {}
    for lines in _blocks(folder, stored):
        found = Counter(map(attrgetter("reason"), lines))
        reasons.update(found)
        for reason in found:
            rivals = lowest.get(reason, []) + [line for line in lines if line.reason == reason]
            lowest[reason] = heapq.nsmallest(most, rivals, key=_score)
        if len(partners) > _MOST_PARTNERS:
            partners = _thinned(partners)
        partners.update(map(_partner, lines))
    candidates = {partner for partner, _ in partners.most_common(_MOST_PARTNERS // 10)}
    candidates = {(file, row) for file, row in candidates if row}  # row 0 is no one document
    if "duplicate" in lowest:  # exact copies all score 1, so one example is enough
        del lowest["duplicate"][1:]
    return Selection(
        reasons=dict(sorted(reasons.items())),
        clusters=_clusters(folder, stored, candidates, most),
        lowest=dict(sorted(lowest.items())),
    )
