"""The parent's end of the pipes to its workers.

Each message is a kind and a value. A worker gets "stage", "bundle" and "stop". It ends a bundle or
a stop with "done" or "failed". Until then it may send "progress" or "wait", or ask for "state"
or for a "definition" and wait for the answer.
"""

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

from tokenbeam.core.monitor import Report
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import backoff
from tokenbeam.transforms.plumbing.internals.bundles import (
    Bundle,
    Outcome,
    ReadState,
    pickle_by_value,
)


@contextlib.contextmanager
def _noticing_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise TokenbeamError(
            "A worker was killed. If memory ran out, lower --workers. The same command resumes."
        ) from error


def _send(pipe: Connection, message: object) -> None:
    with _noticing_death():
        pipe.send(message)


def _definition(name: str) -> bytes | None:
    """A class or function of the user's script or notebook."""
    value = getattr(sys.modules["__main__"], name, None)
    return pickle_by_value(value) if callable(value) else None


class Pool:
    """Serves all workers from the calling thread, and raises the first error as it comes."""

    def __init__(self, pipes: list[Connection], on_progress: Callable[[Report], None]) -> None:
        self._pipes, self._on_progress = pipes, on_progress
        self.size = len(pipes)

    def _finished(self, busy: list[Connection], read_state: Any) -> tuple[Connection, Any]:
        """Serves the busy workers until one is done. Returns it, with its result."""
        while True:
            ready: list[Any] = wait(busy)
            for pipe in ready:
                with _noticing_death():
                    kind, value = pipe.recv()
                match kind:
                    case "progress":
                        self._on_progress(value)
                    case "wait":
                        backoff.announce(*value)
                    case "state":
                        _send(pipe, read_state(*value))
                    case "definition":
                        _send(pipe, _definition(value))
                    case "failed":
                        error, trace = value
                        error.add_note(f"In a worker:\n{trace}")
                        raise error
                    case "done":
                        return pipe, value

    def run(self, stage: bytes, bundles: list[Bundle], read_state: ReadState) -> list[Outcome]:
        """Gives each bundle to the first worker that is free. The outcomes are in order."""
        waiting = collections.deque(enumerate(bundles))
        free = self._pipes[: len(bundles)]
        busy: dict[Connection, int] = {}
        outcomes: dict[int, Outcome] = {}
        for pipe in free:
            _send(pipe, ("stage", stage))
        while waiting or busy:
            while waiting and free:
                pipe = free.pop(0)
                busy[pipe], bundle = waiting.popleft()
                _send(pipe, ("bundle", bundle))
            pipe, outcome = self._finished(list(busy), read_state)
            outcomes[busy.pop(pipe)] = outcome
            free.append(pipe)
        return [outcomes[number] for number in range(len(bundles))]

    def stop(self) -> None:
        """Lets the workers tear their DoFns down."""
        busy = list(self._pipes)
        for pipe in busy:
            _send(pipe, ("stop", None))
        while busy:
            busy.remove(self._finished(busy, None)[0])
