"""Cuts a stream of bytes into lines, holding no more than the longest line allowed."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class LongLine(NamedTuple):
    """Stands for a line past the limit. It comes twice: at once, and with its size at its end."""

    size: int | None = None


def line_blocks(chunks: Iterable[bytes], limit: int) -> Iterator[bytes | LongLine]:
    """Blocks of whole lines, each line with its end."""
    held: list[bytes] = []  # the start of a line
    size = 0
    for chunk in chunks:
        start, stop = 0, chunk.rfind(b"\n") + 1
        if stop:
            if size > limit:
                start = chunk.find(b"\n") + 1
                yield LongLine(size + start)
            if start < stop:
                yield b"".join([*held, memoryview(chunk)[start:stop]])
            held, size = [], 0
        if unfinished := chunk[stop:]:
            if size <= limit < size + len(unfinished):
                yield LongLine()
            size += len(unfinished)
            held = [*held, unfinished] if size <= limit else []
    if size:
        yield LongLine(size) if size > limit else b"".join(held)


def lines_in(block: bytes) -> list[bytes]:
    """Cuts after each LF, and faster than `splitlines`."""
    return io.BytesIO(block).readlines()


def after_newline(chunks: Iterator[bytes], most: int) -> tuple[int, bytes]:
    """Reads through the next line end, or gives up after `most` bytes.

    Returns the count of bytes passed, and those that were read beyond them.
    """
    passed = 0
    for chunk in chunks:
        if end := chunk.find(b"\n") + 1:
            return passed + end, chunk[end:]
        passed += len(chunk)
        if passed > most:
            break
    return passed, b""
