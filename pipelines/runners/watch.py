"""Waits for a Dataflow job, and says how it goes in plain lines.

Beam polls the job's state and messages, and logs them. Its records are reworded here.
"""

import contextlib
import logging
import re
import threading
from collections import Counter
from typing import Any

from tokenbeam.pipelines.runners.launch import explained
from tokenbeam.pipelines.runners.launcher import Progress

_log = logging.getLogger("tokenbeam")
_COUNTER_SECONDS = 30


def _gist(text: str) -> str:
    """A message in one line. Of a traceback, that is the error."""
    text = str(explained(Exception(text))).strip()
    if "Traceback (most recent call last)" in text:
        errors = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", text, re.M)
        text = errors[-1] if errors else text.splitlines()[-1]
    return " ".join(text.split())


class _Reword(logging.Handler):
    """Says each warning and error once, however many workers and attempts meet it."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if state := re.fullmatch(r"Job \S+ is in state JOB_STATE_(\w+)", text):
            _log.info(f"Dataflow: {state[1].lower().replace('_', ' ')}")
        elif message := re.search(r"JOB_MESSAGE_(WARNING|ERROR): (.*)", text, re.S):
            line = f"Dataflow {message[1].lower()}: {_gist(message[2])}"
            if line not in self._said:
                self._said.add(line)
                _log.warning(line)


def _follow_counters(result: Any, progress: Progress, ended: threading.Event) -> None:
    while not ended.wait(_COUNTER_SECONDS):
        totals: Counter[str] = Counter()
        with contextlib.suppress(Exception):  # a job has no metrics before it runs
            for counter in result.metrics().query()["counters"]:
                if counter.key.metric.namespace == "tokenbeam":
                    totals[counter.key.metric.name] += int(counter.result or 0)
        if totals and not ended.is_set():
            progress.show_counters(totals)


def wait_for(result: Any, progress: Progress) -> None:
    beams = logging.getLogger("apache_beam.runners.dataflow.dataflow_runner")
    level, propagates = beams.level, beams.propagate
    reword, ended = _Reword(), threading.Event()
    beams.setLevel(logging.INFO)
    beams.propagate = False
    beams.addHandler(reword)
    threading.Thread(target=_follow_counters, args=(result, progress, ended), daemon=True).start()
    try:
        result.wait_until_finish()
    finally:
        ended.set()
        beams.removeHandler(reword)
        beams.setLevel(level)
        beams.propagate = propagates
