"""Runs a pipeline on this machine, with live progress, and stops it at the first error.

`DirectRunner` would first try to download Prism, so this uses the `FnApiRunner` that lies under it.
"""

import contextlib
import queue
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, GoogleCloudOptions
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

from tokenbeam.core import monitor
from tokenbeam.pipelines.runners import workers
from tokenbeam.pipelines.runners.launch import Build, pipeline_options, saving
from tokenbeam.pipelines.runners.launcher import Progress


def _watch(pipeline: beam.Pipeline, count: int, progress: Progress) -> None:
    reports: queue.SimpleQueue[monitor.Report] = queue.SimpleQueue()
    pool, raised = workers.Pool(reports.put), []

    def work() -> None:
        try:
            pipeline.run().wait_until_finish()
        except BaseException as error:
            raised.append(error)

    thread = threading.Thread(target=work, daemon=True)
    with pool.serving(count), contextlib.closing(progress):
        thread.start()
        while thread.is_alive() and not pool.failure:
            thread.join(0.1)
            while not reports.empty():
                progress.add(*reports.get())
            progress.show()
        error = pool.failure or next(iter(raised), None)
    thread.join()
    if error:
        raise error


def run_locally(build: Build, flags: Sequence[str], count: int, progress: Progress) -> Any:
    options = pipeline_options(flags)
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers, direct.direct_running_mode = count, "in_memory"
    runner = FnApiRunner()
    vars(runner)["shares_memory"] = workers.FORKS
    with tempfile.TemporaryDirectory(prefix="tokenbeam-") as folder:
        options.view_as(GoogleCloudOptions).temp_location = folder
        pipeline = beam.Pipeline(runner, options)
        fetch = saving(build, pipeline, folder)
        _watch(pipeline, count, progress)
        return fetch()
