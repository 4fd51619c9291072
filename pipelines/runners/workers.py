"""Worker processes for Beam's local runner, reached through pipes.

Beam's own process mode opens unauthenticated ports on every interface, imports Beam again in each
worker, and turns errors into text. Here each process runs Beam's in-memory worker instead, and the
runner's bundles are relayed to it. Side inputs and state, which our jobs do not use, are not.
"""

import contextlib
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any
from unittest import mock

from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_fn_api_pb2 as messages
from apache_beam.runners.portability.fn_api_runner import worker_handlers as beam_handlers

from tokenbeam.core import monitor
from tokenbeam.errors import TokenbeamError

# A fork starts at once and shares the loaded tokenizer, but is safe on Linux alone.
FORKS = sys.platform == "linux"


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        # A later fork holds this one's line to the parent open, so the line is not enough.
        while os.getppid() == parent.pid:
            parent.join(0.1)
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    while "[while running" in str(error) and error.__context__:  # Beam's copy of the error
        error = error.__context__
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return copy


def _serve(line: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher decides
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    monitor.listen(lambda report: line.send(("progress", report)))
    stages: dict[str, Any] = {}
    manager: Any = SimpleNamespace(_process_bundle_descriptors=stages)
    state: Any = beam_handlers.StateServicer()
    worker: Any = beam_handlers.EmbeddedWorkerHandler(None, state, state, manager)
    while True:
        stage, request, inputs = line.recv()
        stage = messages.ProcessBundleDescriptor.FromString(stage)
        stages[stage.id] = stage
        worker.data_conn.inverse()._inputs = list(messages.Elements.FromString(inputs).data)
        try:
            response = worker.push(messages.InstructionRequest.FromString(request)).get()
        except BaseException as error:
            line.send(("failed", _portable(error)))
            continue
        outputs, worker.data_conn._inputs = messages.Elements(data=worker.data_conn._inputs), []
        line.send(("done", (response.SerializeToString(), outputs.SerializeToString())))


class _Relay(beam_handlers.EmbeddedWorkerHandler):
    """Hands each bundle to whichever process is free."""

    def __init__(self, pool: "Pool", *args: Any) -> None:
        super().__init__(*args)
        self._pool = pool

    def push(self, request: Any) -> Any:
        channel: Any = self.data_conn
        stage = self.bundle_processor_cache.fns[request.process_bundle.process_bundle_descriptor_id]
        inputs, channel.inverse()._inputs = messages.Elements(data=channel.inverse()._inputs), []
        response, outputs = self._pool.run(
            [m.SerializeToString() for m in (stage, request, inputs)]
        )
        channel._inputs += messages.Elements.FromString(outputs).data
        reply = messages.InstructionResponse.FromString(response)
        return beam_handlers.ControlFuture(request.instruction_id, reply)


class Pool:
    """`failure` is the first error of any worker, as soon as it happens."""

    def __init__(self, on_progress: Callable[[monitor.Report], None]) -> None:
        self._on_progress = on_progress
        self._free: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self.failure: BaseException | None = None

    @contextlib.contextmanager
    def serving(self, count: int) -> Iterator[None]:
        """Starts the processes, and kills them when the block ends. Any step survives that."""
        context: Any = multiprocessing.get_context("fork" if FORKS else "spawn")
        processes = []
        relay = {python_urns.EMBEDDED_PYTHON: (lambda *args: _Relay(self, *args), None)}
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                processes.append(context.Process(target=_serve, args=(theirs,), daemon=True))
                processes[-1].start()
                theirs.close()
                self._free.put(ours)
            with mock.patch.dict(beam_handlers.WorkerHandler._registered_environments, relay):
                yield
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.join()

    def run(self, bundle: list[bytes]) -> Any:
        line = self._free.get()
        try:
            line.send(bundle)
            while (reply := line.recv())[0] == "progress":
                self._on_progress(reply[1])
        except (EOFError, OSError):
            died = (
                "A worker was killed. If memory ran out, lower --workers. The same command resumes."
            )
            reply = "failed", TokenbeamError(died)
        finally:
            self._free.put(line)
        if reply[0] == "failed":
            self.failure = self.failure or reply[1]
            raise reply[1]
        return reply[1]
