"""Where a command's pipeline runs. Beam is imported only when there is something to run."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tokenbeam.errors import UsageError
from tokenbeam.machine import CLUSTER_WORKERS, cpu_count
from tokenbeam.origin import Origin
from tokenbeam.pipelines import terminal
from tokenbeam.pipelines.arguments import Parser
from tokenbeam.pipelines.progress import Progress

if TYPE_CHECKING:
    from tokenbeam.pipelines.launch import Build

# Threads share one interpreter lock, and docs/performance.md shows how many it can feed.
MOST_THREADS = 4
_WORTH_PROCESSES = 2 << 30  # bytes of text that repay starting them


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
        peek.add_argument("--direct_running_mode")
        peek.add_argument("--direct_num_workers", type=int)
        beam = peek.parse_known_args(args.beam)[0]
        self._args, self._mode = args, beam.direct_running_mode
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
            from tokenbeam.pipelines.dataflow import Dataflow

            self._dataflow = Dataflow(self._args.command, self._args.beam, reads, writes)

    def run(
        self, build: "Build", tasks: int, weight: int, stages: dict[str, tuple[str, int]]
    ) -> Any:
        """Returns the pipeline's one element as JSON values."""
        from tokenbeam.pipelines import launch, local

        flags = self._args.beam
        try:
            if self.runner == "dataflow":
                return self._dataflow.run(build, self.waits)
            if not self.is_local:
                return (launch.run_on_dask if self.runner == "dask" else launch.run_elsewhere)(
                    build, flags
                )
            workers = max(1, min(self.workers, tasks))
            processes = workers > MOST_THREADS and weight > _WORTH_PROCESSES
            if self._mode:
                processes = self._mode == "multi_processing"
            return local.run_locally(
                build, flags, workers, processes, Progress(stages, self._args.quiet)
            )
        except Exception as error:
            if (cause := launch.explained(error)) is error:
                raise
            raise cause from error

    def check_origin(self, origin: Origin) -> None:
        if self.runner == "dataflow":
            self._dataflow.check_access(origin)
