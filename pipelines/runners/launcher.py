"""Where a command's pipeline runs. Beam is imported only when there is something to run."""

import argparse
import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from tokenbeam.core import processes
from tokenbeam.core.machine import CLUSTER_WORKERS, cpu_count
from tokenbeam.core.origin import Origin
from tokenbeam.errors import UsageError
from tokenbeam.pipelines.runners.sizing import Cost, Plan, reading_cost
from tokenbeam.storage import hub_token

if TYPE_CHECKING:
    from tokenbeam.pipelines.runners.launch import Build

# Beam imports these wherever they are installed. A local run needs none of them.
_UNUSED = (
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.hadoopfilesystem",
    "apache_beam.ml.gcp",
    "bson",
    "google.cloud.dataflow",
    "pandas",
    "pymongo",
    "torch",
)
_TASK_BYTES = 400_000_000  # a shard of the default size
_is_own_process = False


def own_process() -> None:
    """Says that this process exists for tokenbeam alone, as the command line's does.

    Workers may then be forked from it, and Beam may be imported without its optional parts.
    """
    global _is_own_process
    _is_own_process = True


class Progress(Protocol):
    """Hears how a run goes."""

    def add(self, stage: str, done: int, tokens: int, total: int) -> None: ...

    def show(self) -> None: ...

    def show_counters(self, counters: Mapping[str, int]) -> None: ...

    def close(self) -> None: ...


class Submitted(Exception):
    """The job goes on without its caller. It has no id if Beam only staged it."""

    def __init__(self, job_id: str | None, link: str | None) -> None:
        super().__init__(job_id, link)
        self.job_id, self.link = job_id, link

    def __str__(self) -> str:
        if self.job_id:
            return f"Submitted Dataflow job {self.job_id}\n{self.link}"
        return f"Not submitted. {self.link or ''}"


def _runner_and_workers(beam_args: Sequence[str]) -> tuple[str, int | None]:
    """Two of Beam's options, read without importing Beam."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--runner", default="direct")
    parser.add_argument("--direct_num_workers", type=int)
    try:
        found = parser.parse_known_args(beam_args)[0]
    except argparse.ArgumentError as error:
        raise UsageError(f"{error}.") from error
    return found.runner.lower().removesuffix("runner"), found.direct_num_workers


def _check_hub_access(origin: Origin, beam_args: Sequence[str]) -> None:
    """A token would be stored with the job, so workers have one only from a secret or an image."""
    has_image = any(word.startswith("--sdk_container_image") for word in beam_args)
    if hub_token.secret_name() or has_image or origin.ingredients:
        return
    for number, source in {source.input: source for source in origin.sources}.items():
        if origin.inputs[number].commit:
            from tokenbeam.storage.hub import is_public

            if not is_public(source.file(origin.inputs).uri):
                raise UsageError(
                    f"{origin.inputs[number].folder} needs a Hub token. Put one in Secret Manager, "
                    "and give --hf-token-secret projects/PROJECT/secrets/NAME."
                )


class Launcher:
    """Runs one job's pipeline on the runner that `beam_args` name: by default, on this machine."""

    def __init__(
        self,
        command: str,
        *,
        workers: int | None = None,
        beam_args: Sequence[str] = (),
        wait: bool = True,
        hf_token_secret: str | None = None,
    ) -> None:
        hub_token.use_secret(hf_token_secret)
        self._command, self._beam_args, self._wait = command, list(beam_args), wait
        self.runner, beam_workers = _runner_and_workers(self._beam_args)
        self.is_local = self.runner in ("direct", "fnapi", "switchingdirect")
        default = cpu_count() if self.is_local else CLUSTER_WORKERS
        self.workers: int = workers or beam_workers or default
        if not wait and self.runner != "dataflow":
            raise UsageError("--no-wait applies to --runner DataflowRunner alone.")
        if self.workers > 4096:
            raise UsageError("--workers can be 4,096 at most.")

    def check(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        """Refuses places that the runner's workers cannot reach."""
        if self.runner == "dataflow":
            from tokenbeam.pipelines.runners.dataflow import Dataflow

            self._dataflow = Dataflow(self._command, self._beam_args, reads, writes)

    def plan(self, cost: Cost) -> Plan | None:
        """The size that a job would have on Dataflow, if it runs there."""
        return self._dataflow.plan(cost) if self.runner == "dataflow" else None

    def _run_locally(
        self, build: "Build", workers: int, progress: Progress, warm_up: Callable[[], object]
    ) -> Any:
        server = None
        with contextlib.ExitStack() as stack:
            if _is_own_process and (processes.FORKS or workers == 1):
                stack.enter_context(processes.hiding(["IPython"]))  # Beam asks for it at each step
                with ThreadPoolExecutor(1) as thread:
                    warmed = thread.submit(warm_up)
                    with processes.hiding(_UNUSED):
                        importlib.import_module("tokenbeam.pipelines.runners.local")
                    warmed.result()
            elif os.name == "posix":
                server = processes.Server(workers, hidden=_UNUSED)
                stack.callback(server.close)
            from tokenbeam.pipelines.runners.local import run_locally

            return run_locally(build, self._beam_args, workers, server, progress)

    def run(
        self,
        build: "Build",
        tasks: int,
        progress: Progress,
        warm_up: Callable[[], object] = lambda: None,
        cost: Cost | None = None,
    ) -> Any:
        """Returns the pipeline's one element, as JSON values.

        Where workers are forked from this process, `warm_up` runs while Beam is imported, and they
        inherit what it has loaded. Without a `cost`, each task is taken to read one shard.
        """
        if self.is_local:
            return self._run_locally(build, max(1, min(self.workers, tasks)), progress, warm_up)
        from tokenbeam.pipelines.runners import launch

        try:
            if self.runner == "dataflow":
                cost = cost or reading_cost(tasks * _TASK_BYTES, tasks)
                return self._dataflow.run(build, cost, progress, self._wait)
            run = launch.run_on_dask if self.runner == "dask" else launch.run_elsewhere
            return run(build, self._beam_args)
        except Exception as error:
            if (cause := launch.explained(error)) is error:
                raise
            raise cause from error

    def check_origin(self, origin: Origin) -> None:
        if self.runner == "dataflow":
            _check_hub_access(origin, self._beam_args)
            self._dataflow.check_outputs()
