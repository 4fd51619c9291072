"""Runs a pipeline on this machine, in threads or in processes, with live progress.

`DirectRunner` would first try to download Prism, so this uses the `FnApiRunner` that lies under it.
"""

import contextlib
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import DirectOptions, GoogleCloudOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from tokenbeam import monitor
from tokenbeam.errors import TokenbeamError
from tokenbeam.pipelines.launch import Build, pipeline_options, saving
from tokenbeam.pipelines.progress import Progress

_GRACE_SECONDS = 3  # for the other workers to stop, after one has failed


class ThreadedFnApiRunner(FnApiRunner):
    shares_memory = True


@contextlib.contextmanager
def _worker_processes(log: str) -> Iterator[FnApiRunner]:
    """A runner whose servers listen on loopback, where Beam's would take every interface."""
    make_server = grpc.server

    def loopback_server(*args: Any, **kwargs: Any) -> Any:
        server = make_server(*args, **kwargs)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen("127.0.0.1:0")
        return server

    def died(event: threading.ExceptHookArgs) -> None:  # or the runner would wait for ever
        monitor.fail(
            TokenbeamError(
                f"A worker process died: {event.exc_value}. If memory ran out, lower --workers."
            )
        )

    worker = [sys.executable, "-P", "-m", "apache_beam.runners.worker.sdk_worker_main"]
    command = f"exec {shlex.join(worker)} >>{shlex.quote(log)} 2>&1"
    with mock.patch("grpc.server", loopback_server), mock.patch("threading.excepthook", died):
        yield FnApiRunner(SubprocessSDKEnvironment.from_command_string(command))


def _watch(pipeline: beam.Pipeline, folder: str, progress: Progress) -> None:
    raised: list[BaseException] = []

    def work() -> None:
        try:
            pipeline.run().wait_until_finish()
        except BaseException as error:
            raised.append(error)

    thread = threading.Thread(target=work, daemon=True)
    with open(f"{folder}/progress", "a+") as events, contextlib.closing(progress):
        thread.start()
        try:
            while thread.is_alive() and not monitor.failure(folder):
                thread.join(0.1)
                for stage, *amounts in map(str.split, events):
                    progress.add(stage, *map(int, amounts))
                progress.show()
        except KeyboardInterrupt as interrupt:
            monitor.fail(interrupt)
            thread.join(_GRACE_SECONDS)
            raise
        thread.join(_GRACE_SECONDS)
    if error := monitor.failure(folder) or next(iter(raised), None):
        raise error


def run_locally(
    build: Build, flags: Sequence[str], workers: int, processes: bool, progress: Progress
) -> Any:
    options = pipeline_options(flags)
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers, direct.direct_running_mode = workers, "in_memory"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="tokenbeam-", ignore_cleanup_errors=True)
        )
        stack.enter_context(mock.patch.dict(os.environ, {monitor.VARIABLE: folder}))
        runner: FnApiRunner = ThreadedFnApiRunner()
        if processes:
            runner = stack.enter_context(_worker_processes(f"{folder}/workers.log"))
            options.view_as(GoogleCloudOptions).temp_location = folder
        pipeline = beam.Pipeline(runner, options)
        fetch = saving(build, pipeline, folder)
        _watch(pipeline, folder, progress)
        return fetch()
