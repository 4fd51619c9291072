"""Lets a local run's workers report progress and stop one another, through a temporary folder.

Beam's local runner has no live metrics, and shows one worker's error only when the others are done.
Where no launcher has named a folder, as on a cluster, all of this does nothing.
"""

import contextlib
import os
import pickle
import time
from collections.abc import Iterator

from tokenbeam.errors import TokenbeamError

VARIABLE = "TOKENBEAM_MONITOR"


class Stopped(Exception):
    """Another worker failed, or the user interrupted the job."""


def report(stage: str, done: int = 0, tokens: int = 0, total: int = 0) -> None:
    """Adds to a stage's progress, or to its total. Raises `Stopped` if the job has failed."""
    if folder := os.environ.get(VARIABLE):
        if os.path.exists(f"{folder}/failure"):
            raise Stopped
        with open(f"{folder}/progress", "ab", buffering=0) as file:
            file.write(f"{stage} {done} {tokens} {total}\n".encode())


class Meter:
    """Reports a few times a second."""

    def __init__(self, stage: str) -> None:
        self._stage, self._done, self._tokens, self._due = stage, 0, 0, 0.0

    def add(self, done: int, tokens: int, flush: bool = False) -> None:
        self._done, self._tokens = self._done + done, self._tokens + tokens
        if flush or time.monotonic() >= self._due:
            report(self._stage, self._done, self._tokens)
            self._done, self._tokens, self._due = 0, 0, time.monotonic() + 0.1


def fail(error: BaseException) -> None:
    """Stops all workers. The first failure is kept, whole if it is meant for the user."""
    if folder := os.environ.get(VARIABLE):
        kept = (
            error
            if type(error).__module__ == "builtins" or isinstance(error, TokenbeamError)
            else None
        )
        with contextlib.suppress(OSError), open(f"{folder}/failure", "xb") as file:
            pickle.dump(kept, file)


def failure(folder: str) -> BaseException | None:
    with contextlib.suppress(OSError, EOFError), open(f"{folder}/failure", "rb") as file:
        error: BaseException | None = pickle.load(file)
        return error
    return None


@contextlib.contextmanager
def guard() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        fail(error)
        raise
