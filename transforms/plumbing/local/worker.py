"""What a worker process does. `pool` describes the messages."""

import contextlib
import logging
import os
import pickle
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from tokenbeam.core import monitor
from tokenbeam.core.processes import ONE_THREAD
from tokenbeam.storage import backoff
from tokenbeam.transforms.plumbing import shipping
from tokenbeam.transforms.plumbing.internals import bundles
from tokenbeam.transforms.plumbing.internals.objects import original_error


class _Surroundings(NamedTuple):
    folder: str
    import_path: list[str]
    environment: dict[str, str]
    log_level: int


def inheritance(pipeline: beam.Pipeline) -> bytes:
    """What a fork of this process would have, for a fresh interpreter to `adopt`."""
    surroundings = _Surroundings(os.getcwd(), sys.path, dict(os.environ), logging.root.level)
    options = pipeline.options.get_all_options(drop_default=True)
    options.pop("runner", None)
    shipped = pickle.dumps(shipping.cargo(pipeline))
    return pickle.dumps((surroundings, bundles.pickle_by_value(options), shipped))


def adopt(inherited: bytes) -> None:
    surroundings, options, shipped = pickle.loads(inherited)
    os.chdir(surroundings.folder)
    sys.path[:] = surroundings.import_path
    os.environ.clear()
    os.environ.update(surroundings.environment | ONE_THREAD)
    logging.basicConfig(level=surroundings.log_level, force=True)
    bundles.apply_options(PipelineOptions([], **bundles.unpickle_by_value(options)))
    shipping.unload(pickle.loads(shipped))


class _Parent:
    """The pipe, for any of the worker's threads to use."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._lock = pipe, threading.RLock()

    def tell(self, kind: str, value: object) -> None:
        with self._lock:
            self._pipe.send((kind, value))

    def ask(self, kind: str, value: object) -> Any:
        with self._lock:
            self.tell(kind, value)
            return self._pipe.recv()

    def definition(self, name: str) -> Any:
        """Fetches a name of the parent's `__main__`, where pickle looks for an element's class."""
        data = None if name.startswith("__") else self.ask("definition", name)
        if data is None:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        value = bundles.unpickle_by_value(data)
        setattr(sys.modules["__main__"], name, value)
        return value


def _rebuilt(kind: type[BaseException], message: str) -> BaseException:
    return kind.__new__(kind, message)


class _TypeAndMessage(NamedTuple):
    """Unpickles as an error of that type, without calling its constructor."""

    kind: type[BaseException]
    message: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.kind, self.message)


def _portable(error: BaseException) -> tuple[object, str]:
    """As much of an error as survives pickling, and its traceback."""
    error = original_error(error)
    trace = "".join(traceback.format_exception(error))
    for candidate in (error, _TypeAndMessage(type(error), str(error))):
        with contextlib.suppress(Exception):
            if str(pickle.loads(pickle.dumps(candidate))) == str(error):
                return candidate, trace
    return RuntimeError(repr(error)), trace


def serve(pipe: Connection) -> None:
    parent = _Parent(pipe)
    vars(sys.modules["__main__"])["__getattr__"] = parent.definition
    monitor.listen(lambda report: parent.tell("progress", report))
    backoff.relay(lambda wait: parent.tell("wait", wait))
    bundles.silence_error_log()
    executor = bundles.Executor(lambda *request: parent.ask("state", request))
    while True:
        kind, value = pipe.recv()
        if kind == "stage":
            executor.begin(value)
            continue
        reply: tuple[str, object]
        try:
            if kind == "stop":
                executor.close()
                reply = "done", None
            else:
                reply = "done", executor.run(value)
            sys.stdout.flush()  # this process will be killed, with whatever it has buffered
        except BaseException as error:
            reply = "failed", _portable(error)
        parent.tell(*reply)
