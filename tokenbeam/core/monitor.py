"""Progress reports from a worker. They go nowhere unless a local launcher listens."""

import time
from collections.abc import Callable

from tokenbeam.core.batches import Position

Report = tuple[str, int, int, int]  # a stage, and what to add to its work, tokens and total
_listeners: list[Callable[[Report], None]] = []


def listen(listener: Callable[[Report], None]) -> None:
    _listeners[:] = [listener]


def report(stage: str, done: int = 0, tokens: int = 0, total: int = 0) -> None:
    for listener in _listeners:
        listener((stage, done, tokens, total))


class Meter:
    """Reports a few times a second."""

    def __init__(self, stage: str) -> None:
        self._stage, self._done, self._tokens, self._due = stage, 0, 0, 0.0

    def add_batch(self, position: Position | None, tokens: int) -> None:
        if position:
            self.add(position.progress, tokens, flush=position.ends_unit)

    def add(self, done: int, tokens: int, flush: bool = False) -> None:
        self._done, self._tokens = self._done + done, self._tokens + tokens
        if flush or time.monotonic() >= self._due:
            report(self._stage, self._done, self._tokens)
            self._done, self._tokens, self._due = 0, 0, time.monotonic() + 0.2
