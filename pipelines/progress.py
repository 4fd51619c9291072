"""Shows progress: a bar on a terminal or in a notebook, and an occasional line in a log."""

import importlib.util
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from tokenbeam.pipelines.terminal import scaled, tell

_LOG_SECONDS = 30


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _make_bar() -> Any:
    layout = "{desc} {percentage:3.0f}%|{bar}| {unit}"
    settings: dict[str, Any] = {"total": 1.0, "bar_format": layout, "unit": "", "leave": False}
    if not _in_notebook():
        return tqdm(dynamic_ncols=True, **settings)
    if importlib.util.find_spec("ipywidgets") is None:  # tqdm.auto would warn of it
        return tqdm(ncols=90, **settings)
    from tqdm.notebook import tqdm as widget

    return widget(**settings)


class Progress:
    """`stages` has the label of each stage that is shown, and its total if that is known."""

    def __init__(self, stages: dict[str, tuple[str, int]], quiet: bool) -> None:
        self._labels = {} if quiet else {stage: label for stage, (label, _) in stages.items()}
        self._totals = Counter({stage: total for stage, (_, total) in stages.items()})
        self._done: Counter[str] = Counter()
        self._tokens: Counter[str] = Counter()
        self._stage = ""
        self._started = self._logged = time.monotonic()
        self._bar: Any = None
        self._counted = ""

    def add(self, stage: str, done: int, tokens: int, total: int = 0) -> None:
        self._done[stage] += done
        self._tokens[stage] += tokens
        self._totals[stage] += total
        if stage != self._stage and stage in self._labels:
            self._stage, self._started = stage, time.monotonic()

    def show(self) -> None:
        stage, now = self._stage, time.monotonic()
        if not stage:
            return
        share = min(1.0, self._done[stage] / (self._totals[stage] or 1))
        seconds, facts = now - self._started, []
        if tokens := self._tokens[stage]:
            facts.append(f"{scaled(tokens)} tokens")
        if tokens and seconds > 0.3:
            facts.append(f"{scaled(tokens / seconds)} tokens/s")
        if share and seconds > 0.3:
            facts.append(f"{tqdm.format_interval(seconds * (1 - share) / share)} left")
        if sys.stderr.isatty() or _in_notebook():
            if self._bar is None:
                self._bar = _make_bar()
            self._bar.n, self._bar.unit = share, ", ".join(facts)
            self._bar.set_description_str(self._labels[stage])
        elif now - self._logged >= _LOG_SECONDS:
            self._logged = now
            tell(", ".join([f"{self._labels[stage]}: {share:.0%}", *facts]))

    def show_counters(self, counters: Mapping[str, int]) -> None:
        """A cluster's totals, as a line, if they have moved."""
        documents, tokens = scaled(counters["documents"]), scaled(counters["tokens"])
        size = scaled(counters["bytes"], "B")
        line = f"So far: {documents} documents, {size} of text, {tokens} tokens"
        if self._labels and line != self._counted:
            self._counted = line
            tell(line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.n = 1.0  # a widget that ends short of its total stays, in red
            self._bar.close()
