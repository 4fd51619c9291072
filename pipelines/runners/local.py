"""Runs a job's pipeline on this machine, with live progress."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from tokenbeam.core import monitor
from tokenbeam.core.processes import Server
from tokenbeam.pipelines.runners.launch import Build, pipeline_options, saving
from tokenbeam.pipelines.runners.launcher import Progress
from tokenbeam.transforms.plumbing.local.runner import PoolRunner


class _Display:
    """Passes on reports from any thread, and has them shown ten times a second at most."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._due, self._lock = progress, 0.0, threading.Lock()

    def report(self, report: monitor.Report) -> None:
        with self._lock:
            self._progress.add(*report)
            if time.monotonic() >= self._due:
                self._progress.show()
                self._due = time.monotonic() + 0.1


def run_locally(
    build: Build, flags: Sequence[str], workers: int, server: Server | None, progress: Progress
) -> Any:
    options, display = pipeline_options(flags), _Display(progress)
    runner = PoolRunner(workers, server, display.report)
    with contextlib.ExitStack() as stack:
        stack.callback(progress.close)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokenbeam-"))
        options.view_as(GoogleCloudOptions).temp_location = folder
        pipeline = beam.Pipeline(runner, options)
        fetch = saving(build, pipeline, folder)
        if runner.uses_threads:
            monitor.listen(display.report)
            stack.callback(monitor.listen, lambda report: None)
        pipeline.run().wait_until_finish()
        progress.show()
        return fetch()
