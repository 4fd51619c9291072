"""Runs commands in turn, and reports the median time and the peak memory of each."""

import contextlib
import dataclasses
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.inputs import MB, ROOT, files_of
from tests.assets import TIKTOKEN_CACHE

OUT = ROOT / "out"
TOKENBEAM = Path(sys.executable).with_name("tokenbeam")
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
ENVIRONMENT["TIKTOKEN_CACHE_DIR"] = str(TIKTOKEN_CACHE)


@dataclasses.dataclass
class Case:
    """A command that prints JSON. Those of one `text` must print the same totals, if any."""

    name: str
    command: Sequence[object]
    text: Path
    is_slow: bool = False  # runs once
    agrees: bool = True


@dataclasses.dataclass
class Run:
    seconds: float
    cpu_seconds: float
    memory: int
    tokens: int | None
    trained_tokens: int | None


def _memory(process: psutil.Process) -> int:
    """Of a process and its children, with shared pages counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            total += one.memory_full_info().pss
    return total


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(command: Sequence[object], watch_memory: bool = False) -> Run:
    """Watching memory takes time itself. A command may print `seconds`, to leave out its start."""
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    os.sync()
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        peak, cpu, started = 0, _cpu_seconds(), time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=ENVIRONMENT)
        while watch_memory and child.poll() is None:
            peak = max(peak, _memory(psutil.Process(child.pid)))
            time.sleep(0.2)
        status, seconds = child.wait(), time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{err.read().decode()}")
        result = json.loads(out.read() or "{}")
    totals = result if result.get("tokens") else result.get("splits", {}).get("train", {})
    tokens, trained = totals.get("tokens"), totals.get("trained_tokens")
    return Run(result.get("seconds", seconds), _cpu_seconds() - cpu, peak, tokens, trained)


def _totals(one: Run) -> str:
    if not one.tokens:
        return ""
    trained = "" if one.trained_tokens is None else f" ({one.trained_tokens:,} trained)"
    return f"{one.tokens:,}{trained}"


def compare(title: str, cases: Sequence[Case], rounds: int) -> bool:
    """Prints a table, with times for each byte relative to the first case's.

    A first round warms the caches and watches memory. Returns whether the token totals agree.
    """
    firsts = [run(case.command, watch_memory=True) for case in cases]
    timed = [[first] * case.is_slow for case, first in zip(cases, firsts)]
    for _ in range(rounds):
        for case, runs in zip(cases, timed):
            if not case.is_slow:
                runs.append(run(case.command))
    print(f"\n### {title}\n")
    print("| | MB | seconds (range) | relative time | cores busy | peak GB | tokens |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    base, totals, agree = 0.0, {}, True
    for case, first, runs in zip(cases, firsts, timed):
        times, size = (
            [one.seconds for one in runs],
            sum(f.stat().st_size for f in files_of(case.text)),
        )
        seconds = statistics.median(times)
        base = base or seconds / size
        busy = statistics.median(one.cpu_seconds / one.seconds for one in runs)
        found = _totals(first)
        differs = case.agrees and found and totals.setdefault(case.text, found) != found
        agree = agree and not differs
        cells = [
            case.name,
            f"{size / MB:,.0f}",
            f"{seconds:.2f} ({min(times):.2f} to {max(times):.2f})",
            f"{seconds / size / base:.2f}",
            f"{busy:.1f}",
            f"{first.memory / 1e9:.2f}",
            f"{found} DIFFERS" if differs else found,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return agree
