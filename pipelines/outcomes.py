"""How a job ends: what it has to show, and what its function returns."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from tokenbeam.core.counts import Counts
from tokenbeam.core.manifest import Manifest, PassedOver
from tokenbeam.core.origin import Origin
from tokenbeam.errors import EngineMismatch, listed, printable
from tokenbeam.pipelines.preview import Preview
from tokenbeam.pipelines.request import Options
from tokenbeam.pipelines.runners.launcher import Submitted
from tokenbeam.pipelines.wording import with_keywords
from tokenbeam.tokenizer.markers import Markers

T = TypeVar("T")
_LOG = logging.getLogger("tokenbeam")


class Written(NamedTuple):
    manifest: Manifest
    origin: Origin
    folder: str
    seconds: float | None  # None if the dataset was there already


class Counted(NamedTuple):
    counts: Counts
    report: dict[str, Any]  # the counts and what was counted, as JSON values
    origin: Origin
    markers: Markers


def with_exact_engine(attempt: Callable[[Options], T], options: Options) -> T:
    """Starts over with the reference tokenizer if a fast engine disagrees with it."""
    try:
        return attempt(options)
    except EngineMismatch as error:
        _LOG.warning("tokenbeam: %s Starting over with the reference.", printable(error.message))
        return attempt({**options, "engine": "reference"})


def _warn(passed_over: Sequence[PassedOver], notes: Sequence[str]) -> None:
    if passed_over:
        names = listed(f"{file.name} ({with_keywords(file.reason)})" for file in passed_over)
        _LOG.warning("Passed over: %s", printable(names))
    for note in notes:
        _LOG.warning("Note: %s", printable(with_keywords(note)))


def result_of(
    run: Callable[..., Written | Counted | Preview], *arguments: Any
) -> Manifest | Counts | Preview | Submitted:
    """Runs a job for a Python caller, who sees no summary and so gets its notes as warnings."""
    try:
        outcome = run(*arguments)
    except Submitted as submitted:
        return submitted.with_traceback(None)
    if isinstance(outcome, Written):
        _warn(outcome.manifest.passed_over, outcome.manifest.notes)
        return outcome.manifest
    if isinstance(outcome, Counted):
        _warn(outcome.origin.passed_over, [*outcome.origin.notes, *outcome.markers.notes()])
        return outcome.counts
    return outcome
