"""Divides pieces of any sizes into the parts of one multipart upload.

S3 takes at most 10,000 parts, of at least 5 MiB each. Cloudflare R2 also wants them all of one
size, but for a smaller last one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tokenbeam.storage.store import File

SMALLEST_PART = 5 << 20
MOST_PARTS = 10_000


class Span(NamedTuple):
    piece: File
    start: int
    size: int


def equal_parts(pieces: Sequence[File]) -> list[list[Span]]:
    """Parts are as small as they may be, so that few bytes lie in one that spans two pieces."""
    total = sum(piece.size for piece in pieces)
    part_size = max(SMALLEST_PART, math.ceil(total / MOST_PARTS))
    parts: list[list[Span]] = []
    room = 0
    for piece in pieces:
        start = 0
        while start < piece.size:
            if not room:
                parts.append([])
                room = part_size
            size = min(room, piece.size - start)
            parts[-1].append(Span(piece, start, size))
            start += size
            room -= size
    return parts
