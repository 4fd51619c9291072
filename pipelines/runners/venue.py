"""Where a command's pipeline runs. Beam is imported only when there is something to run."""

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from tokenbeam.core.machine import CLUSTER_WORKERS, cpu_count
from tokenbeam.core.origin import Origin
from tokenbeam.errors import UsageError
from tokenbeam.pipelines.cli import terminal
from tokenbeam.pipelines.cli.arguments import Parser
from tokenbeam.pipelines.cli.progress import Progress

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


def _import_beam_lightly() -> None:
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("tokenbeam.pipelines.runners.local")
    finally:
        for name in hidden:
            del sys.modules[name]


class Submitted(Exception):
    """Ends a command whose job goes on without it."""

    def show(self, as_json: bool) -> None:
        id, link = self.args
        if as_json:
            terminal.say_json({"job_id": id, "link": link})
        else:
            terminal.say(
                f"Submitted Dataflow job {id}\n{link}" if id else f"Not submitted. {link or ''}"
            )


class Venue:
    def __init__(self, args: argparse.Namespace) -> None:
        peek = Parser(add_help=False, prog="tokenbeam")
        peek.add_argument("--runner", default="direct")
        peek.add_argument("--direct_num_workers", type=int)
        beam = peek.parse_known_args(args.beam)[0]
        self._args = args
        self.runner = beam.runner.lower().removesuffix("runner")
        self.is_local = self.runner in ("direct", "fnapi", "switchingdirect")
        given = args.workers or beam.direct_num_workers
        self.workers: int = given or (cpu_count() if self.is_local else CLUSTER_WORKERS)
        self.waits = not getattr(args, "no_wait", False)
        if not self.waits and self.runner != "dataflow":
            raise UsageError("--no-wait applies to --runner DataflowRunner alone.")
        if self.workers > 4096:
            raise UsageError("--workers can be 4,096 at most.")

    def check(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        """Refuses places that the runner's workers cannot reach."""
        if self.runner == "dataflow":
            from tokenbeam.pipelines.runners.dataflow import Dataflow

            self._dataflow = Dataflow(self._args.command, self._args.beam, reads, writes)

    def run(
        self,
        build: "Build",
        tasks: int,
        stages: dict[str, tuple[str, int]],
        warm_up: Callable[[], object] = bool,
    ) -> Any:
        """Returns the pipeline's one element, as JSON values.

        Locally, `warm_up` runs while Beam is imported, and workers inherit what it has loaded.
        """
        flags = self._args.beam
        if self.is_local:
            with ThreadPoolExecutor(1) as pool:
                warmed = pool.submit(warm_up)
                _import_beam_lightly()
                warmed.result()
        from tokenbeam.pipelines.runners import launch, local

        try:
            if self.is_local:
                workers = max(1, min(self.workers, tasks))
                return local.run_locally(build, flags, workers, Progress(stages, self._args.quiet))
            if self.runner == "dataflow":
                return self._dataflow.run(build, self.waits)
            run = launch.run_on_dask if self.runner == "dask" else launch.run_elsewhere
            return run(build, flags)
        except Exception as error:
            if (cause := launch.explained(error)) is error:
                raise
            raise cause from error

    def check_origin(self, origin: Origin) -> None:
        if self.runner == "dataflow":
            self._dataflow.check_access(origin)
