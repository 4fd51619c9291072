"""`LocalRunner`, and the runner under it that tokenbeam's own jobs use."""

import contextlib
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.runner import PipelineResult, PipelineRunner, create_runner

from tokenbeam.core import processes
from tokenbeam.core.machine import cpu_count
from tokenbeam.core.monitor import Report
from tokenbeam.errors import UsageError
from tokenbeam.transforms.plumbing.internals import probe
from tokenbeam.transforms.plumbing.internals.objects import original_error


def has_processes() -> bool:
    """Whether worker processes work with this system and this Beam."""
    return os.name == "posix" and probe.bundles_work()


class PoolRunner(PipelineRunner):
    """Runs a pipeline on a server's workers. With no server it may fork, or do the work itself."""

    def __init__(
        self, workers: int, server: processes.Server | None, on_progress: Callable[[Report], None]
    ) -> None:
        super().__init__()
        self.workers, self._server, self._on_progress = workers, server, on_progress

    @property
    def uses_threads(self) -> bool:
        """Whether Beam's stock workers do the work, in this process."""
        return (self.workers == 1 and self._server is None) or not has_processes()

    def _pipes(
        self, pipeline: beam.Pipeline
    ) -> contextlib.AbstractContextManager[list[Connection]]:
        from tokenbeam.transforms.plumbing.local import worker

        if self._server is None:
            return processes.forked(worker.serve, self.workers)
        if not self._server.close.alive:  # an earlier run used it up
            self._server = processes.Server(self.workers)
        return self._server.workers(worker.inheritance(pipeline))

    def _run(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        direct = options.view_as(DirectOptions)
        direct.direct_running_mode = "in_memory"  # the other modes open ports
        if self.uses_threads:
            direct.direct_num_workers = self.workers
            return create_runner("FnApiRunner").run_pipeline(pipeline, options)
        # These imports may fail on a Beam that the probe has refused.
        from tokenbeam.transforms.plumbing.internals.bundles import Coordinator
        from tokenbeam.transforms.plumbing.local.pool import Pool

        direct.direct_num_workers = 1
        with self._pipes(pipeline) as pipes:
            pool = Pool(pipes, self._on_progress)
            result = Coordinator(pool).run_pipeline(pipeline, options)
            pool.stop()
        return result

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        try:
            result: PipelineResult = self._run(pipeline, options)
        except BaseException as error:
            failure = original_error(error)
        else:
            return result
        raise failure  # out here, Beam's copy does not become its context


class LocalRunner(PoolRunner):
    """Runs a batch pipeline on all cores of this machine, in processes that open no port.

    >>> with beam.Pipeline(LocalRunner()) as pipeline: ...

    It is safe in a notebook, in a script with no `__main__` guard, and after libraries have started
    threads. The first error stops the run, and is raised with its own type.

    Args:
        workers: The number of processes. By default, one for each core that this process may use.
    """

    def __init__(self, workers: int | None = None) -> None:
        if workers is None:
            workers = cpu_count()
        if not isinstance(workers, int) or workers < 1:
            raise UsageError(f"workers must be a whole number from 1 up, not {workers!r}.")
        # The server imports Beam while the pipeline is built.
        server = processes.Server(workers) if has_processes() else None
        super().__init__(workers, server, on_progress=lambda report: None)
